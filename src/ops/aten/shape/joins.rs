//! Ops that join or repeat tensors.

use super::views::at_least;
use crate::ops::args::wrap_axis;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("cat concat concatenate", |cx, args| cat(cx, &parts(args)?, args.or("dim", 0)?));
    ops.aten("stack", |cx, args| {
        let parts = parts(args)?;
        cx.stack(&parts, args.axis_or("dim", cx.rank(parts[0]) + 1, 0)?)
    });
    ops.aten("hstack", |cx, args| {
        let parts = raised(cx, args, 1)?;
        cat(cx, &parts, (cx.rank(parts[0]) > 1).into())
    });
    ops.aten("vstack row_stack", |cx, args| cat(cx, &raised(cx, args, 2)?, 0));
    ops.aten("dstack", |cx, args| cat(cx, &raised(cx, args, 3)?, 2));
    ops.aten("column_stack", |cx, args| {
        let column = |x| if cx.rank(x) < 2 { cx.on_axis(x, 0, 2) } else { Ok(x) };
        cat(cx, &parts(args)?.into_iter().map(column).collect::<Result<Vec<_>>>()?, 1)
    });
    ops.aten("flatten_dense_tensors", |cx, args| {
        cat(cx, &parts(args)?.into_iter().map(|x| cx.flatten(x)).collect::<Result<Vec<_>>>()?, 0)
    });
    ops.aten("_chunk_cat", chunk_cat);
    ops.aten("repeat", |cx, args| repeat(cx, args.tensor("self")?, args.get("repeats")?));
    ops.aten("tile", |cx, args| {
        let (x, mut counts): (_, Shape) = (args.tensor("self")?, args.get("dims")?);
        counts.insert_many(0, vec![Size::ONE; cx.rank(x).saturating_sub(counts.len())]);
        repeat(cx, x, counts)
    });
}

fn parts(args: &Args) -> Result<Vec<Tensor>> {
    let parts: Vec<Tensor> = args.get("tensors")?;
    ensure!(!parts.is_empty(), invalid!("the list of tensors is empty"));
    Ok(parts)
}

fn raised(cx: &Cx, args: &Args, rank: usize) -> Result<Vec<Tensor>> {
    parts(args)?.into_iter().map(|x| at_least(cx, x, rank)).collect()
}

fn cat(cx: &Cx, parts: &[Tensor], dim: i64) -> Result<Tensor> {
    let all = cx.promote_all(parts)?;
    // PyTorch lets an empty vector stand among tensors of any rank.
    let parts: Vec<_> = all.iter().copied().filter(|&x| *cx.shape(x) != [Size::ZERO]).collect();
    let Some(&first) = parts.first() else { return Ok(all[0]) };
    cx.concat(&parts, wrap_axis(dim, cx.rank_at_least(first, 1)?)?)
}

/// Pads each tensor until it makes equal chunks, and joins the flattened chunks of each position.
fn chunk_cat(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (parts, chunks): (_, i64) = (parts(args)?, args.get("num_chunks")?);
    ensure!(chunks >= 1, invalid!("the number of chunks must be positive"));
    let axis = args.axis("dim", cx.rank(parts[0]))?;
    let chunked = |x| {
        let rank = cx.rank_at_least(x, axis + 1)?;
        let x = cx.pad(x, &[(axis, Size::ZERO, (-cx.size(x, axis)).modulo(chunks))], 0)?;
        let len = product(&cx.shape(x)[axis..]).floor_div(chunks);
        cx.reshape_axes(x, axis..rank, &[chunks.into(), len])
    };
    cx.concat(&parts.into_iter().map(chunked).collect::<Result<Vec<_>>>()?, axis + 1)
}

fn repeat(cx: &Cx, x: Tensor, counts: Shape) -> Result<Tensor> {
    let x = cx.with_rank(x, counts.len())?;
    ensure!(cx.rank(x) == counts.len(), invalid!("it needs a count for each axis"));
    let pairs = cx.shape(x).into_iter().zip(&counts);
    if pairs.clone().all(|(size, count)| size == 1 || *count == 1) {
        return cx.broadcast_to(x, &pairs.map(|(size, count)| size * count).collect::<Shape>());
    }
    cx.emit(node!(TileNode { x, reps: cx.operands(&counts)? }))
}
