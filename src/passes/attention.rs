//! Finds attention where a model spells it out: a product, a mask, a softmax and a product.

use super::constants::uniform;
use super::rewrite::{Rewriter, either_order};
use crate::Result;
use crate::ir::Tensor;
use crate::ops::Mask;
use crate::size::Shape;
use crate::wire::OpNode::{self, *};

/// How many nodes may lie between the first product and the softmax.
const DEPTH: u32 = 8;

/// Every match holds such a node.
pub(super) fn is_sign(node: &OpNode) -> bool {
    matches!(node, Softmax(_))
}

pub(super) fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let Addmm(n) = node else { return Ok(None) };
    let Some((rows, of_masked_rows)) = softmax_of(cx, n.mat1).filter(|_| n.bias.is_none()) else {
        return Ok(None);
    };
    let shape = cx.shape(rows);
    let Some(scores) = Scores::of(cx, rows, &shape, DEPTH) else { return Ok(None) };
    let operands = [(scores.q, scores.product), (scores.keys, scores.product), (n.mat2, n.mat1)];
    let batched = operands.map(|(x, beside)| with_batch(cx, x, beside, &shape));
    let [Some(q), Some(keys), Some(v)] = batched else { return Ok(None) };
    let (q, k, v) = (q?, cx.transposed(keys?)?, v?);
    // The runtime's attention wants a heads axis, and nothing empty.
    if shape.len() < 3 || [q, k, v].iter().any(|&x| !cx.numel(x).known_ge(1)) {
        return Ok(None);
    }
    let mask = scores.mask(cx)?;
    let mut attended =
        cx.attend([q, k, v], mask.map_or(Mask::None, Mask::Given), scores.scale, false)?;
    if let Some(mask) = mask.filter(|_| of_masked_rows.is_nan()) {
        attended = cx.fill_masked_rows(attended, cx.with_rank(mask, 1)?, of_masked_rows)?;
    }
    (cx.numel(attended) == cx.numel(out))
        .then(|| cx.cast(cx.reshape(attended, &cx.shape(out))?, cx.dtype(out)))
        .transpose()
}

/// The operand of a cast between floats, or of a reshape that keeps the matrices whole.
fn passed_on(cx: &Rewriter, x: Tensor) -> Option<Tensor> {
    let matrix = |x| cx.shape(x).into_iter().rev().take(2).collect::<Shape>();
    match &*cx.node(x)? {
        AsType(n) if cx.dtype(n.x).is_float() => Some(n.x),
        Reshape(n) if matrix(n.x) == matrix(x) => Some(n.x),
        _ => None,
    }
}

/// The scores, if nothing else reads their softmax, and what a row of nothing but -inf gives.
fn softmax_of(cx: &Rewriter, weights: Tensor) -> Option<(Tensor, f64)> {
    let mut steps =
        std::iter::successors(Some(weights), |&x| passed_on(cx, x)).take(DEPTH as usize);
    let last = steps.try_fold(weights, |_, x| (cx.uses(x) == 1).then_some(x))?;
    let rows_of = |x| match &*cx.node(x)? {
        Softmax(n) if n.axis as usize + 1 == cx.rank(x) && cx.uses(x) == 1 => Some(n.x),
        _ => None,
    };
    match &*cx.node(last)? {
        Where(n) if uniform(cx, n.x) == Some(0.0) && cx.shape(n.y) == cx.shape(last) => {
            rows_of(n.y)
                .filter(|&rows| all_masked(cx, n.condition) == Some(rows))
                .map(|rows| (rows, 0.0))
        }
        _ => Some((rows_of(last)?, f64::NAN)),
    }
}

/// `rows`, if the condition is that a whole row of them is -inf.
fn all_masked(cx: &Rewriter, condition: Tensor) -> Option<Tensor> {
    let negated = |x| match &*cx.node(x)? {
        LogicalNot(n) => Some(n.x),
        _ => None,
    };
    let (masked, axes, keeps) =
        match (&*cx.node(negated(condition).unwrap_or(condition))?, negated(condition)) {
            (All(n), None) => (n.x, n.axes.clone(), n.keepdims),
            (Any(n), Some(_)) => (negated(n.x)?, n.axes.clone(), n.keepdims),
            _ => return None,
        };
    let Equal(test) = &*cx.node(masked)? else { return None };
    let is_rows = keeps && axes == [cx.rank(masked) as i32 - 1];
    (is_rows && uniform(cx, test.b) == Some(f64::NEG_INFINITY)).then_some(test.a)
}

