//! Finds attention where a model spells it out: a product, a mask, a softmax and a product.
//!
//! The scores must be float32 all the way. The fused node would skip the rounding of half ones,
//! which the softmax magnifies.

use super::constants::known_values;
use super::masks::TwoValued;
use super::matching::{Trail, any, either_order, equal, exactly, not, number};
use super::rewrite::Rewriter;
use super::{Options, simplify};
use crate::base::size::Shape;
use crate::ir::Tensor;
use crate::ops::{Cx, Mask, Value};
use crate::wire::OpNode::{self, *};
use crate::{DType, Result};

/// How many nodes may lie between the first product and the softmax.
const DEPTH: u32 = 8;
/// Beside a score that is seen, one this low has no weight.
const HIDDEN: f64 = f32::MIN as f64 / 4.0;
/// Adding a term up to this size first or last makes no difference to a softmax.
const SMALL_TERM: f64 = 256.0;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    simplify::rewrite_and_simplify(cx, &mut rule)
}

fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let Addmm(n) = node else { return Ok(None) };
    let Some((rows, of_masked_rows)) = softmax_of(cx, n.mat1).filter(|_| is_plain(node)) else {
        return Ok(None);
    };
    let shape = cx.shape(rows);
    let Some(scores) = Scores::of(cx, rows, &shape, DEPTH) else { return Ok(None) };
    let operands = [(scores.q, scores.product), (scores.keys, scores.product), (n.mat2, n.mat1)];
    let batched = operands.map(|(x, beside)| with_batch(cx, x, beside, &shape));
    let [Some(q), Some(keys), Some(v)] = batched else { return Ok(None) };
    let (q, k, v) = (q?, cx.transposed(keys?)?, cx.widen(v?)?);
    // The runtime's attention wants a heads axis, and nothing empty.
    if shape.len() < 3 || [q, k, v].iter().any(|&x| !cx.numel(x).known_ge(1)) {
        return Ok(None);
    }
    let mask = scores.mask(cx)?;
    let mut attended =
        cx.attend([q, k, v], mask.map_or(Mask::None, Mask::Given), scores.scale, false)?;
    let fill: Option<Value> = match scores.fill {
        // Equal scores, however low, share the weight.
        Some(fill) if fill.is_finite() => Some(cx.mean(v, &[cx.rank(v) - 2], true)?.into()),
        _ => of_masked_rows.is_nan().then(|| f64::NAN.into()),
    };
    if let Some((mask, fill)) = mask.zip(fill) {
        attended = cx.fill_masked_rows(attended, cx.with_rank(mask, 1)?, fill)?;
    }
    (cx.numel(attended) == cx.numel(out))
        .then(|| cx.cast(cx.reshape(attended, &cx.shape(out))?, cx.dtype(out)))
        .transpose()
}

fn is_plain(product: &OpNode) -> bool {
    matches!(product, Addmm(n) if n.bias.is_none())
}

/// Whether the node is a reshape that keeps the matrices whole.
fn regroups_batch(cx: &Rewriter, node: &OpNode) -> bool {
    let matrix = |x| cx.shape(x).into_iter().rev().take(2).collect::<Shape>();
    matches!(node, Reshape(n) if matrix(n.x) == matrix(n.out))
}

/// The scores, if nothing else reads their softmax, and what a row of nothing but -inf gives.
fn softmax_of(cx: &Rewriter, weights: Tensor) -> Option<(Tensor, f64)> {
    let is_wide = |x| [cx.dtype(weights), DType::F32].contains(&cx.dtype(x));
    let Trail { source, steps } = Trail::through(cx, weights, |node| {
        regroups_batch(cx, node) || matches!(node, AsType(n) if is_wide(n.x))
    });
    (cx.uses(source) == 1 && steps.iter().all(|step| cx.uses(step.out) == 1)).then_some(())?;
    let rows_of = |x| match &*cx.node(x)? {
        Softmax(n) if n.axis as usize + 1 == cx.rank(x) && cx.uses(x) == 1 => Some(n.x),
        _ => None,
    };
    match &*cx.node(source)? {
        Where(n) if number(cx, n.x) == Some(0.0) && cx.shape(n.y) == cx.shape(source) => {
            rows_of(n.y)
                .filter(|&rows| all_masked(cx, n.condition) == Some(rows))
                .map(|rows| (rows, 0.0))
        }
        _ => Some((rows_of(source)?, f64::NAN)),
    }
}

