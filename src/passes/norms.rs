//! Finds RMSNorm and LayerNorm where a model spells them out.

use super::constants::uniform;
use super::rewrite::{Rewriter, either_order};
use crate::ir::{Tensor, node};
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

/// Every match holds such a node.
pub(super) fn is_sign(node: &OpNode) -> bool {
    matches!(node, Var(_) | Mean(_) | RMSNorm(_) | LayerNorm(_))
}

pub(super) fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let found = match node {
        Multiply(n) => either_order(n.a, n.b, |x, by| {
            let Some(Rsqrt(root)) = cx.node(by).as_deref().cloned() else {
                return with_weight(cx, x, by);
            };
            normalized(cx, x, root.x)
        }),
        Divide(n) => match cx.node(n.b).as_deref() {
            Some(Sqrt(root)) => normalized(cx, n.a, root.x),
            _ => None,
        },
        Add(n) => either_order(n.a, n.b, |x, bias| with_bias(cx, x, bias)),
        AsType(n) => narrowed(cx, n.x, cx.dtype(out)),
        _ => None,
    };
    Ok(found.transpose()?.filter(|&norm| cx.shape(norm) == cx.shape(out)))
}

/// `x / sqrt(spread)`, if `spread` is a constant plus the mean square of `x` along one axis.
fn normalized(cx: &Rewriter, x: Tensor, spread: Tensor) -> Option<Result<Tensor>> {
    let Add(sum) = &*cx.node(spread)? else { return None };
    let (moment, eps) =
        either_order(sum.a, sum.b, |moment, eps| Some((moment, uniform(cx, eps)? as f32)))?;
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
    let Subtract(n) = &*cx.node(x)? else { return None };
    let Mean(mean) = &*cx.node(n.b)? else { return None };
    (mean.x == n.a && mean.keepdims && mean.axes == axes).then_some(n.a)
}

/// The norm that makes `x`, if nothing else reads it and `parameter` has one value per feature.
fn norm_taking(cx: &Rewriter, x: Tensor, parameter: Tensor) -> Option<OpNode> {
    let node =
        cx.node(x).filter(|node| matches!(**node, RMSNorm(_) | LayerNorm(_)) && cx.uses(x) == 1)?;
    let features = cx.shape(x).pop()?;
    let fits = cx.shape(parameter).last() == Some(&features) && cx.numel(parameter) == features;
    fits.then(|| OpNode::clone(&node))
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

/// The nodes compute halves in float32 themselves, so the casts around them can go.
fn narrowed(cx: &Rewriter, x: Tensor, dtype: DType) -> Option<Result<Tensor>> {
    let norm =
        cx.node(x).filter(|node| matches!(**node, RMSNorm(_) | LayerNorm(_)) && cx.uses(x) == 1)?;
    let AsType(widened) = &*cx.node(norm.inputs()[0])? else { return None };
    let input = widened.x;
    (dtype.is_half() && cx.dtype(input) == dtype).then(|| {
        let narrow = |parameter: Option<Tensor>| parameter.map(|x| cx.cast(x, dtype)).transpose();
        let mut norm = OpNode::clone(&norm);
        match &mut norm {
            RMSNorm(n) => (n.x, n.weight) = (input, narrow(n.weight)?),
            LayerNorm(n) => (n.x, n.weight, n.bias) = (input, narrow(n.weight)?, narrow(n.bias)?),
            _ => {}
        }
        cx.emit(norm)
    })
}
