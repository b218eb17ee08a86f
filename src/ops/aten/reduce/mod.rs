//! Ops that combine the elements along axes.

mod calculus;
mod extremes;
mod norms;
mod softmax;
mod totals;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    calculus::register(ops);
    extremes::register(ops);
    norms::register(ops);
    softmax::register(ops);
    totals::register(ops);
}

/// The arguments that reductions share.
struct Reduction {
    x: Tensor,
    axes: Vec<usize>,
    keep: bool,
}

impl Reduction {
    /// No `dim`, or an empty one, means every axis.
    fn read(cx: &Cx, args: &Args) -> Result<Self> {
        let x = args.tensor("self")?;
        let named = args.axes("dim", cx.rank(x))?.filter(|axes| !axes.is_empty());
        let axes = named.unwrap_or_else(|| (0..cx.rank(x)).collect());
        Ok(Self { x, axes, keep: args.or("keepdim", false)? })
    }
}

/// Applies a `dtype` argument, which converts both the operand and the result.
pub(super) fn in_dtype(
    cx: &Cx,
    args: &Args,
    x: Tensor,
    compute: impl FnOnce(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    match args.opt("dtype")? {
        Some(dtype) => cx.cast(compute(cx.cast(x, dtype)?)?, dtype),
        None => compute(x),
    }
}
