//! Dropout, which does nothing outside training.

use crate::ops::prelude::*;

/// The value that SELU approaches for negative inputs.
const SELU_FLOOR: f64 = -1.758_099_340_847_376_6;

pub(super) fn register(ops: &mut Registry) {
    for (prefix, by_channel) in [("", false), ("feature_", true)] {
        ops.aten(
            &format!("{prefix}dropout"),
            move |cx, args| Ok(dropout(cx, args, by_channel)?[0]),
        );
        ops.aten(&format!("{prefix}alpha_dropout"), move |cx, args| alpha(cx, args, by_channel));
    }
    ops.aten("native_dropout", |cx, args| dropout(cx, args, false));
}

/// The share of values to keep and a mask of them, unless all stay.
fn survivors(cx: &Cx, args: &Args, x: Tensor, by_channel: bool) -> Result<Option<(f64, Tensor)>> {
    let (rate, train): (f64, bool) = (args.get("p")?, args.or("train", true)?);
    ensure!((0.0..=1.0).contains(&rate), invalid!("p must lie between 0 and 1"));
    if !train || rate == 0.0 {
        return Ok(None);
    }
    cx.float_dtype(x)?;
    cx.warn("dropout is in training mode, so results are random; call eval() before exporting");
    let mut shape = cx.shape(x);
    if by_channel {
        cx.rank_at_least(x, 2)?;
        shape[2..].fill(Size::ONE);
    }
    Ok(Some((1.0 - rate, cx.ge(cx.uniform(&shape, None)?, rate)?)))
}

/// The result, and which values stayed.
fn dropout(cx: &Cx, args: &Args, by_channel: bool) -> Result<[Tensor; 2]> {
    let x = args.tensor("input|self")?;
    let Some((share, kept)) = survivors(cx, args, x, by_channel)? else {
        return Ok([x, cx.full_like(x, true, DType::Bool)?]);
    };
    let scale = if share == 0.0 { 0.0 } else { 1.0 / share };
    Ok([cx.in_float32(x, |x| cx.mul(x, cx.choose(kept, scale, 0.0)?))?, kept])
}

/// Drops values to SELU's floor, and restores a mean of 0 and a variance of 1.
fn alpha(cx: &Cx, args: &Args, by_channel: bool) -> Result<Tensor> {
    let x = args.tensor("input|self")?;
    let Some((share, kept)) = survivors(cx, args, x, by_channel)? else { return Ok(x) };
    let variance = share * (1.0 + SELU_FLOOR.powi(2) * (1.0 - share));
    let scale = if share == 0.0 { 0.0 } else { variance.sqrt().recip() };
    cx.in_float32(x, |x| {
        let dropped = cx.add(cx.mul(x, kept)?, cx.choose(kept, 0.0, SELU_FLOOR)?)?;
        cx.mul(cx.sub(dropped, SELU_FLOOR * (1.0 - share))?, scale)
    })
}
