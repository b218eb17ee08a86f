//! Losses that compare each element with its target.

use std::f64::consts::TAU;

use super::{Reduction, define, weighted, weights};
use crate::ops::prelude::*;

/// Where binary cross entropy cuts off its logarithms.
const LEAST_LOG: f64 = -100.0;
const PAIR: [&str; 2] = ["self|input", "target"];

pub(super) fn register(ops: &mut Registry) {
    ops.aten("l1_loss", |cx, args| {
        let (x, target) = (args.tensor("self")?, args.tensor("target")?);
        Reduction::read(args)?.apply(cx, cx.abs(cx.sub(x, target)?)?)
    });
    define(ops, "mse_loss", PAIR, |cx, _, [x, target]| cx.square(cx.sub(x, target)?));
    define(ops, "huber_loss", PAIR, |cx, args, [x, target]| {
        let delta = args.or("delta", 1.0)?;
        ensure!(delta > 0.0, invalid!("delta must be positive"));
        huber(cx, cx.sub(x, target)?, delta)
    });
    define(ops, "smooth_l1_loss", PAIR, |cx, args, [x, target]| match args.or("beta", 1.0)? {
        0.0 => cx.abs(cx.sub(x, target)?),
        beta if beta > 0.0 => cx.div(huber(cx, cx.sub(x, target)?, beta)?, beta),
        _ => Err(invalid!("beta is negative")),
    });
    define(ops, "soft_margin_loss", ["self"], |cx, args, [x]| {
        cx.log1p(cx.exp(cx.neg(cx.mul(x, args.tensor("target")?)?)?)?)
    });
    define(ops, "kl_div", PAIR, |cx, args, [x, target]| {
        if args.or("log_target", false)? {
            return cx.mul(cx.exp(target)?, cx.sub(target, x)?);
        }
        let own = cx
            .call_tensor("aten.xlogy.Tensor", [("self", target.into()), ("other", target.into())]);
        cx.sub(own?, cx.mul(target, x)?)
    });
    define(ops, "poisson_nll_loss", PAIR, poisson);
    define(ops, "binary_cross_entropy", PAIR, |cx, args, [x, target]| {
        let log_yes = cx.maximum(cx.log(x)?, LEAST_LOG)?;
        let log_no = cx.maximum(cx.log1p(cx.neg(x)?)?, LEAST_LOG)?;
        let losses = cx.sub(cx.mul(cx.sub(target, 1)?, log_no)?, cx.mul(target, log_yes)?)?;
        weighted(cx, losses, weights(cx, args, "weight")?)
    });
    define(ops, "binary_cross_entropy_with_logits", ["target"], |cx, args, [target]| {
        let x = cx.cast(args.tensor("self")?, DType::F32)?;
        let mut log_yes = cx.call_tensor("aten.log_sigmoid.default", [("self", x.into())])?;
        if let Some(positive) = weights(cx, args, "pos_weight")? {
            log_yes = cx.mul(log_yes, cx.add(cx.mul(cx.sub(positive, 1)?, target)?, 1)?)?;
        }
        let losses = cx.sub(cx.mul(cx.sub(1, target)?, x)?, log_yes)?;
        weighted(cx, losses, weights(cx, args, "weight")?)
    });
}

/// A parabola up to `delta`, and its tangent from there on.
fn huber(cx: &Cx, error: Tensor, delta: f64) -> Result<Tensor> {
    let distance = cx.abs(error)?;
    let slope = cx.minimum(distance, delta)?;
    cx.mul(slope, cx.sub(distance, cx.mul(slope, 0.5)?)?)
}

fn poisson(cx: &Cx, args: &Args, [x, target]: [Tensor; 2]) -> Result<Tensor> {
    let eps: f64 = args.get("eps")?;
    let (rate, log_rate) =
        if args.get("log_input")? { (cx.exp(x)?, x) } else { (x, cx.log(cx.add(x, eps)?)?) };
    let losses = cx.sub(rate, cx.mul(target, log_rate)?)?;
    if !args.get::<bool>("full")? {
        return Ok(losses);
    }
    let leading = cx.sub(cx.mul(cx.add(target, 0.5)?, cx.log(target)?)?, target)?;
    let stirling = cx.add(leading, TAU.ln() / 2.0)?;
    cx.add(losses, cx.choose(cx.le(target, 1)?, 0, stirling)?)
}
