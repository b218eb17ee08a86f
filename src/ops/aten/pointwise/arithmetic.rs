//! Sums, products, quotients and powers.

use crate::ops::prelude::*;

type Binary = fn(&Cx, Value, Value) -> Result<Tensor>;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("mul multiply", |cx, args| cx.mul(args.value("self")?, args.value("other")?));
    ops.aten("true_divide", |cx, args| cx.div(args.value("self")?, args.value("other")?));
    ops.aten("floor_divide", |cx, args| whole_division(cx, args, Cx::floor_divide));
    ops.aten("remainder", |cx, args| whole_division(cx, args, Cx::remainder));
    ops.aten("fmod", |cx, args| whole_division(cx, args, Cx::fmod));
    ops.aten("add", |cx, args| with_alpha(cx, args, ["self", "other"], Cx::add));
    ops.aten("sub subtract", |cx, args| with_alpha(cx, args, ["self", "other"], Cx::sub));
    ops.aten("rsub", |cx, args| with_alpha(cx, args, ["other", "self"], Cx::sub));
    ops.aten("div divide", div);
    ops.aten("addcmul", |cx, args| add_combined(cx, args, Cx::mul));
    ops.aten("addcdiv", |cx, args| add_combined(cx, args, Cx::div));
    ops.aten("lerp", lerp);
    ops.aten("pow", |cx, args| pow(cx, args.value("self")?, args.value("exponent")?));
    ops.aten("float_power", |cx, args| {
        let operand = |name| match args.value(name)? {
            Value::Tensor(x) => cx.cast(x, DType::F32).map(Value::from),
            number => Ok(number),
        };
        pow(cx, operand("self")?, operand("exponent")?)
    });
}

/// Combines the first operand with `alpha` times the second.
fn with_alpha(cx: &Cx, args: &Args, names: [&str; 2], combine: Binary) -> Result<Tensor> {
    let (a, b) = (args.value(names[0])?, args.value(names[1])?);
    let alpha = args.or("alpha", Value::from(1))?;
    if alpha.fixed() == Some(1.0) {
        return combine(cx, a, b);
    }
    let dtype = cx.result_type(&[&a, &b])?;
    let [a, b, alpha] = cx.cast_each([a, b, alpha], dtype.widened())?;
    cx.cast(combine(cx, a.into(), cx.mul(b, alpha)?.into())?, dtype)
}

fn whole_division(cx: &Cx, args: &Args, divide: Binary) -> Result<Tensor> {
    let a = args.value("self")?;
    let b = cx.nonzero_divisor(&a, args.value("other")?)?;
    divide(cx, a, b)
}

fn div(cx: &Cx, args: &Args) -> Result<Tensor> {
    match args.opt::<String>("rounding_mode")?.as_deref() {
        None => cx.div(args.value("self")?, args.value("other")?),
        Some("floor") => whole_division(cx, args, Cx::floor_divide),
        Some("trunc") => whole_division(cx, args, Cx::trunc_divide),
        Some(other) => Err(invalid!("no rounding mode {other:?}")),
    }
}

/// `self + combine(value * tensor1, tensor2)`.
fn add_combined(cx: &Cx, args: &Args, combine: Binary) -> Result<Tensor> {
    let operands = [args.value("self")?, args.value("tensor1")?, args.value("tensor2")?];
    let dtype = cx.result_type(&operands.each_ref())?;
    let [x, a, b] = cx.cast_each(operands, dtype.widened())?;
    let scaled = match args.opt::<Value>("value")? {
        Some(value) => cx.mul(a, cx.cast(value, dtype.widened())?)?,
        None => a,
    };
    cx.cast(cx.add(x, combine(cx, scaled.into(), b.into())?)?, dtype)
}

/// Measures from the nearer end, so that both ends are met exactly.
fn lerp(cx: &Cx, args: &Args) -> Result<Tensor> {
    let weight = args.value("weight")?;
    let fixed = weight.fixed();
    cx.in_float32_all([args.value("self")?, args.value("end")?, weight], |[start, end, weight]| {
        let span = cx.sub(end, start)?;
        let from_start = || cx.add(start, cx.mul(span, weight)?);
        let from_end = || cx.add(end, cx.mul(span, cx.sub(weight, 1)?)?);
        match fixed {
            Some(weight) if weight.abs() < 0.5 => from_start(),
            Some(_) => from_end(),
            None => cx.choose(cx.lt(cx.abs(weight)?, 0.5)?, from_start()?, from_end()?),
        }
    })
}

fn pow(cx: &Cx, base: Value, exponent: Value) -> Result<Tensor> {
    let dtype = cx.result_type(&[&base, &exponent])?;
    let x = cx.cast(&base, dtype)?;
    match exponent.fixed() {
        Some(0.0) => cx.full_like(x, 1, dtype),
        Some(1.0) => Ok(x),
        Some(2.0) => cx.square(x),
        Some(3.0) => cx.mul(cx.square(x)?, x),
        _ if !dtype.is_float() => integer_pow(cx, x, exponent),
        Some(0.5) => cx.sqrt(x),
        Some(-0.5) => cx.rsqrt(x),
        Some(-1.0) => cx.reciprocal(x),
        Some(-2.0) => cx.in_float32(x, |x| cx.reciprocal(cx.square(x)?)),
        _ => cx.float_pow(base, exponent),
    }
}

fn integer_pow(cx: &Cx, base: Tensor, exponent: Value) -> Result<Tensor> {
    let (dtype, fixed) = (cx.dtype(base), exponent.fixed());
    ensure!(
        fixed.is_none_or(|exponent| exponent >= 0.0),
        invalid!("integers cannot be raised to a negative power")
    );
    let exponent = cx.cast(exponent, dtype)?;
    let power = |b| cx.emit(node!(PowerNode { a: base, b }));
    if dtype == DType::Bool {
        return cx.or(base, cx.not(exponent)?);
    }
    if dtype.is_unsigned() || fixed.is_some_and(|exponent| exponent <= i8::MAX.into()) {
        return power(exponent);
    }
    // The node must not see a negative exponent. Only 1 and -1 survive one, by its parity.
    let negative = cx.lt(exponent, 0)?;
    let result = power(cx.choose(negative, cx.bit_and(exponent, 1)?, exponent)?)?;
    cx.choose(cx.and(negative, cx.ne(cx.abs(base)?, 1)?)?, 0, result)
}
