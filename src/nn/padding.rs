//! Texts of several lengths in one batch: what their tokens see, and how each becomes one vector.

use super::{Call, Layer, TIME};
use crate::base::error::unsupported;
use crate::{DType, Ops, Result, Size, Tensor};

/// From `[batch, tokens, features]` to `[batch, features]`, of the tokens that are no padding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pooling {
    /// The token at position 0, whatever the mask says.
    Start,
    First,
    Last,
    Max,
    Mean,
    /// The sum, over the root of the count.
    RootMean,
    /// A token weighs as much as its position, counted from 1.
    WeightedMean,
}

impl Pooling {
    /// By its name in sentence-transformers.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "cls" => Self::First,
            "lasttoken" => Self::Last,
            "max" => Self::Max,
            "mean" => Self::Mean,
            "mean_sqrt_len_tokens" => Self::RootMean,
            "weightedmean" => Self::WeightedMean,
            _ => return Err(unsupported!("the pooling {name:?} is unknown")),
        })
    }

    /// Of the tokens that are `counted`, which may be fewer than the call's.
    pub fn of(self, b: &Ops, x: Tensor, counted: Tensor, call: &Call) -> Result<Tensor> {
        let positions = b.range(&Size::ZERO, &b.size(x, TIME)?)?;
        let first = |mask| b.argmax(b.to(mask, DType::I32)?, 1, true);
        let weights = match self {
            Self::Start => return b.select(x, 1, Size::ZERO),
            Self::First => return token_at(b, x, first(counted)?),
            Self::Last => return token_at(b, x, first(b.choose(counted, positions, -1)?)?),
            Self::Max => {
                let seen = b.choose(b.unsqueeze(counted, 2)?, x, f64::NEG_INFINITY)?;
                return b.call("aten.amax", [("self", seen.into()), ("dim", [1].into())]);
            }
            Self::Mean | Self::RootMean => counted,
            Self::WeightedMean => {
                let places = b.sub(b.add(positions, 1)?, first(call.mask.unwrap_or(counted))?)?;
                b.choose(counted, places, 0)?
            }
        };
        let weights = b.to(weights, DType::F32)?;
        let sum = b.squeeze(b.matmul(b.unsqueeze(weights, 1)?, b.to(x, DType::F32)?)?, 1)?;
        let total = b.clamp(b.sum(weights, &[1], true)?, Some(1e-9), None)?;
        b.div(sum, if self == Self::RootMean { b.sqrt(total)? } else { total })
    }
}

impl Layer for Pooling {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let all = b.full(&b.shape(x)?[..2], true, DType::Bool)?;
        b.to(self.of(b, x, call.mask.unwrap_or(all), call)?, call.dtype)
    }
}

/// Each text's token at its own position, of `[batch, 1]`.
pub(crate) fn token_at(b: &Ops, x: Tensor, position: Tensor) -> Result<Tensor> {
    let places = b.spread(b.unsqueeze(position, 2)?, &b.resized(x, TIME, 1)?)?;
    b.squeeze(b.pick(x, places, TIME)?, 1)
}

/// What is added to the scores of a call that stands alone. A token sees those less than `window` away.
pub(super) fn score_mask(
    b: &Ops,
    length: &Size,
    window: Option<usize>,
    call: &Call,
) -> Result<Option<Tensor>> {
    let window = window.filter(|&window| !length.known_le(window));
    let keys = b.range(&Size::ZERO, length)?;
    let ago = b.sub(b.unsqueeze(keys, 1)?, keys)?;
    let rules = [
        call.is_causal.then(|| b.ge(ago, 0)),
        window.map(|window| b.lt(b.abs(ago)?, window)),
        call.mask.map(|mask| b.unsqueeze(b.unsqueeze(mask, 1)?, 1)),
    ];
    let visible = rules.into_iter().flatten().reduce(|all, rule| b.bitwise_and(all?, rule?));
    let Some(visible) = visible.transpose()? else { return Ok(call.score_bias) };
    // It is finite, since padding that saw no key would become NaN, and spread.
    let hidden = if call.dtype == DType::F16 { -3e4 } else { -1e30 };
    let seen = call.score_bias.map_or_else(|| b.full(&[], 0, call.dtype), Ok)?;
    b.choose(visible, seen, hidden).map(Some)
}
