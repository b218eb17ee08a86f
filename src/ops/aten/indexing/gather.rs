//! Reads along one axis.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("embedding", |cx, args| {
        // These shape only the gradient.
        args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
        let table = args.tensor("weight")?;
        cx.take(table, 0, cx.forward_index(args.tensor("indices")?, &cx.size(table, 0), args.op())?)
    });
    ops.aten("take", |cx, args| {
        let x = cx.flatten(args.tensor("self")?)?;
        cx.take(x, 0, cx.wrapping_index(args.tensor("index")?, &cx.numel(x), args.op())?)
    });
    ops.aten("gather", gather);
    ops.aten("index_select", index_select);
    ops.aten("take_along_dim", take_along_dim);
}

fn gather(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["sparse_grad"]);
    let (mut x, index) = (cx.with_rank(args.tensor("self")?, 1)?, args.tensor("index")?);
    let axis = args.axis("dim", cx.rank(x))?;
    let index = cx.forward_index(index, &cx.size(x, axis), args.op())?;
    // The index may be smaller than `x`, where the runtime would broadcast it.
    for other in (0..cx.rank(x)).filter(|&other| other != axis) {
        x = cx.slice(x, other, 0, cx.size(index, other))?;
    }
    cx.reshape(cx.take_along(x, axis, cx.with_rank(index, 1)?)?, &cx.shape(index))
}

fn index_select(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank(x))?;
    let index = cx.forward_index(index_vector(cx, args)?, &cx.size(x, axis), args.op())?;
    if cx.rank(x) == 0 { Ok(x) } else { cx.take(x, axis, index) }
}

fn take_along_dim(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, indices) = (args.tensor("self")?, args.tensor("indices")?);
    if args.opt::<i64>("dim")?.is_none() {
        let indices = cx.forward_index(cx.flatten(indices)?, &cx.numel(x), args.op())?;
        return cx.take(cx.flatten(x)?, 0, indices);
    }
    let axis = args.axis("dim", cx.rank(x))?;
    if cx.rank(x) == 0 {
        return Ok(x);
    }
    // With an axis, PyTorch takes the indices modulo its size.
    let size = cx.size(x, axis);
    cx.check(size.is_ge(1) + cx.numel(indices).is_le(0), "take_along_dim: the axis is empty")?;
    let is_inside = cx.settings.trusts_indices || cx.lies_in(indices, &-&size, &size);
    cx.take_along(
        x,
        axis,
        if is_inside { indices } else { cx.remainder(indices, size.at_least(1))? },
    )
}

/// The `index` of `index_select`, `index_add` and their kin, which may also be 0-d.
pub(super) fn index_vector(cx: &Cx, args: &Args) -> Result<Tensor> {
    let index = cx.with_rank(args.tensor("index")?, 1)?;
    let dtype = cx.dtype(index);
    ensure!(dtype.is_integer(), invalid!("indices must be integers, not {dtype}"));
    cx.dims::<1>(index).map(|_| index)
}
