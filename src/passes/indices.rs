//! Settles comparisons and lookups whose indices are affine.

use super::affine::Affine;
use super::rewrite::Rewriter;
use super::{Options, simplify};
use crate::ir::Tensor;
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::wire::{IntOrVidOrTid, TakeNode};
use crate::{DType, Result};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    simplify::rewrite_and_simplify(cx, &mut rule)
}

fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    match node {
        Take(n) => consecutive_rows(cx, n, out),
        _ => verdict(cx, node).map(|truth| cx.full_like(out, truth, DType::Bool)),
    }
    .transpose()
}

/// The result of a comparison that comes out the same everywhere.
fn verdict(cx: &Rewriter, node: &OpNode) -> Option<bool> {
    let are_equal = |a, b| {
        let (least, greatest) = Affine::difference(cx, a, b)?.range();
        let differ = least.known_ge(1) || greatest.known_lt(0);
        (differ || least == 0 && greatest == 0).then_some(!differ)
    };
    match node {
        Equal(n) => are_equal(n.a, n.b),
        NotEqual(n) => are_equal(n.a, n.b).map(|equal| !equal),
        _ => {
            let (least, greatest) = Affine::margin(cx, node)?.range();
            let holds = least.known_ge(0);
            (holds || greatest.known_lt(0)).then_some(holds)
        }
    }
}

/// A lookup at consecutive positions, as of a position embedding, is a view.
fn consecutive_rows(cx: &Rewriter, n: &TakeNode, out: Tensor) -> Option<Result<Tensor>> {
    let IntOrVidOrTid::Tid(index) = n.index else { return None };
    // A packed table is better looked up than unpacked whole.
    let is_packed = matches!(cx.node(n.x).as_deref(), Some(Dequantize(_)));
    let index = Affine::of(cx, index).filter(|index| index.base.is_none() && !is_packed)?;
    let (axis, (first, last)) = (n.axis as usize, index.range());
    let is_run = index.counts_along(index.shape.iter().position(|size| *size != 1))
        && index.shape.iter().filter(|size| **size != 1).count() <= 1;
    let is_inside = first.known_ge(0) && last.known_ge(&first) && last.known_lt(cx.size(n.x, axis));
    (is_run && is_inside).then(|| cx.reshape(cx.slice(n.x, axis, first, last + 1)?, &cx.shape(out)))
}
