//! Ops whose every result is one of their operands.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("where.self where.Scalar where.ScalarSelf where.ScalarOther", |cx, args| {
        cx.choose(args.tensor("condition")?, args.value("self")?, args.value("other")?)
    });
    ops.aten("masked_fill", |cx, args| {
        let x = args.tensor("self")?;
        cx.choose(args.tensor("mask")?, cx.cast(args.value("value")?, cx.dtype(x))?, x)
    });
    ops.aten("clamp clip clamp_min clamp_max", |cx, args| {
        let (min, max) = (args.opt("min")?, args.opt("max")?);
        ensure!(min.is_some() || max.is_some(), invalid!("it needs a bound"));
        cx.clamp(args.tensor("self")?, min, max)
    });
    ops.aten("maximum max.other", |cx, args| cx.maximum(args.value("self")?, args.value("other")?));
    ops.aten("minimum min.other", |cx, args| cx.minimum(args.value("self")?, args.value("other")?));
    ops.aten("fmax", |cx, args| unless_nan(cx, args, Cx::ge));
    ops.aten("fmin", |cx, args| unless_nan(cx, args, Cx::le));
    ops.aten("nan_to_num", nan_to_num);
    ops.aten("heaviside", |cx, args| {
        let x = args.tensor("self")?;
        cx.choose(cx.eq(x, 0)?, args.tensor("values")?, cx.cast(cx.gt(x, 0)?, cx.dtype(x))?)
    });
}

/// The operand that wins a comparison, or the one that is not NaN.
fn unless_nan(
    cx: &Cx,
    args: &Args,
    wins: fn(&Cx, Tensor, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    cx.choose(cx.or(wins(cx, a, b)?, cx.is_nan(b)?)?, a, b)
}

fn nan_to_num(cx: &Cx, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (nan, high, low) = (args.or("nan", 0.0)?, args.opt("posinf")?, args.opt("neginf")?);
    if !cx.dtype(x).is_float() {
        return Ok(x);
    }
    let greatest = cx.dtype(x).float_max();
    let finite = if (high, low) == (None, None) {
        cx.clamp(x, Some((-greatest).into()), Some(greatest.into()))?
    } else {
        let capped = cx.choose(cx.eq(x, f64::INFINITY)?, high.unwrap_or(greatest), x)?;
        cx.choose(cx.eq(x, f64::NEG_INFINITY)?, low.unwrap_or(-greatest), capped)?
    };
    cx.choose(cx.is_nan(x)?, nan, finite)
}
