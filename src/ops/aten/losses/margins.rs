//! Losses that want scores or distances to differ by a margin.

use super::{Reduction, define, labels, weighted, weights};
use crate::ops::aten::distances::{distance, limit_pairs, widened};
use crate::ops::prelude::*;

/// What the cosine loss adds to each squared length.
const COSINE_EPS: f64 = 1e-12;
const PAIR: [&str; 2] = ["input1", "input2"];
const RANKED: [&str; 3] = ["input1", "input2", "target"];
const TRIPLET: [&str; 3] = ["anchor", "positive", "negative"];

pub(super) fn register(ops: &mut Registry) {
    define(ops, "hinge_embedding_loss", ["self"], |cx, args, [x]| {
        let target = args.tensor("target")?;
        let shortfall = cx.maximum(cx.sub(args.or("margin", 1.0)?, x)?, 0)?;
        cx.add(cx.choose(cx.ne(target, 1)?, shortfall, 0)?, cx.choose(cx.ne(target, -1)?, x, 0)?)
    });
    define(ops, "margin_ranking_loss", RANKED, |cx, args, _| {
        let [a, b, sign] = widened(cx, args, RANKED)?;
        let excess = cx.cast(cx.mul(cx.neg(sign)?, cx.sub(a, b)?)?, DType::F32)?;
        cx.maximum(cx.add(excess, args.or("margin", 0.0)?)?, 0)
    });
    define(ops, "cosine_embedding_loss", PAIR, |cx, args, _| cosine(cx, args));
    define(ops, "triplet_margin_loss", TRIPLET, |cx, args, _| triplet(cx, args));
    define(ops, "multi_margin_loss", ["self"], multi_margin);
    define(
        ops,
        "multilabel_margin_loss",
        ["self"],
        |cx, args, [x]| Ok(multilabel(cx, args, x)?[0]),
    );
    ops.aten("multilabel_margin_loss_forward", |cx, args| {
        let x = args.tensor("self")?;
        let (dtype, [losses, named]) = (cx.float_dtype(x)?, multilabel(cx, args, cx.widen(x)?)?);
        cx.cast_each([Reduction::read(args)?.apply(cx, losses)?.into(), named.into()], dtype)
    });
}

fn cosine(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [a, b] = widened(cx, args, PAIR)?;
    let target = args.tensor("target")?;
    let axis = cx.rank(target);
    ensure!(
        axis <= 1 && cx.rank(a) == axis + 1 && cx.rank(b) == axis + 1,
        invalid!("the inputs must be vectors or matrices, with one axis more than the target")
    );
    let dot = |a, b| cx.sum(cx.cast(cx.mul(a, b)?, DType::F32)?, &[axis], false);
    let squares = cx.mul(cx.add(dot(a, a)?, COSINE_EPS)?, cx.add(dot(b, b)?, COSINE_EPS)?)?;
    let cosine = cx.div(dot(a, b)?, cx.sqrt(squares)?)?;
    let excess = cx.maximum(cx.sub(cosine, args.or("margin", 0.0)?)?, 0)?;
    cx.choose(cx.eq(target, 1)?, cx.sub(1, cosine)?, cx.choose(cx.eq(target, -1)?, excess, 0)?)
}

fn triplet(cx: &Cx, args: &Args) -> Result<Tensor> {
    let [anchor, positive, negative] = widened(cx, args, TRIPLET)?;
    let mut far = distance(cx, args, anchor, negative)?;
    if args.or("swap", false)? {
        far = cx.minimum(far, distance(cx, args, positive, negative)?)?;
    }
    let near = distance(cx, args, anchor, positive)?;
    cx.maximum(cx.sub(cx.add(near, args.or("margin", 1.0)?)?, far)?, 0)
}

/// Scores as `[samples, classes]`.
fn as_rows(cx: &Cx, x: Tensor) -> Result<Tensor> {
    ensure!(cx.rank(x) <= 2, invalid!("expected at most 2 axes, not {}", cx.rank(x)));
    cx.with_rank(x, 2)
}

fn multi_margin(cx: &Cx, args: &Args, [x]: [Tensor; 1]) -> Result<Tensor> {
    let (x, given) = (as_rows(cx, x)?, labels(cx, args.tensor("target")?)?);
    let target = cx.forward_index(given, &cx.size(x, 1), args.op())?;
    let target = cx.reshape(target, &cx.resized(x, 1, 1))?;
    let excess = cx.add(cx.sub(args.or("margin", 1.0)?, cx.take_along(x, 1, target)?)?, x)?;
    let counts = cx.and(cx.gt(excess, 0)?, cx.ne(cx.positions(x, 1, DType::I64)?, target)?)?;
    let terms = match args.or("p", 1.0)? {
        1.0 => excess,
        2.0 => cx.square(excess)?,
        other => return Err(invalid!("p must be 1 or 2, not {other}")),
    };
    let weight = weights(cx, args, "weight")?.map(|all| cx.take(cx.flatten(all)?, 0, target));
    let terms = cx.choose(counts, weighted(cx, terms, weight.transpose()?)?, 0)?;
    cx.reshape(cx.mean(terms, &[1], false)?, &cx.shape(given))
}

/// The loss of each sample, and which classes its target names before the first -1.
fn multilabel(cx: &Cx, args: &Args, input: Tensor) -> Result<[Tensor; 2]> {
    let (x, given) = (as_rows(cx, input)?, labels(cx, args.tensor("target")?)?);
    let (target, classes) = (cx.reshape(given, &cx.shape(x))?, cx.size(x, 1));
    limit_pairs(&(cx.numel(x) * &classes))?;
    let target = cx.in_range(target, &(-1).into(), &classes, args.op())?;
    let listed = cx.eq(cx.cumsum(cx.lt(target, 0)?, 1)?, 0)?;
    let target = cx.choose(listed, target, 0)?;
    let hits = cx.scatter_add(cx.full_like(x, 0, DType::I32)?, 1, target, listed)?;
    let bar = cx.unsqueeze(cx.sub(1, cx.take_along(x, 1, target)?)?, 2)?;
    let excess = cx.add(bar, cx.unsqueeze(x, 1)?)?;
    let pairs = cx.and(cx.unsqueeze(listed, 2)?, cx.unsqueeze(cx.eq(hits, 0)?, 1)?)?;
    let terms = cx.choose(cx.and(pairs, cx.gt(excess, 0)?)?, excess, 0)?;
    let losses = cx.div(cx.sum(terms, &[1, 2], false)?, classes)?;
    let losses = if cx.rank(input) == 2 { losses } else { cx.squeeze(losses, 0)? };
    Ok([losses, cx.reshape(cx.gt(hits, 0)?, &cx.shape(given))?])
}
