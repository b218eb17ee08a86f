//! Finds RMSNorm and LayerNorm where a model spells them out.

use super::Options;
use super::constants::fits;
use super::matching::{Trail, add, any, cast, div, either_order, mul, number, rsqrt, sqrt, sub};
use super::rewrite::{Rewriter, rewrite};
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, node, out| {
        let spread = add(any, number);
        let quotient =
            cx.find(out, mul(any, rsqrt(spread))).or(cx.find(out, div(any, sqrt(spread))));
        let found = match (quotient, node) {
            (Some((x, (moment, eps))), _) => normalized(cx, x, moment, eps as f32),
            (_, Multiply(n)) => either_order((n.a, n.b), |x, weight| with_weight(cx, x, weight)),
            (_, Add(n)) => either_order((n.a, n.b), |x, bias| with_bias(cx, x, bias)),
            (_, AsType(n)) => narrowed(cx, n.x, cx.dtype(out)),
            _ => None,
        };
        Ok(found.transpose()?.filter(|&norm| cx.shape(norm) == cx.shape(out)))
    })
}

/// `x / sqrt(moment + eps)`, if `moment` is the mean square of `x` along one axis.
fn normalized(cx: &Rewriter, x: Tensor, moment: Tensor, eps: f32) -> Option<Result<Tensor>> {
    let axis = match &*cx.node(moment)? {
        Var(n) if n.keepdims && n.ddof == 0 && uncentred(cx, x, &n.axes) == Some(n.x) => {
            only(&n.axes)?
        }
        Mean(n) if n.keepdims && squared(cx, n.x) == Some(x) => only(&n.axes)?,
        _ => return None,
    };
    cx.size(x, axis).known_ge(1).then(|| {
        let (last, input) = (cx.rank(x) - 1, uncentred(cx, x, &[axis as i32]));
        let x = cx.move_axis(input.unwrap_or(x), axis, last)?;
        let norm = if input.is_some() {
            node!(LayerNormNode { x, eps })
        } else {
            node!(RMSNormNode { x, eps })
        };
        cx.move_axis(cx.emit(norm)?, last, axis)
    })
}

fn only(axes: &[i32]) -> Option<usize> {
    (axes.len() == 1).then(|| axes[0] as usize)
}

fn squared(cx: &Rewriter, x: Tensor) -> Option<Tensor> {
    match &*cx.node(x)? {
        Square(n) => Some(n.x),
        Multiply(n) if n.a == n.b => Some(n.a),
        _ => None,
    }
}

/// `y`, if `x` is `y - mean(y)`.
fn uncentred(cx: &Rewriter, x: Tensor, axes: &[i32]) -> Option<Tensor> {
    let (y, mean) = cx.find(x, sub(any, any))?;
    let Mean(mean) = &*cx.node(mean)? else { return None };
    (mean.x == y && mean.keepdims && mean.axes == axes).then_some(y)
}

/// The norm that makes `x`, if nothing else reads it.
fn norm_of(cx: &Rewriter, x: Tensor) -> Option<OpNode> {
    let node = cx.node(x).filter(|_| cx.uses(x) == 1)?;
    matches!(*node, RMSNorm(_) | LayerNorm(_)).then(|| OpNode::clone(&node))
}

/// As [`norm_of`], if `parameter` has one value per feature.
fn norm_taking(cx: &Rewriter, x: Tensor, parameter: Tensor) -> Option<OpNode> {
    let (norm, features) = (norm_of(cx, x)?, cx.shape(x).pop()?);
    let suits = cx.shape(parameter).last() == Some(&features) && cx.numel(parameter) == features;
    suits.then_some(norm)
}

fn with_weight(cx: &Rewriter, x: Tensor, weight: Tensor) -> Option<Result<Tensor>> {
    let mut norm = norm_taking(cx, x, weight)?;
    let slot = match &mut norm {
        RMSNorm(n) if n.weight.is_none() => &mut n.weight,
        LayerNorm(n) if n.weight.is_none() && n.bias.is_none() => &mut n.weight,
        _ => return None,
    };
    Some(cx.flatten(weight).map(|weight| *slot = Some(weight)).and_then(|()| cx.emit(norm)))
}

fn with_bias(cx: &Rewriter, x: Tensor, bias: Tensor) -> Option<Result<Tensor>> {
    let LayerNorm(mut norm) = norm_taking(cx, x, bias)? else { return None };
    norm.bias.is_none().then(|| {
        norm.bias = Some(cx.flatten(bias)?);
        cx.emit(norm.into())
    })
}

/// The nodes normalise halves in float32 themselves, so the casts around them can go. They scale
/// and shift in the half type, though: a weight in its range then moves the last place alone, but a
/// bias could cancel all the others.
fn narrowed(cx: &Rewriter, x: Tensor, dtype: DType) -> Option<Result<Tensor>> {
    let mut norm = norm_of(cx, x)?;
    let (input, weight) = match &mut norm {
        RMSNorm(n) => (&mut n.x, &mut n.weight),
        LayerNorm(n) if n.bias.is_none() => (&mut n.x, &mut n.weight),
        _ => return None,
    };
    *input = cx.find(*input, cast(any)).filter(|&x| dtype.is_half() && cx.dtype(x) == dtype)?;
    if let Some(weight) = weight {
        let source = Trail::through(cx, *weight, |node| matches!(node, Reshape(_))).source;
        let is_widened = cx.find(source, cast(any)).is_some_and(|half| cx.dtype(half) == dtype);
        (is_widened || fits(cx, *weight, dtype, dtype.float_max())).then_some(())?;
        *weight = match cx.cast(*weight, dtype) {
            Ok(half) => half,
            failed => return Some(failed),
        };
    }
    Some(cx.emit(norm))
}
