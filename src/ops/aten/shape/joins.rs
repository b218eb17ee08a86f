//! Ops that join or repeat tensors.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("cat", cat);
    ops.aten("repeat", repeat);
}

fn cat(cx: &Cx, args: &Args) -> Result<Tensor> {
    let mut parts = cx.promote_all(&args.get::<Vec<Tensor>>("tensors")?)?;
    // PyTorch lets an empty vector stand among tensors of any rank.
    let rank = parts.iter().map(|&part| cx.rank(part)).max().unwrap_or(0);
    parts.retain(|&part| rank == 1 || *cx.shape(part) != [Size::ZERO]);
    cx.concat(&parts, args.axis_or("dim", cx.rank_at_least(parts[0], 1)?, 0)?)
}

fn repeat(cx: &Cx, args: &Args) -> Result<Tensor> {
    let counts: Shape = args.get("repeats")?;
    let x = cx.with_rank(args.tensor("self")?, counts.len())?;
    ensure!(cx.rank(x) == counts.len(), invalid!("it needs a count for each axis"));
    let pairs = cx.shape(x).into_iter().zip(&counts);
    if pairs.clone().all(|(size, count)| size == 1 || *count == 1) {
        return cx.broadcast_to(x, &pairs.map(|(size, count)| size * count).collect::<Shape>());
    }
    cx.emit(node!(TileNode { x, reps: cx.operands(&counts)? }))
}
