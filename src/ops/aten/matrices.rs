//! Matrices and tables built from vectors and from smaller matrices.

use super::distances::limit_pairs;
use crate::ops::prelude::*;

/// The most elements in one combination.
const MAX_COMBINED: i64 = 12;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("diag", |cx, args| {
        let (x, offset) = (args.tensor("self")?, args.or("diagonal", 0)?);
        match cx.rank(x) {
            1 => on_diagonal(cx, x, offset),
            2 => cx.diagonal(x, offset, [0, 1]),
            rank => Err(invalid!("expected 1 or 2 axes, not {rank}")),
        }
    });
    ops.aten("diagflat", |cx, args| {
        on_diagonal(cx, cx.flatten(args.tensor("self")?)?, args.or("offset", 0)?)
    });
    ops.aten("diag_embed", diag_embed);
    ops.aten("trace", |cx, args| {
        let x = args.tensor("self")?;
        cx.dims::<2>(x)?;
        cx.sum(cx.diagonal(x, 0, [0, 1])?, &[0], false)
    });
    ops.aten("block_diag", block_diag);
    ops.aten("kron", kron);
    ops.aten("cross linalg_cross", cross);
    ops.aten("linalg_vander", powers);
    ops.aten("vander", |cx, args| {
        cx.dims::<1>(args.tensor("x")?)?;
        let rising = powers(cx, args)?;
        if args.or("increasing", false)? { Ok(rising) } else { cx.flip(rising, &[1]) }
    });
    ops.aten("cartesian_prod", cartesian_prod);
    ops.aten("combinations", combinations);
    ops.aten("tril_indices", |cx, args| triangle_indices(cx, args, true));
    ops.aten("triu_indices", |cx, args| triangle_indices(cx, args, false));
}

/// For each axis, the coordinates of a mask's true elements, of which there are `count`.
pub(super) fn marked(cx: &Cx, mask: Tensor, count: Size) -> Result<Vec<Tensor>> {
    if count == 0 {
        return Ok(vec![cx.full(&[count], 0, DType::I64)?; cx.rank(mask)]);
    }
    cx.coordinates(mask, cx.slice(cx.true_first(mask)?, 0, 0, count)?)
}

/// Turns the last axis into a square matrix.
fn on_diagonal(cx: &Cx, x: Tensor, offset: i64) -> Result<Tensor> {
    let last = cx.rank_at_least(x, 1)? - 1;
    ensure!(offset.unsigned_abs() < 1 << 30, invalid!("the offset {offset} is too large"));
    let by_column = cx.pad(x, &[(last, offset.max(0).into(), (-offset).max(0).into())], 0)?;
    let positions = cx.iota(cx.size(by_column, last), DType::I32)?;
    let mask = cx.eq(cx.unsqueeze(cx.add(positions, offset)?, 1)?, positions)?;
    cx.choose(mask, cx.unsqueeze(by_column, last)?, cx.cast(0, cx.dtype(x))?)
}

fn diag_embed(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = on_diagonal(cx, args.tensor("self")?, args.or("offset", 0)?)?;
    let rank = cx.rank(x);
    let (rows, columns) = (args.axis_or("dim1", rank, -2)?, args.axis_or("dim2", rank, -1)?);
    ensure!(rows != columns, invalid!("axis {rows} is named twice"));
    let source = |axis: usize| match axis {
        _ if axis == rows => rank - 2,
        _ if axis == columns => rank - 1,
        _ => axis - usize::from(axis > rows) - usize::from(axis > columns),
    };
    cx.permute(x, &(0..rank).map(source).collect::<Vec<_>>())
}

fn block_diag(cx: &Cx, args: &Args) -> Result<Tensor> {
    let blocks: Vec<Tensor> = args.get("tensors")?;
    if blocks.is_empty() {
        return cx.full(&[Size::ONE, Size::ZERO], 0, DType::F32);
    }
    ensure!(blocks.iter().all(|&x| cx.rank(x) <= 2), invalid!("a block has over 2 axes"));
    let blocks = blocks.iter().map(|&x| cx.with_rank(x, 2)).collect::<Result<Vec<_>>>()?;
    let width = blocks.iter().fold(Size::ZERO, |width, &x| width + cx.size(x, 1));
    let (mut bands, mut before) = (Vec::new(), Size::ZERO);
    for block in blocks {
        let end = &before + cx.size(block, 1);
        bands.push(cx.pad(block, &[(1, before, &width - &end)], 0)?);
        before = end;
    }
    cx.concat(&bands, 0)
}

fn kron(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    let rank = cx.rank(a).max(cx.rank(b));
    let (outer, inner) = (cx.shape(cx.with_rank(a, rank)?), cx.shape(cx.with_rank(b, rank)?));
    let coarse: Shape = outer.iter().flat_map(|size| [size.clone(), Size::ONE]).collect();
    let fine: Shape = inner.iter().flat_map(|size| [Size::ONE, size.clone()]).collect();
    let merged: Shape = outer.iter().zip(&inner).map(|(a, b)| a * b).collect();
    cx.reshape(cx.mul(cx.reshape(a, &coarse)?, cx.reshape(b, &fine)?)?, &merged)
}

