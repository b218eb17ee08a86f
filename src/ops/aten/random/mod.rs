//! Random ops. They draw from PyTorch's distributions, but not its sequence of numbers.

mod continuous;
mod discrete;
mod dropout;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    continuous::register(ops);
    discrete::register(ops);
    dropout::register(ops);
}

/// The shape and dtype to draw: as the arguments say, or else as `self` is.
fn wanted(cx: &Cx, args: &Args, default: DType) -> Result<(Shape, DType)> {
    match args.opt::<Tensor>("self")? {
        Some(x) => Ok((cx.shape(x), args.or("dtype", cx.dtype(x))?)),
        None => Ok((args.get("size")?, args.or("dtype", default)?)),
    }
}

/// Exponential values of mean 1, which are neither zero nor infinite.
fn exponential(cx: &Cx, shape: &[Size]) -> Result<Tensor> {
    let half_step = f64::from(f32::EPSILON) / 4.0;
    cx.neg(cx.log1p(cx.neg(cx.maximum(cx.uniform(shape, None)?, half_step)?)?)?)
}
