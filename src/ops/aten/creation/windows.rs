//! The window functions of signal processing.

use std::f64::consts::TAU;

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("hann_window", |cx, args| cosine_sum(cx, args, &[0.5, -0.5]));
    ops.aten("hamming_window", |cx, args| {
        cosine_sum(cx, args, &[args.or("alpha", 0.54)?, -args.or("beta", 0.46)?])
    });
    ops.aten("blackman_window", |cx, args| cosine_sum(cx, args, &[0.42, -0.5, 0.08]));
    ops.aten("kaiser_window", kaiser);
    ops.aten("bartlett_window", |cx, args| {
        window(cx, args, |phase| cx.sub(1, cx.abs(cx.sub(cx.mul(phase, 2)?, 1)?)?))
    });
}

fn kaiser(cx: &Cx, args: &Args) -> Result<Tensor> {
    let beta = cx.cast(args.or("beta", 12.0)?, DType::F32)?;
    let i0 = |x: Tensor| cx.call("aten.i0", [("self", x.into())]);
    window(cx, args, |phase| {
        let height = cx.mul(cx.sqrt(cx.mul(phase, cx.sub(1, phase)?)?)?, 2)?;
        cx.div(i0(cx.mul(height, beta)?)?, i0(beta)?)
    })
}

/// `weights[k]` scales the cosine that has `k` periods in the window.
fn cosine_sum(cx: &Cx, args: &Args, weights: &[f64]) -> Result<Tensor> {
    window(cx, args, |phase| {
        let mut waves = weights.iter().enumerate().skip(1);
        waves.try_fold(cx.cast(weights[0], DType::F32)?, |sum, (periods, &weight)| {
            cx.add(sum, cx.mul(cx.cos(cx.mul(phase, TAU * periods as f64)?)?, weight)?)
        })
    })
}

/// Samples a curve from 0 to 1, without the end if the window is periodic. A lone sample is 1.
fn window(cx: &Cx, args: &Args, curve: impl Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let len: Size = args.get("window_length")?;
    ensure!(!len.known_lt(0), invalid!("the length {len} is negative"));
    let span = if args.or("periodic", true)? { len.clone() } else { &len - 1 };
    let mut samples = curve(cx.div(cx.iota(&len, DType::F32)?, span)?)?;
    if !len.known_ne(1) {
        samples = cx.choose(cx.eq(len, 1)?, 1, samples)?;
    }
    cx.cast(samples, args.or("dtype", DType::F32)?)
}
