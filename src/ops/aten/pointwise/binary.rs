//! Elementary functions of two operands.

use std::f64::consts::LN_2;

use crate::ops::prelude::*;

type Function = fn(&Cx, Tensor, Tensor) -> Result<Tensor>;

/// Each takes float32 operands.
const FUNCTIONS: &[(&str, Function)] = &[
    ("atan2 arctan2", |cx, a, b| cx.emit(node!(Atan2Node { a, b }))),
    ("hypot", hypot),
    ("copysign", |cx, a, b| {
        let magnitude = cx.abs(a)?;
        cx.require_always(
            cx.or(cx.eq(b, b)?, cx.ne(a, a)?)?,
            "copysign: the sign of a NaN cannot be read",
        )?;
        cx.choose(cx.sign_bit(b)?, cx.neg(magnitude)?, magnitude)
    }),
    ("logaddexp", Cx::log_add_exp),
    ("logaddexp2", |cx, a, b| cx.div(cx.log_add_exp(cx.mul(a, LN_2)?, cx.mul(b, LN_2)?)?, LN_2)),
    ("xlogy special_xlogy", |cx, a, b| times_log(cx, a, b, cx.log(b)?)),
    ("special_xlog1py", |cx, a, b| times_log(cx, a, b, cx.log1p(b)?)),
];

pub(super) fn register(ops: &mut Registry) {
    for &(names, function) in FUNCTIONS {
        ops.aten(names, move |cx, args| {
            let operands = [args.value("self")?, args.value("other")?];
            cx.in_float32_all(operands, |[a, b]| function(cx, a, b))
        });
    }
    ops.aten("ldexp", ldexp);
}

/// Squares only the ratio, which cannot overflow.
fn hypot(cx: &Cx, a: Tensor, b: Tensor) -> Result<Tensor> {
    let (a, b) = (cx.abs(a)?, cx.abs(b)?);
    let (long, short) = (cx.maximum(a, b)?, cx.minimum(a, b)?);
    let ratio = cx.choose(cx.eq(long, 0)?, 0, cx.div(short, long)?)?;
    let length = cx.mul(long, cx.sqrt(cx.add(cx.square(ratio)?, 1)?)?)?;
    let infinite = cx.or(cx.eq(a, f64::INFINITY)?, cx.eq(b, f64::INFINITY)?)?;
    cx.choose(infinite, f64::INFINITY, length)
}

/// `x * log`, which is zero where `x` is, unless the logarithm's operand `y` is NaN.
fn times_log(cx: &Cx, x: Tensor, y: Tensor, log: Tensor) -> Result<Tensor> {
    cx.choose(cx.and(cx.eq(x, 0)?, cx.eq(y, y)?)?, 0, cx.mul(x, log)?)
}

fn ldexp(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, exponent) = (args.tensor("self")?, args.tensor("other")?);
    let whole = !cx.dtype(exponent).is_float();
    cx.in_float32_all([x.into(), exponent.into()], |[x, exponent]| {
        if !whole {
            return cx.mul(x, cx.float_pow(2, exponent)?);
        }
        // A finite result may need a power that float32 lacks, but it has each third of it.
        let exponent = cx.clamp(exponent, Some((-300).into()), Some(300.into()))?;
        let third = cx.round(cx.div(exponent, 3)?)?;
        let factor = cx.float_pow(2, third)?;
        let rest = cx.float_pow(2, cx.sub(exponent, cx.mul(third, 2)?)?)?;
        cx.mul(cx.mul(cx.mul(x, factor)?, factor)?, rest)
    })
}