fn cross(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    let rank = cx.rank_at_least(a, 1)?;
    ensure!(cx.rank(b) == rank, invalid!("the operands differ in rank"));
    let mut default = -1;
    if !args.op().contains("linalg") && args.opt::<i64>("dim")?.is_none() {
        let first = cx.shape(a).iter().position(|size| !size.known_ne(3));
        let first = first.ok_or_else(|| invalid!("no axis has size 3"))?;
        ensure!(cx.size(a, first) == 3, unsupported!("its axis depends on a size; pass dim"));
        default = first as i64;
    }
    let axis = args.axis_or("dim", rank, default)?;
    cx.check(
        cx.size(a, axis).is_eq(3) * cx.size(b, axis).is_eq(3),
        "cross: the axis is not of size 3",
    )?;
    let (next, previous) = (cx.constant(&[3], &[1, 2, 0])?, cx.constant(&[3], &[2, 0, 1])?);
    let (x, y) = (cx.widen(a)?, cx.widen(b)?);
    let term = |i, j| cx.mul(cx.take(x, axis, i)?, cx.take(y, axis, j)?);
    cx.cast(cx.sub(term(next, previous)?, term(previous, next)?)?, cx.dtype(a))
}

/// Adds a last axis of the powers 0, 1, 2 and so on.
fn powers(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("x")?;
    let x = cx.with_rank(x, cx.rank(x).max(1))?;
    let (axis, column) = (cx.rank(x), cx.unsqueeze(x, cx.rank(x))?);
    let count = args.or("N", cx.size(x, axis - 1))?;
    ensure!(!count.known_lt(0), invalid!("N is negative"));
    let first = cx.eq(cx.iota(count, DType::I32)?, 0)?;
    let factors = cx.choose(first, cx.cast(1, cx.dtype(x))?, column)?;
    cx.call_tensor("aten.cumprod.default", [("self", factors.into()), ("dim", axis.into())])
}

fn cartesian_prod(cx: &Cx, args: &Args) -> Result<Tensor> {
    let vectors: Vec<Tensor> = args.get("tensors")?;
    let sizes = vectors.iter().map(|&x| cx.dims(x).map(|[size]| size));
    let shape = sizes.collect::<Result<Shape>>()?;
    if let [only] = vectors[..] {
        return Ok(only);
    }
    let spread = |(axis, &x)| cx.broadcast_to(cx.on_axis(x, axis, shape.len())?, &shape);
    let columns = vectors.iter().enumerate().map(spread).collect::<Result<Vec<_>>>()?;
    cx.merge_axes(cx.stack(&columns, shape.len())?, 0..shape.len())
}

fn combinations(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, chosen) = (args.tensor("self")?, args.or::<i64>("r", 2)?);
    let ([len], repeats) = (cx.dims(x)?, args.or("with_replacement", false)?);
    ensure!(chosen >= 0, invalid!("r is negative"));
    ensure!(chosen <= MAX_COMBINED, unsupported!("r may be at most {MAX_COMBINED}"));
    if chosen == 0 {
        return cx.full(&[Size::ZERO], 0, cx.dtype(x));
    }
    let rank = chosen as usize;
    limit_pairs(&len.upper_bound().saturating_pow(chosen as u32).into())?;
    let along = |axis| cx.on_axis(cx.iota(&len, DType::I32)?, axis, rank);
    let (mut mask, mut count) = (cx.full_like(along(0)?, true, DType::Bool)?, len.clone());
    for axis in 1..rank {
        let (a, b, taken) = (along(axis - 1)?, along(axis)?, Size::from(axis));
        mask = cx.and(mask, if repeats { cx.le(a, b)? } else { cx.lt(a, b)? })?;
        let choices = if repeats { &len + taken } else { (&len - taken).at_least(0) };
        count = (count * choices).floor_div(axis + 1);
    }
    if count == 0 {
        return cx.full(&[count, chosen.into()], 0, cx.dtype(x));
    }
    cx.take(x, 0, cx.stack(&marked(cx, mask, count)?, 1)?)
}

fn triangle_indices(cx: &Cx, args: &Args, lower: bool) -> Result<Tensor> {
    let (rows, columns): (i32, i32) = (args.get("row")?, args.get("col")?);
    ensure!(rows >= 0 && columns >= 0, invalid!("a size is negative"));
    let (rows, columns) = (i64::from(rows), i64::from(columns));
    limit_pairs(&(rows * columns).into())?;
    // The upper triangle is what the lower one of the diagonal below leaves.
    let edge = args.or::<i64>("offset", 0)?.clamp(-rows, columns) - i64::from(!lower);
    let in_column = |column: i64| (rows - (column - edge).max(0)).max(0);
    let below: i64 = if rows == 0 { 0 } else { (0..columns).map(in_column).sum() };
    let last = cx.unsqueeze(cx.add(cx.iota(rows, DType::I32)?, edge)?, 1)?;
    let along = cx.iota(columns, DType::I32)?;
    let (mask, count) = match lower {
        true => (cx.le(along, last)?, below),
        false => (cx.gt(along, last)?, rows * columns - below),
    };
    cx.cast(cx.stack(&marked(cx, mask, count.into())?, 0)?, args.or("dtype", DType::I64)?)
}
