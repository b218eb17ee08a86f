//! Picks the next token from logits.

use crate::ops::cx::MAX_INT;
use crate::ops::prelude::*;

/// Below every other value of [`Cx::uniform`]. A draw of 0 would rule out even the only candidate.
const LEAST_DRAW: f64 = 1.0 / (1 << 25) as f64;

pub(super) fn register(ops: &mut Registry) {
    ops.add("mlx", "sample", sample);
}

/// Greedy at a temperature of 0 or less. Otherwise Gumbel noise makes the maximum a fair draw.
fn sample(cx: &Cx, args: &Args) -> Result<Tensor> {
    ensure!(cx.target() >= Target::V1_4, unsupported!("sampling needs ExecuTorch 1.4 or later"));
    let logits = args.tensor("logits")?;
    let axis = cx.rank_at_least(logits, 1)? - 1;
    let scalar = |name, dtype| cx.cast(cx.reshape(args.tensor(name)?, &[])?, dtype);
    let temperature = scalar("temperature", DType::F32)?;
    let (top_k, top_p) = (scalar("top_k", DType::I64)?, scalar("top_p", DType::F32)?);
    let seed = args.opt::<Tensor>("seed")?.map(|_| scalar("seed", DType::I64)).transpose()?;
    let draw = || {
        let scores = cx.div(cx.cast(logits, DType::F32)?, temperature)?;
        let least = least_candidate(cx, scores, top_k, top_p)?;
        let seed = seed.map(|seed| cx.read_int(cx.bit_and(seed, MAX_INT)?, 0, MAX_INT));
        let uniform = cx.maximum(cx.uniform(&cx.shape(scores), seed.transpose()?)?, LEAST_DRAW)?;
        let noisy = cx.sub(scores, cx.log(cx.neg(cx.log(uniform)?)?)?)?;
        let noisy = cx.choose(cx.ge(scores, least)?, noisy, f64::NEG_INFINITY)?;
        Ok(vec![cx.argmax(noisy, axis, false)?])
    };
    let greedy = || Ok(vec![cx.argmax(logits, axis, false)?]);
    Ok(cx.branch(cx.le(temperature, 0)?, greedy, draw)?[0])
}

/// The least score of each row that passes top-k, and then top-p among those. Ties pass together.
fn least_candidate(cx: &Cx, scores: Tensor, top_k: Tensor, top_p: Tensor) -> Result<Tensor> {
    let axis = cx.rank(scores) - 1;
    let count = cx.size(scores, axis);
    let top_k = cx.item(cx.minimum(top_k, &count)?, 1, count.upper_bound())?;
    let ranked = cx.flip(cx.sort(scores, axis)?, &[axis])?;
    let in_top_k = cx.ge(ranked, cx.slice(ranked, axis, &top_k - 1, &top_k)?)?;
    let shares = cx.softmax(cx.choose(in_top_k, ranked, f64::NEG_INFINITY)?, axis)?;
    let in_top_p = cx.le(cx.sub(cx.cumsum(shares, axis)?, shares)?, top_p)?;
    cx.amin(cx.choose(cx.and(in_top_k, in_top_p)?, ranked, f64::INFINITY)?, &[axis], true)
}
