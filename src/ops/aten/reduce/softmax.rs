//! Softmax and its kin.

use super::in_dtype;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("softmax _softmax special_softmax", |cx, args| along_dim(cx, args, Cx::softmax));
    ops.aten("log_softmax _log_softmax special_log_softmax", |cx, args| {
        along_dim(cx, args, Cx::log_softmax)
    });
    ops.aten("_safe_softmax", |cx, args| along_dim(cx, args, safe_softmax));
}

fn along_dim(
    cx: &Cx,
    args: &Args,
    compute: fn(&Cx, Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", cx.rank(x))?;
    let x = if args.or("half_to_float", false)? { cx.widen(x)? } else { x };
    in_dtype(cx, args, x, |x| compute(cx, x, axis))
}

/// A row of nothing but -inf gives zeros.
fn safe_softmax(cx: &Cx, x: Tensor, axis: usize) -> Result<Tensor> {
    let masked = cx.all(cx.eq(x, f64::NEG_INFINITY)?, &[axis], true)?;
    cx.choose(masked, 0, cx.softmax(x, axis)?)
}
