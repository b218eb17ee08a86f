//! The recursive half of `lfilter`, a chunk of samples at a time.
//!
//! Within a chunk it is a product with the impulse response, and what came before acts as a few more
//! samples of input. Powers of the filter's matrix would take fewer steps, but lose most digits of
//! a filter with a low cut-off.

use crate::base::size::shape;
use crate::ops::prelude::*;

const CHUNKS: std::ops::RangeInclusive<i64> = 8..=512;

/// Gives the padded output, and the same as that argument's new value.
pub(super) fn lower(cx: &Cx, args: &Args) -> Result<[Tensor; 2]> {
    let (input, padded) =
        (args.tensor("input_signal_windows")?, args.tensor("padded_output_waveform")?);
    let flipped = cx.widen(args.tensor("a_coeff_flipped")?)?;
    let ([batch, channels, length], [_, taps]) = (cx.dims(input)?, cx.dims(flipped)?);
    let order = taps.fixed().ok_or_else(|| unsupported!("the filter's order must be fixed"))? - 1;
    ensure!(
        (0..=*CHUNKS.end()).contains(&order),
        unsupported!("the filter's order is over {}", CHUNKS.end())
    );
    cx.check(
        cx.size(padded, 2).is_eq(&length + order),
        "the output is not padded by the filter's order",
    )?;
    // The loop reads each output before it writes it, though torchaudio passes zeros.
    let (before, stale) =
        (cx.slice(padded, 2, 0, order)?, cx.slice(padded, 2, order, &length + order)?);
    let x = cx.sub(cx.widen(input)?, cx.mul(stale, cx.slice(flipped, 1, order, order + 1)?)?)?;
    if order == 0 {
        return Ok([cx.cast(x, cx.dtype(padded))?; 2]);
    }
    // The impulse response and the chunks each take a step at a time, so the root is least.
    let chunk = length.upper_bound().isqrt().clamp(*CHUNKS.start(), *CHUNKS.end()).max(order);
    let feedback = cx.neg(cx.slice(flipped, 1, 0, order)?)?;
    let response = shifted(cx, impulse_response(cx, feedback, chunk)?, chunk, false)?;
    let (onset, carry) = (cx.slice(response, 1, 0, order)?, shifted(cx, feedback, order, true)?);

    // A product would carry a NaN or an infinity back to earlier samples, through zeros.
    let is_finite = cx.eq(cx.sub(x, x)?, 0)?;
    let wake = wake(cx, cx.choose(is_finite, 0, x)?, feedback, order)?;
    let x = cx.choose(is_finite, x, 0)?;

    let count = length.ceil_div(chunk);
    let x = cx.pad(x, &[(2, Size::ZERO, &count * chunk - &length)], 0)?;
    let alone = cx.matmul(cx.reshape(x, &shape![&batch, &channels, &count, chunk])?, response)?;
    let (tails, reach) =
        (cx.slice(alone, 3, chunk - order, chunk)?, cx.slice(onset, 2, chunk - order, chunk)?);
    let (_, kicks) = cx.scan(2, &[cx.widen(before)?], &[tails], |last, tail| {
        let times = |rows, matrix| cx.sum(cx.mul(cx.unsqueeze(rows, 3)?, matrix)?, &[2], false);
        let kick = times(last[0], carry)?;
        Ok((vec![cx.add(tail[0], times(kick, reach)?)?], vec![kick]))
    })?;
    let y = cx.reshape(
        cx.add(alone, cx.matmul(kicks[0], onset)?)?,
        &shape![batch, channels, count * chunk],
    )?;
    let y = cx.cast(cx.add(cx.slice(y, 2, 0, length)?, wake)?, cx.dtype(padded))?;
    Ok([cx.concat(&[before, y], 2)?; 2])
}

/// The output for samples that are all zero, infinite or NaN.
///
/// An infinity lasts, with the sign that the last output's weight gives it at each step. It turns
/// into NaN once it meets another sign, from a later sample or from an older output's weight.
fn wake(cx: &Cx, x: Tensor, feedback: Tensor, order: i64) -> Result<Tensor> {
    let flips = cx.lt(cx.slice(feedback, 1, order - 1, order)?, 0)?;
    let signs = |steps| cx.choose(cx.and(flips, cx.remainder(steps, 2)?)?, -1.0, 1.0);
    let phase = signs(cx.iota(cx.size(x, 2), DType::I32)?)?;
    let lasting = cx.mul(cx.cumsum(cx.mul(x, phase)?, 2)?, phase)?;
    let lags = cx.sub(order, cx.iota(order, DType::I32)?)?;
    let agrees = cx.gt(cx.mul(feedback, signs(lags)?)?, 0)?;
    let lifetime = cx.amin(cx.choose(agrees, i32::MAX, lags)?, &[1], true)?;
    let age = cx.cumsum(cx.ne(lasting, 0)?, 2)?;
    cx.choose(cx.gt(age, lifetime)?, f64::NAN, lasting)
}

/// `[channels, length]`. `feedback` weighs the last outputs, the oldest first.
fn impulse_response(cx: &Cx, feedback: Tensor, length: i64) -> Result<Tensor> {
    let order = cx.size(feedback, 1);
    let start =
        cx.full_like(feedback, cx.eq(cx.iota(&order, DType::I32)?, &order - 1)?, DType::F32)?;
    let steps = cx.full(&shape![1, length], 0, DType::F32)?;
    let (_, response) = cx.scan(1, &[start], &[steps], |last, _| {
        let next = cx.sum(cx.mul(last[0], feedback)?, &[1], true)?;
        let later = cx.concat(&[cx.slice(last[0], 1, 1, &order)?, next], 1)?;
        Ok((vec![later], vec![cx.select(last[0], 1, &order - 1)?]))
    })?;
    Ok(response[0])
}

/// For each channel a square whose entry `[i, j]` is the vector's `j - i`, or if `is_lower` its
/// `i - j`, and else 0.
fn shifted(cx: &Cx, vectors: Tensor, size: i64, is_lower: bool) -> Result<Tensor> {
    let places = cx.iota(size, DType::I32)?;
    let gap = cx.sub(places, cx.unsqueeze(places, 1)?)?;
    let gap = if is_lower { cx.neg(gap)? } else { gap };
    cx.choose(cx.ge(gap, 0)?, cx.take(vectors, 1, cx.maximum(gap, 0)?)?, 0)
}