/// Gives a product's operand the batch axes of the scores, which a reshape may have merged.
fn with_batch(cx: &Rewriter, x: Tensor, beside: Tensor, scores: &Shape) -> Option<Result<Tensor>> {
    let (own, other) = (cx.shape(x), cx.shape(beside));
    if other == *scores {
        return Some(Ok(x));
    }
    let (batch, matrix) = own.split_at(own.len() - 2);
    (*batch == other[..other.len() - 2])
        .then(|| cx.reshape(x, &[&scores[..scores.len() - 2], matrix].concat()))
}

/// `scale * (q @ keys)`, plus masks.
struct Scores {
    product: Tensor,
    q: Tensor,
    keys: Tensor,
    scale: f64,
    masks: Vec<Term>,
}

enum Term {
    Added(Tensor),
    /// Where the condition is as `keeps` says the score stays. Elsewhere it is this least float.
    Filled {
        condition: Tensor,
        keeps: bool,
        fill: Tensor,
    },
}

impl Scores {
    /// `shape` is that of the softmax, to which the masks broadcast.
    fn of(cx: &Rewriter, x: Tensor, shape: &Shape, depth: u32) -> Option<Self> {
        let inner = |operand| Self::of(cx, operand, shape, depth.checked_sub(1)?);
        let only = |operand| {
            (cx.uses(operand) == 1 && cx.shape(operand) == cx.shape(x)).then(|| inner(operand))?
        };
        let scaled = |operand, factor: f64| {
            let scores = only(operand)
                .filter(|scores: &Self| scores.masks.is_empty() && factor.is_normal())?;
            Some(Self { scale: scores.scale * factor, ..scores })
        };
        let masked = |operand, term| {
            let mut scores = only(operand).filter(|_| cx.shape(x) == *shape)?;
            scores.masks.push(term);
            Some(scores)
        };
        let filled = |operand, condition, keeps, fill| {
            // Such a fill swallows any score that is added to it.
            let swallows = !matches!(cx.dtype(fill), crate::DType::F16)
                && uniform(cx, fill)? <= -cx.dtype(fill).float_max() / 4.0;
            swallows.then(|| masked(operand, Term::Filled { condition, keeps, fill }))?
        };
        match &*cx.node(x)? {
            Addmm(n) if n.bias.is_none() => {
                Some(Self { product: x, q: n.mat1, keys: n.mat2, scale: 1.0, masks: Vec::new() })
            }
            Multiply(n) => {
                either_order(n.a, n.b, |scores, factor| scaled(scores, uniform(cx, factor)?))
            }
            Divide(n) => scaled(n.a, uniform(cx, n.b)?.recip()),
            Add(n) => either_order(n.a, n.b, |scores, mask| masked(scores, Term::Added(mask))),
            Where(n) => {
                filled(n.x, n.condition, true, n.y).or_else(|| filled(n.y, n.condition, false, n.x))
            }
            _ => inner(passed_on(cx, x).filter(|&operand| cx.uses(operand) == 1)?),
        }
    }

    /// The masks as one that is added.
    fn mask(&self, cx: &Rewriter) -> Result<Option<Tensor>> {
        self.masks.iter().try_fold(None, |sum: Option<Tensor>, term| {
            let kept = sum.map_or(0.into(), crate::ops::Value::from);
            Ok(Some(match *term {
                Term::Added(mask) => cx.add(kept, mask)?,
                Term::Filled { condition, keeps: true, fill } => {
                    cx.choose(condition, kept, fill)?
                }
                Term::Filled { condition, keeps: false, fill } => {
                    cx.choose(condition, fill, kept)?
                }
            }))
        })
    }
}
