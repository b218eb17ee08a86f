//! Merges views and casts, and drops nodes that change nothing.

use super::constants::uniform;
use super::matching::{any, cast, not};
use super::rewrite::{Rewriter, Rule, rewrite};
use super::{Options, cse, masks};
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite_and_simplify(cx, &mut |_, _, _| Ok(None))
}

/// Rewrites by a rule, and in the same walk simplifies and merges equal nodes.
pub(super) fn rewrite_and_simplify(cx: &Cx, other: &mut Rule) -> Result<()> {
    let mut computed = cse::Computed::default();
    rewrite(cx, &mut |cx, node, out| {
        for rule in [&mut rule as &mut Rule, &mut masks::rule, &mut *other] {
            if let Some(better) = rule(cx, node, out)? {
                return Ok(Some(better));
            }
        }
        Ok(computed.earlier(cx, node, out))
    })
}

fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let merged =
        if kinds::is_view(node) { view(cx, node, out) } else { computation(cx, node, out) };
    merged.transpose()
}

fn view(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Result<Tensor>> {
    let x = *node.inputs().first()?;
    let (shape, inner) = (cx.shape(out), cx.node(x));
    Some(match (node, inner.as_deref()) {
        (Reshape(_), Some(Reshape(first))) => cx.reshape(first.x, &shape),
        (BroadcastTo(_), Some(BroadcastTo(first))) => cx.broadcast_to(first.x, &shape),
        (Reshape(_) | BroadcastTo(_), _) if cx.shape(x) == shape => Ok(x),
        (BroadcastTo(_), _) if !cx.is_empty(out) && cx.numel(x) == cx.numel(out) => {
            cx.reshape(x, &shape)
        }
        (Transpose(second), Some(Transpose(first))) => {
            let order = second.perm.iter().map(|&axis| first.perm[axis as usize] as usize);
            cx.permute(first.x, &order.collect::<Vec<_>>())
        }
        (Transpose(n), _)
            if n.perm.iter().filter(|&&axis| cx.size(x, axis as usize) != 1).is_sorted() =>
        {
            cx.reshape(x, &shape)
        }
        (Reshape(_) | Transpose(_) | Slice(_), Some(BroadcastTo(fill))) if cx.rank(fill.x) == 0 => {
            cx.broadcast_to(fill.x, &shape)
        }
        _ => return None,
    })
}

fn computation(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Result<Tensor>> {
    if let Some(same) = same_as(cx, node) {
        return Some(cx.broadcast_to(same, &cx.shape(out)));
    }
    match node {
        AsType(n) => {
            if let Some(first) = cx.find(n.x, cast(any))
                && holds_all(cx.dtype(n.x), cx.dtype(first))
            {
                return Some(cx.cast(first, cx.dtype(out)));
            }
        }
        Where(n) => {
            if let Some(Where(first)) = cx.node(n.x).as_deref()
                && first.condition == n.condition
            {
                let chosen = cx.choose(n.condition, first.x, n.y);
                return Some(chosen.and_then(|x| cx.broadcast_to(x, &cx.shape(out))));
            }
        }
        Addmm(n) if n.bias.is_none() && cx.size(n.mat1, cx.rank(n.mat1) - 1) == 1 => {
            return Some(cx.emit(crate::ir::node!(MultiplyNode { a: n.mat1, b: n.mat2 })));
        }
        Any(_) | All(_) => {
            let x = node.inputs()[0];
            let truth = uniform(cx, x).filter(|_| cx.numel(x).known_ge(1))?;
            return Some(cx.full_like(out, truth, DType::Bool));
        }
        _ => {}
    }
    before_broadcasting(cx, node, out)
}

/// The operand that the node gives back, but for broadcasting.
fn same_as(cx: &Rewriter, node: &OpNode) -> Option<Tensor> {
    let unless = |a: Tensor, b: Tensor, neutral: f64| {
        [(a, b), (b, a)].into_iter().find_map(|(x, other)| {
            let number = uniform(cx, other)?;
            // The other truth value decides by itself.
            if number == neutral { Some(x) } else { (cx.dtype(x) == DType::Bool).then_some(other) }
        })
    };
    let is_bool = |x| cx.dtype(x) == DType::Bool;
    match node {
        Multiply(n) => unless(n.a, n.b, 1.0),
        Add(n) if !cx.dtype(n.a).is_float() => unless(n.a, n.b, 0.0),
        LogicalAnd(n) => unless(n.a, n.b, 1.0),
        LogicalOr(n) => unless(n.a, n.b, 0.0),
        BitwiseAnd(n) if is_bool(n.a) => unless(n.a, n.b, 1.0),
        BitwiseOr(n) => unless(n.a, n.b, 0.0),
        Where(n) => uniform(cx, n.condition).map(|truth| if truth == 0.0 { n.y } else { n.x }),
        LogicalNot(n) => cx.find(n.x, not(any)),
        _ => None,
    }
}

/// Whether every value of `narrow` is one of `wide`.
fn holds_all(wide: DType, narrow: DType) -> bool {
    narrow == DType::Bool || wide.category() == narrow.category() && wide.promote(narrow) == wide
}

/// Computes on what was broadcast, and broadcasts the result if that is still needed.
fn before_broadcasting(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Result<Tensor>> {
    let is_broadcast = |&x: &Tensor| cx.unbroadcast(x) != x;
    if !kinds::is_pointwise(node) || !node.inputs().iter().any(is_broadcast) {
        return None;
    }
    let smaller = node.with_inputs(|x| cx.unbroadcast(x));
    Some(cx.emit(smaller).and_then(|x| cx.broadcast_to(x, &cx.shape(out))))
}
