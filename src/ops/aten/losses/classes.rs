//! Negative log likelihood and cross entropy.

use super::{Reduction, labels, weighted, weights};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("nll_loss nll_loss2d nll_loss_nd", |cx, args| Ok(likelihood(cx, args)?[0]));
    ops.aten("nll_loss_forward nll_loss2d_forward", likelihood);
    ops.aten("cross_entropy_loss", |cx, args| {
        cx.in_float32(args.tensor("self")?, |x| cross_entropy(cx, args, x, Reduction::read(args)?))
    });
    ops.add("torch_nn", "_linear_cross_entropy_batch_chunked_no_reduction", |cx, args| {
        linear_cross_entropy(cx, args, Reduction::None)
    });
    ops.add("torch_nn", "_linear_cross_entropy_batch_chunked", |cx, args| {
        args.ignore(&["allow_retain_graph", "compute_input_grad"]);
        args.ignore(&["compute_linear_weight_grad", "compute_linear_bias_grad"]);
        ensure!(!(1..4).any(|at| args.is_used(at)), unsupported!("it gives no gradients"));
        let reduction = match args.get::<String>("reduction")?.as_str() {
            "mean" => Reduction::Mean,
            "sum" => Reduction::Sum,
            other => return Err(invalid!("there is no reduction {other:?}")),
        };
        Ok([Some(linear_cross_entropy(cx, args, reduction)?), None, None, None])
    });
}

/// The loss, and the total weight of the targets that count.
fn likelihood(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let (x, reduction) = (args.tensor("self")?, Reduction::read(args)?);
    let dtype = cx.float_dtype(x)?;
    let [loss, mut total] = by_label(cx, args, x, reduction, 0.0)?;
    if reduction == Reduction::None && cx.rank(x) > 1 {
        total = cx.cast(0, dtype)?;
    }
    Ok([cx.cast(loss, dtype)?, cx.cast(total, dtype)?])
}

fn linear_cross_entropy(cx: &Cx, args: &Args, reduction: Reduction) -> Result<Tensor> {
    args.ignore(&["batch_chunk_size", "acc_policy", "acc_dtype"]);
    cx.in_float32(args.tensor("input")?, |x| {
        let weight = cx.transposed(args.tensor("linear_weight")?)?;
        let logits = cx.matmul_add(x, weight, args.opt("linear_bias")?)?;
        cross_entropy(cx, args, logits, reduction)
    })
}

fn class_axis(cx: &Cx, x: Tensor) -> Result<usize> {
    Ok(usize::from(cx.rank_at_least(x, 1)? > 1))
}

/// The weight of each class, shaped to broadcast with `x`.
fn class_weights(cx: &Cx, args: &Args, x: Tensor) -> Result<Option<Tensor>> {
    let Some(weight) = weights(cx, args, "weight")? else { return Ok(None) };
    let ([given], axis) = (cx.dims(weight)?, class_axis(cx, x)?);
    let classes = cx.size(x, axis);
    ensure!(!given.known_ne(&classes), invalid!("{given} weights for {classes} classes"));
    cx.on_axis(weight, axis, cx.rank(x)).map(Some)
}

fn cross_entropy(cx: &Cx, args: &Args, logits: Tensor, reduction: Reduction) -> Result<Tensor> {
    let (axis, smoothing) = (class_axis(cx, logits)?, args.or("label_smoothing", 0.0)?);
    ensure!(smoothing <= 1.0, invalid!("label_smoothing is over 1"));
    let (logs, mut target) = (cx.log_softmax(logits, axis)?, args.tensor("target")?);
    if !cx.dtype(target).is_float() {
        return Ok(by_label(cx, args, logs, reduction, smoothing)?[0]);
    }
    args.ignore(&["ignore_index"]);
    if smoothing > 0.0 {
        let share = cx.div(cx.cast(smoothing, DType::F32)?, cx.size(logs, axis))?;
        target = cx.add(cx.mul(cx.widen(target)?, 1.0 - smoothing)?, share)?;
    }
    let terms = weighted(cx, cx.mul(logs, target)?, class_weights(cx, args, logs)?)?;
    reduction.apply(cx, cx.neg(cx.sum(terms, &[axis], false)?)?)
}

/// As [`likelihood`], in float32, with a share of each target spread over all classes.
fn by_label(
    cx: &Cx,
    args: &Args,
    logs: Tensor,
    reduction: Reduction,
    smoothing: f64,
) -> Result<[Tensor; 2]> {
    let (axis, target) = (class_axis(cx, logs)?, labels(cx, args.tensor("target")?)?);
    let target = cx.reshape(target, &cx.resized(logs, axis, 1))?;
    let counts = cx.ne(target, args.or("ignore_index", Size::from(-100))?)?;
    let target =
        cx.forward_index(cx.choose(counts, target, 0)?, &cx.size(logs, axis), args.op())?;
    let weight = class_weights(cx, args, logs)?;
    let picked = weight.map(|weight| cx.take_along(weight, axis, target)).transpose()?;
    let mut gains = weighted(cx, cx.widen(cx.take_along(logs, axis, target)?)?, picked)?;
    if smoothing > 0.0 {
        let spread = cx.mean(weighted(cx, logs, weight)?, &[axis], true)?;
        gains = cx.add(cx.mul(gains, 1.0 - smoothing)?, cx.mul(spread, smoothing)?)?;
    }
    let losses = cx.squeeze(cx.choose(counts, cx.neg(gains)?, 0)?, axis)?;
    let shares = picked.map_or_else(|| cx.cast(counts, DType::F32), |w| cx.choose(counts, w, 0))?;
    let total = Reduction::Sum.apply(cx, shares)?;
    Ok(match reduction {
        Reduction::Mean => [cx.div(Reduction::Sum.apply(cx, losses)?, total)?, total],
        _ => [reduction.apply(cx, losses)?, total],
    })
}
