//! How models take a tensor's features apart in pairs, and put them together again.

use crate::ir::Tensor;
use crate::passes::matching::Trail;
use crate::passes::rewrite::Rewriter;
use crate::wire::OpNode::*;

#[derive(Clone, Copy)]
pub(super) struct Pairs {
    pub x: Tensor,
    /// If not, a pair has one feature from each half.
    pub are_neighbours: bool,
}

impl Pairs {
    /// Given the first and the second feature of every pair.
    pub fn of(cx: &Rewriter, first: Tensor, second: Tensor, are_neighbours: bool) -> Option<Self> {
        let shape = cx.shape(first);
        (shape == cx.shape(second)).then_some(())?;
        let x = match are_neighbours {
            true => every_other(cx, first, 0).filter(|&x| every_other(cx, second, 1) == Some(x))?,
            false => cut_in_two(cx, first, second)?,
        };
        let last = shape.len().checked_sub(1)?;
        (cx.shape(x) == cx.resized(first, last, &shape[last] * 2))
            .then_some(Self { x, are_neighbours })
    }
}

/// The operand, start and step of a slice of the last axis.
fn sliced(cx: &Rewriter, part: Tensor) -> Option<(Tensor, i64, i32)> {
    let Slice(n) = &*cx.node(part)? else { return None };
    let [axis, start] = [&n.axis, &n.start].map(|operand| cx.program().resolve(operand).fixed());
    (axis? + 1 == cx.rank(part) as i64).then_some((n.x, start?, n.step))
}

/// The tensor whose features are those of `low`, then those of `high`.
pub(super) fn cut_in_two(cx: &Rewriter, low: Tensor, high: Tensor) -> Option<Tensor> {
    let ((x, 0, 1), (same, start, 1)) = (sliced(cx, low)?, sliced(cx, high)?) else { return None };
    let width = |y| cx.size(y, cx.rank(y) - 1);
    (x == same && width(low) == start && width(low) + width(high) == width(x)).then_some(x)
}

/// `x`, if the part is `x[..., start::2]` or `x.view(..., -1, 2)[..., start]`.
fn every_other(cx: &Rewriter, part: Tensor, start: i64) -> Option<Tensor> {
    let unshaped = |x| Trail::through(cx, x, |node| matches!(node, Reshape(_))).source;
    match sliced(cx, unshaped(part))? {
        (x, from, 2) if from == start && unshaped(part) == part => Some(x),
        (pairs, from, 1)
            if from == start && *cx.shape(pairs) == [&cx.shape(part)[..], &[2.into()]].concat() =>
        {
            Some(unshaped(pairs))
        }
        _ => None,
    }
}

/// The two operands of a join along the last axis.
pub(super) fn side_by_side(cx: &Rewriter, x: Tensor) -> Option<(Tensor, Tensor)> {
    let Concatenate(n) = &*cx.node(x)? else { return None };
    let [left, right] = *n.tensors else { return None };
    (n.axis as usize + 1 == cx.rank(x)).then_some((left, right))
}

/// The first and the second feature of each of a value's pairs, and whether those are neighbours.
pub(super) fn joined(cx: &Rewriter, x: Tensor) -> Option<(Tensor, Tensor, bool)> {
    let stacked = Trail::through(cx, x, |node| matches!(node, Reshape(_))).source;
    match &*cx.node(stacked)? {
        Stack(n) if n.axis as usize + 1 == cx.rank(stacked) && stacked != x => {
            let [first, second] = *n.tensors else { return None };
            Some((first, second, true))
        }
        _ => side_by_side(cx, x).map(|(first, second)| (first, second, false)),
    }
}
