//! Mixtures of experts: their routers, and the sorting of tokens that an export spells out.
//!
//! It runs first, since it knows the long spellings by what the handlers make of them.

mod groups;
mod router;
mod spelling;
mod unsort;

use super::Options;
use super::matching::{Trail, any, cast, either_order, mul};
use super::rewrite::{Rewriter, rewrite};
use crate::ir::{Inst, Tensor};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::wire::{AddmmNode, GatherMmNode, IntOrVidOrTid};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    if !may_have_experts(cx, &cx.program().body) {
        return Ok(());
    }
    router::run(cx)?;
    groups::run(cx)?;
    unsort::run(cx)?;
    rewrite(cx, &mut |cx, node, out| {
        match node {
            Addmm(n) => product_with_copies(cx, n),
            GatherMm(n) => by_uncast_ids(cx, n),
            _ => weighted_sum(cx, node, out),
        }
        .transpose()
    })
}

/// Spares other programs the walks.
fn may_have_experts(cx: &Cx, insts: &[Inst]) -> bool {
    insts.iter().any(|inst| match inst {
        Inst::Node(node) => match &**node {
            Addmm(n) => [n.mat1, n.mat2].iter().any(|&x| chosen_matrices(cx, x).is_some()),
            node => matches!(node, GatherMm(_)),
        },
        _ => inst.blocks().iter().any(|block| may_have_experts(cx, &block.insts)),
    })
}

/// The stack and the ids of `stack[ids]`, where a router chose the ids.
fn chosen_matrices(cx: &Cx, x: Tensor) -> Option<(Tensor, Tensor)> {
    let Take(n) = &*cx.node(x)? else { return None };
    let IntOrVidOrTid::Tid(ids) = n.index else { return None };
    let is_stack = n.axis == 0 && cx.rank(n.x) == 3 && cx.rank(ids) == 1;
    (is_stack && cx.are_positions_below(ids, cx.size(n.x, 0).fixed()?)).then_some((n.x, ids))
}

/// `bmm(stack[ids], columns)` and `bmm(rows, stack[ids])` copy a matrix for each row.
fn product_with_copies(cx: &Rewriter, n: &AddmmNode) -> Option<Result<Tensor>> {
    (n.bias.is_none() && n.alpha == 1.0).then_some(())?;
    let ((stack, ids), vectors, axis) = match chosen_matrices(cx, n.mat2) {
        Some(chosen) => (chosen, n.mat1, 1),
        None => (chosen_matrices(cx, n.mat1)?, n.mat2, 2),
    };
    let is_one_each = cx.size(vectors, 0) == cx.size(ids, 0) && cx.size(vectors, axis) == 1;
    (cx.rank(vectors) == 3 && is_one_each).then(|| {
        let stack = if axis == 2 { cx.transposed(stack)? } else { stack };
        cx.unsqueeze(cx.expert_product(cx.squeeze(vectors, axis)?, stack, ids)?, axis)
    })
}

/// The node wants uint32, which is what a sort gives.
fn by_uncast_ids(cx: &Rewriter, n: &GatherMmNode) -> Option<Result<Tensor>> {
    let ids = n.rhs_indices.filter(|&ids| cx.are_positions_below(ids, i32::MAX.into()))?;
    let source = Trail::through(cx, ids, |node| matches!(node, AsType(_) | Reshape(_))).source;
    (cx.dtype(source) == DType::U32 && cx.dtype(ids) != DType::U32).then(|| {
        let rhs_indices = Some(cx.reshape(source, &cx.shape(ids))?);
        cx.emit(GatherMmNode { rhs_indices, ..n.clone() }.into())
    })
}

/// `(outputs * weights[..., None]).sum(1)`, over the outputs of experts.
fn weighted_sum(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Result<Tensor>> {
    let (sum, is_half) = match node {
        AsType(n) => (cx.node(n.x)?, true),
        Sum(_) => (cx.node(out)?, false),
        _ => return None,
    };
    let Sum(sum) = &*sum else { return None };
    let terms = if is_half { cx.find(sum.x, cast(any))? } else { sum.x };
    let is_whole = cx.dtype(terms) == cx.dtype(out) && cx.dtype(out).is_half() == is_half;
    (is_whole && sum.axes == [1] && !sum.keepdims).then_some(())?;
    either_order(cx.find(terms, mul(any, any))?, |rows, weights| {
        let [tokens, k, _] = cx.dims(rows).ok()?;
        let fits = cx.dims(weights).ok()? == [tokens, k, 1.into()];
        (fits && is_from_experts(cx, rows, 6))
            .then(|| cx.weighted_sum(rows, cx.squeeze(weights, 2)?))
    })
}

fn is_from_experts(cx: &Cx, x: Tensor, steps: u32) -> bool {
    cx.node(x).is_some_and(|node| match &*node {
        GatherMm(_) => true,
        Reshape(_) | AsType(_) | Add(_) | Take(_) if steps > 0 => {
            node.inputs().into_iter().any(|x| is_from_experts(cx, x, steps - 1))
        }
        _ => false,
    })
}
