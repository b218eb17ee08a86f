//! The operators that take only integers and truth values.

use super::tables::{FEW_ENTRIES, Formula};
use super::{describe, fit, operands};
use crate::ir::check_complexity;
use crate::ops::driver::Fit;
use crate::ops::prelude::*;

/// Past this, only the powers of 0, 1 and -1 fit 64 bits.
const MAX_EXPONENT: i64 = 62;

pub(super) fn register(ops: &mut Registry) {
    ops.add("operator", "and_", |cx, args| bitwise(cx, args, |a, b| a * b, Cx::bit_and));
    ops.add("operator", "or_", |cx, args| bitwise(cx, args, |a, b| a + b - a * b, Cx::bit_or));
    ops.add("operator", "lshift", |cx, args| Ok(shifted_one(cx, args)? * args.get::<Size>("0")?));
    ops.add("operator", "rshift", |cx, args| {
        Ok(args.get::<Size>("0")?.floor_div(shifted_one(cx, args)?))
    });
    ops.add("torch", "sym_not", |_, args| Ok(Value::Bool(args.get::<Size>("0")?.negated())));
    ops.add("torch", "sym_ite", choose);
}

pub(super) fn power(cx: &Cx, args: &Args, base: &Size, exponent: &Size) -> Result<Size> {
    if let Some(count @ 0..=MAX_EXPONENT) = exponent.fixed() {
        return (0..count).try_fold(Size::ONE, |power, _| {
            check_complexity(&power)?;
            Ok(power * base)
        });
    }
    cx.check(exponent.is_ge(0), "an integer is raised to a negative power")?;
    let formula = Formula::of(args, [&base.into(), &exponent.into()], f64::powf);
    let table = formula.and_then(|formula| formula.table(FEW_ENTRIES));
    table.ok_or_else(|| unsupported!("the exponent {exponent} has too many values"))?.integer(cx)
}

fn shifted_one(cx: &Cx, args: &Args) -> Result<Size> {
    power(cx, args, &2.into(), &args.get("1")?)
}

fn bitwise(
    cx: &Cx,
    args: &Args,
    on_truths: fn(&Size, &Size) -> Size,
    on_tensors: fn(&Cx, Tensor, Tensor) -> Result<Tensor>,
) -> Result<Value> {
    if let [Value::Bool(a), Value::Bool(b)] = &operands(args)? {
        // The bounds of a sum of products are loose.
        return Ok(Value::Bool(on_truths(a, b).is_ge(1)));
    }
    let (a, b): (Size, Size) = (args.get("0")?, args.get("1")?);
    let bits = on_tensors(cx, cx.cast(&a, DType::I64)?, cx.cast(&b, DType::I64)?)?;
    let (min, max) = match a.known_ge(0) && b.known_ge(0) {
        true => (0, (a + b).upper_bound()),
        false => (i64::MIN, i64::MAX),
    };
    cx.item(bits, min, max).map(Value::Int)
}

fn choose(cx: &Cx, args: &Args) -> Result<Value> {
    let condition: Size = args.get("0")?;
    let pick = |yes: &Size, no: &Size| {
        let (min, max) =
            (yes.bounds().0.min(no.bounds().0), yes.upper_bound().max(no.upper_bound()));
        (&condition * (yes - no) + no).at_least(min).at_most(max)
    };
    Ok(match (args.value("1")?, args.value("2")?) {
        (Value::Bool(yes), Value::Bool(no)) => Value::Bool(pick(&yes, &no)),
        (Value::Int(yes), Value::Int(no)) => Value::Int(pick(&yes, &no)),
        (yes, no) => {
            let fit = Fit::of_any([fit(args, &yes), fit(args, &no)]);
            let (yes, no) = (cx.cast(yes, DType::F32)?, cx.cast(no, DType::F32)?);
            describe(args, cx.choose(cx.truth(&condition)?, yes, no)?, fit, None)
        }
    })
}
