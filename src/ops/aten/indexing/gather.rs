//! Reads along one axis.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("embedding", |cx, args| {
        // These shape only the gradient.
        args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
        cx.take(args.tensor("weight")?, 0, args.tensor("indices")?)
    });
    ops.aten("take", |cx, args| {
        cx.take(cx.flatten(args.tensor("self")?)?, 0, args.tensor("index")?)
    });
    ops.aten("gather", gather);
    ops.aten("index_select", index_select);
    ops.aten("take_along_dim", take_along_dim);
}

fn gather(cx: &Cx, args: &Args) -> Result<Tensor> {
    args.ignore(&["sparse_grad"]);
    let (mut x, index) = (cx.with_rank(args.tensor("self")?, 1)?, args.tensor("index")?);
    let axis = args.axis("dim", cx.rank(x))?;
    // The index may be smaller than `x`, where the runtime would broadcast it.
    for other in (0..cx.rank(x)).filter(|&other| other != axis) {
        x = cx.slice(x, other, 0, cx.size(index, other))?;
    }
    cx.reshape(cx.take_along(x, axis, cx.with_rank(index, 1)?)?, &cx.shape(index))
}

fn index_select(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (axis, index) = (args.axis("dim", cx.rank(x))?, index_vector(cx, args)?);
    if cx.rank(x) == 0 { Ok(x) } else { cx.take(x, axis, index) }
}

fn take_along_dim(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, indices) = (args.tensor("self")?, args.tensor("indices")?);
    if args.opt::<i64>("dim")?.is_none() {
        return cx.take(cx.flatten(x)?, 0, cx.flatten(indices)?);
    }
    let axis = args.axis("dim", cx.rank(x))?;
    if cx.rank(x) == 0 { Ok(x) } else { cx.take_along(x, axis, indices) }
}

/// The `index` of `index_select`, `index_add` and their kin, which may also be 0-d.
pub(super) fn index_vector(cx: &Cx, args: &Args) -> Result<Tensor> {
    let index = cx.with_rank(args.tensor("index")?, 1)?;
    let dtype = cx.dtype(index);
    ensure!(dtype.is_integer(), invalid!("indices must be integers, not {dtype}"));
    cx.dims::<1>(index).map(|_| index)
}
