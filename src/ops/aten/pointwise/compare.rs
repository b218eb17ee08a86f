//! Comparisons, and tests for special values.

use crate::ops::prelude::*;

type Comparison = fn(&Cx, Value, Value) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    let comparisons: [(&str, Comparison); 6] = [
        ("eq", Cx::eq),
        ("ne", Cx::ne),
        ("lt", Cx::lt),
        ("le", Cx::le),
        ("gt", Cx::gt),
        ("ge", Cx::ge),
    ];
    for (names, compare) in comparisons {
        ops.aten(names, move |cx, args| compare(cx, args.value("self")?, args.value("other")?));
    }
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