/// `rows`, if the condition is that a whole row of them is -inf.
fn all_masked(cx: &Rewriter, condition: Tensor) -> Option<Tensor> {
    let negated = cx.find(condition, not(any));
    let (masked, axes, keeps) = match (&*cx.node(negated.unwrap_or(condition))?, negated) {
        (All(n), None) => (n.x, n.axes.clone(), n.keepdims),
        (Any(n), Some(_)) => (cx.find(n.x, not(any))?, n.axes.clone(), n.keepdims),
        _ => return None,
    };
    let (rows, ()) = cx.find(masked, equal(any, exactly(f64::NEG_INFINITY)))?;
    (keeps && axes == [cx.rank(masked) as i32 - 1]).then_some(rows)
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

/// `scale * (q @ keys)`, with terms added or with places filled. Sdpa takes one mask, and a fill
/// cannot become a term: it hides a NaN or an infinity, which a sum would keep.
struct Scores {
    product: Tensor,
    q: Tensor,
    keys: Tensor,
    scale: f64,
    terms: Vec<Tensor>,
    fill: Option<f64>,
    /// Each with the truth value at which the score stays.
    conditions: Vec<(Tensor, bool)>,
}

impl Scores {
    /// `shape` is that of the softmax, to which the masks broadcast.
    fn of(cx: &Rewriter, x: Tensor, shape: &Shape, depth: u32) -> Option<Self> {
        (cx.dtype(x) == DType::F32).then_some(())?;
        let inner = |operand| {
            (cx.uses(operand) == 1).then(|| Self::of(cx, operand, shape, depth.checked_sub(1)?))?
        };
        let alike = |operand| (cx.shape(operand) == cx.shape(x)).then(|| inner(operand))?;
        let whole = |operand| alike(operand).filter(|_| cx.shape(x) == *shape);
        let scaled = |operand, factor: f64| {
            let scores: Self = alike(operand)?;
            let scale = scores.scale * factor;
            let is_bare = scores.terms.is_empty() && scores.fill.is_none();
            (is_bare && (scale as f32).is_normal()).then_some(Self { scale, ..scores })
        };
        let added = |operand, term| {
            let mut scores = whole(operand).filter(|scores| scores.fill.is_none())?;
            scores.terms.push(term);
            let can_cancel = |&&term: &&Tensor| !is_small_or_hiding(cx, term);
            (scores.terms.len() == 1 || scores.terms.iter().filter(can_cancel).count() <= 1)
                .then_some(scores)
        };
        let filled = |operand, condition, stays, fill| {
            let fill = number(cx, fill).filter(|&fill| fill <= HIDDEN)?;
            let mut scores = whole(operand).filter(|scores| scores.terms.is_empty())?;
            scores.conditions.push((condition, stays));
            (*scores.fill.get_or_insert(fill) == fill).then_some(scores)
        };
        match &*cx.node(x)? {
            node @ Addmm(n) if is_plain(node) => {
                let (terms, conditions) = Default::default();
                let (q, keys) = (n.mat1, n.mat2);
                Some(Self { product: x, q, keys, scale: 1.0, terms, fill: None, conditions })
            }
            Multiply(n) => either_order((n.a, n.b), |scores, by| scaled(scores, number(cx, by)?)),
            Divide(n) => scaled(n.a, number(cx, n.b)?.recip()),
            Add(n) => either_order((n.a, n.b), added),
            Where(n) => {
                filled(n.x, n.condition, true, n.y).or_else(|| filled(n.y, n.condition, false, n.x))
            }
            node if regroups_batch(cx, node) => inner(node.inputs()[0]),
            _ => None,
        }
    }

    fn mask(&self, cx: &Rewriter) -> Result<Option<Tensor>> {
        let seen = self.conditions.iter().map(|&(x, stays)| if stays { Ok(x) } else { cx.not(x) });
        let seen = seen.reduce(|a, b| cx.and(a?, b?));
        seen.or(self.terms.iter().copied().map(Ok).reduce(|a, b| cx.add(a?, b?))).transpose()
    }
}

fn is_small_or_hiding(cx: &Rewriter, term: Tensor) -> bool {
    let values = TwoValued::of(cx, cx.unbroadcast(term)).map(|mask| vec![mask.yes, mask.no]);
    let values = values.or_else(|| known_values(cx, cx.unbroadcast(term)));
    values.is_some_and(|all| all.iter().all(|value| value.abs() <= SMALL_TERM || *value <= HIDDEN))
}
