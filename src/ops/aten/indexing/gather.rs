//! Reads along one axis.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("embedding", |cx, args| {
        // These shape only the gradient.
        args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
        cx.take(args.tensor("weight")?, 0, args.tensor("indices")?)
    });
    ops.aten("gather", gather);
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
