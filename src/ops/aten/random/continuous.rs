//! Distributions over the real numbers.

use std::f64::consts::{PI, TAU};

use super::{exponential, wanted};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    define(ops, "rand rand_like uniform", uniform);
    define(ops, "randn randn_like normal_functional", |cx, args, shape, _| {
        normal(cx, shape, args.or("mean", 0.0)?.into(), args.or("std", 1.0)?.into())
    });
    define(ops, "log_normal", |cx, args, shape, _| {
        cx.exp(normal(cx, shape, args.or("mean", 1.0)?.into(), args.or("std", 2.0)?.into())?)
    });
    define(ops, "exponential", |cx, args, shape, _| {
        let rate = args.or("lambd", 1.0)?;
        ensure!(rate > 0.0, invalid!("lambd must be positive"));
        cx.div(exponential(cx, shape)?, rate)
    });
    define(ops, "cauchy", |cx, args, shape, _| {
        let angle = cx.mul(cx.sub(cx.uniform(shape, None)?, 0.5)?, PI)?;
        let slope = cx.emit(node!(TanNode { x: angle }))?;
        cx.add(cx.mul(slope, args.or("sigma", 1.0)?)?, args.or("median", 0.0)?)
    });
    ops.aten("normal", |cx, args| {
        let (mean, std) = (args.or("mean", Value::from(0.0))?, args.or("std", Value::from(1.0))?);
        let tensors: Vec<Tensor> = [&mean, &std].into_iter().filter_map(Value::as_tensor).collect();
        let (shape, dtype) = match tensors.first() {
            Some(&first) => (cx.common_shape(&tensors)?, cx.float_dtype(first)?),
            None => wanted(cx, args, DType::F32)?,
        };
        cx.cast(normal(cx, &shape, mean, std)?, dtype)
    });
}

/// Registers a distribution that is drawn in float32 and then rounded to the given dtype.
fn define(ops: &mut Registry, names: &str, draw: fn(&Cx, &Args, &[Size], DType) -> Result<Tensor>) {
    ops.aten(names, move |cx, args| {
        let (shape, dtype) = wanted(cx, args, DType::F32)?;
        ensure!(dtype.is_float(), invalid!("it draws floats, not {dtype}"));
        cx.cast(draw(cx, args, &shape, dtype)?, dtype)
    });
}

fn uniform(cx: &Cx, args: &Args, shape: &[Size], dtype: DType) -> Result<Tensor> {
    let (from, to) = (args.or("from", 0.0)?, args.or("to", 1.0)?);
    ensure!(from <= to, invalid!("the range from {from} to {to} is empty"));
    let x = cx.cast(cx.add(cx.mul(cx.uniform(shape, None)?, to - from)?, from)?, dtype)?;
    if (from, to, dtype) == (0.0, 1.0, DType::F32) {
        return Ok(x);
    }
    // Rounding can reach the upper end, which is excluded.
    cx.choose(cx.ge(x, to)?, from, x)
}

/// The Box-Muller transform.
fn normal(cx: &Cx, shape: &[Size], mean: Value, std: Value) -> Result<Tensor> {
    ensure!(std.fixed().is_none_or(|std| std >= 0.0), invalid!("std is negative"));
    let radius = cx.sqrt(cx.mul(exponential(cx, shape)?, 2)?)?;
    let standard = cx.mul(radius, cx.cos(cx.mul(cx.uniform(shape, None)?, TAU)?)?)?;
    cx.add(cx.mul(standard, std)?, mean)
}
