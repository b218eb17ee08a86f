//! Comparisons, logic, and tests for special values.

use crate::ops::prelude::*;

type Comparison = fn(&Cx, Value, Value) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    let comparisons: [(&str, Comparison); 9] = [
        ("eq", Cx::eq),
        ("ne not_equal", Cx::ne),
        ("lt less", Cx::lt),
        ("le less_equal", Cx::le),
        ("gt greater", Cx::gt),
        ("ge greater_equal", Cx::ge),
        ("logical_and", Cx::and),
        ("logical_or", Cx::or),
        ("logical_xor", |cx, a, b| cx.ne(cx.truth(a)?, cx.truth(b)?)),
    ];
    for (names, compare) in comparisons {
        ops.aten(names, move |cx, args| compare(cx, args.value("self")?, args.value("other")?));
    }
    ops.aten("isclose", isclose);
    ops.aten("isnan", |cx, args| cx.is_nan(args.tensor("self")?));
    // Both tests of the magnitude are false for NaN.
    ops.aten("isinf", |cx, args| classify(cx, args, false, |x| cx.eq(cx.abs(x)?, f64::INFINITY)));
    ops.aten("isfinite", |cx, args| classify(cx, args, true, |x| cx.lt(cx.abs(x)?, f64::INFINITY)));
    ops.aten("isposinf", |cx, args| classify(cx, args, false, |x| cx.eq(x, f64::INFINITY)));
    ops.aten("isneginf", |cx, args| classify(cx, args, false, |x| cx.eq(x, f64::NEG_INFINITY)));
}

/// Integers have no special values, so a test gives the same for all of them.
fn classify(
    cx: &Cx,
    args: &Args,
    for_integers: bool,
    test: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = args.tensor("self")?;
    if cx.dtype(x).is_float() { test(x) } else { cx.full_like(x, for_integers, DType::Bool) }
}

fn isclose(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (a, b) = (args.tensor("self")?, args.tensor("other")?);
    let (relative, absolute) = (args.or("rtol", 1e-5)?, args.or("atol", 1e-8)?);
    ensure!(relative >= 0.0 && absolute >= 0.0, invalid!("a tolerance is negative"));
    let mut same = cx.eq(a, b)?;
    if args.or("equal_nan", false)? {
        same = cx.or(same, cx.and(cx.is_nan(a)?, cx.is_nan(b)?)?)?;
    }
    if relative == 0.0 && absolute == 0.0 {
        return Ok(same);
    }
    let [a, b] = cx.cast_each([a.into(), b.into()], cx.dtype(a).or_float())?;
    let error = cx.abs(cx.sub(a, b)?)?;
    let allowed = cx.add(cx.abs(cx.mul(b, relative)?)?, absolute)?;
    cx.or(same, cx.and(cx.le(error, allowed)?, cx.lt(error, f64::INFINITY)?)?)
}
