//! The operators that take floats as well as integers, and the conversions between the two.

use super::tables::Table;
use super::{integer, operands};
use crate::ops::args::FromValue;
use crate::ops::driver::FLOAT64_WARNING;
use crate::ops::prelude::*;

/// One operator: on integers if it keeps them so, on fixed floats, and on 0-d float32 tensors.
#[derive(Clone, Copy)]
struct Operator(Option<OnSizes>, fn(f64, f64) -> f64, fn(&Cx, Tensor, Tensor) -> Result<Tensor>);

type OnSizes = fn(&Size, &Size) -> Size;

const ADD: Operator = Operator(Some(|a, b| a + b), |a, b| a + b, |cx, a, b| cx.add(a, b));
const SUBTRACT: Operator = Operator(Some(|a, b| a - b), |a, b| a - b, |cx, a, b| cx.sub(a, b));
const MULTIPLY: Operator = Operator(Some(|a, b| a * b), |a, b| a * b, |cx, a, b| cx.mul(a, b));
const DIVIDE: Operator = Operator(None, |a, b| a / b, |cx, a, b| cx.div(a, b));
const POWER: Operator = Operator(None, f64::powf, |cx, a, b| cx.float_pow(a, b));
const MAX: Operator = Operator(Some(|a, b| a.at_least(b)), f64::max, |cx, a, b| cx.maximum(a, b));
const MIN: Operator = Operator(Some(|a, b| a.at_most(b)), f64::min, |cx, a, b| cx.minimum(a, b));
const FLOOR_DIVIDE: Operator = Operator(
    Some(|a, b| a.floor_div(b)),
    |a, b| ((a - remainder(a, b)) / b).round(),
    |cx, a, b| on_tensors(cx, "aten.floor_divide", a, b),
);
const MODULO: Operator = Operator(Some(|a, b| a.modulo(b)), remainder, |cx, a, b| {
    on_tensors(cx, "aten.remainder.Tensor", a, b)
});

pub(super) fn register(ops: &mut Registry) {
    let arithmetic = [
        ("operator", "add", ADD),
        ("operator", "sub", SUBTRACT),
        ("operator", "mul", MULTIPLY),
        ("operator", "truediv", DIVIDE),
        ("operator", "floordiv", FLOOR_DIVIDE),
        ("operator", "mod", MODULO),
        ("torch", "sym_max", MAX),
        ("torch", "sym_min", MIN),
    ];
    for (module, name, operator) in arithmetic {
        ops.add(module, name, move |cx, args| operator.apply(cx, args, operands(args)?));
    }
    ops.add("operator", "pow", power);
    ops.add("operator", "neg", |cx, args| {
        MULTIPLY.apply(cx, args, [args.value("0")?, (-1).into()])
    });
    ops.add("torch", "sym_float", |cx, args| {
        MULTIPLY.apply(cx, args, [args.value("0")?, 1.0.into()])
    });
    ops.add("torch", "_sym_sqrt", |cx, args| POWER.apply(cx, args, [args.value("0")?, 0.5.into()]));
    register_comparisons(ops);
    ops.add("math", "trunc", truncate);
}

fn register_comparisons(ops: &mut Registry) {
    macro_rules! comparisons {
        ($($name:ident $sign:tt $on_sizes:expr;)*) => {$(
            ops.add("operator", stringify!($name), |cx, args| {
                let exact = |a: f64, b: f64| f64::from(a $sign b);
                let operator = Operator(Some($on_sizes), exact, |cx, a, b| cx.$name(a, b));
                operator.whole(cx, args, operands(args)?).map(Value::Bool)
            });
        )*};
    }
    comparisons! {
        eq == |a, b| a.is_eq(b);
        ne != |a, b| a.is_eq(b).negated();
        ge >= |a, b| a.is_ge(b);
        le <= |a, b| a.is_le(b);
        gt > |a, b| a.is_ge(b + 1);
        lt < |a, b| a.is_le(b - 1);
    }
}

fn truncate(cx: &Cx, args: &Args) -> Result<Size> {
    let on_tensor =
        |cx: &Cx, x: Tensor, _| Tensor::from_value(&cx.call("aten.trunc", [("self", x.into())])?);
    let operator = Operator(Some(|a, _| a.clone()), |a, _| a.trunc(), on_tensor);
    operator.whole(cx, args, [args.value("0")?, 0.into()])
}

impl Operator {
    fn on_integers(self, [a, b]: &[Value; 2]) -> Option<Size> {
        Some(self.0?(integer(a)?, integer(b)?))
    }

    fn on_fixed(self, [a, b]: &[Value; 2]) -> Option<f64> {
        Some(self.1(a.fixed()?, b.fixed()?))
    }

    fn on_device(self, cx: &Cx, [a, b]: &[Value; 2]) -> Result<Tensor> {
        let is_number = |value: &Value| value.as_tensor().is_none();
        ensure!(is_number(a) && is_number(b), unsupported!("it takes numbers, not tensors"));
        self.2(cx, cx.cast(a, DType::F32)?, cx.cast(b, DType::F32)?)
    }

    /// An integer from integers where Python gives one, and otherwise a float.
    fn apply(self, cx: &Cx, args: &Args, operands: [Value; 2]) -> Result<Value> {
        if let Some(size) = self.on_integers(&operands) {
            return Ok(size.into());
        }
        if let Some(number) = self.on_fixed(&operands) {
            return Ok(number.into());
        }
        let x = self.on_device(cx, &operands)?;
        if let Some(table) = Table::of(args, operands.each_ref(), self.1) {
            table.describe(args, x);
        }
        Ok(Value::DynamicFloat(x))
    }

    /// For an operator whose results are whole numbers: in the cheapest way that is exact.
    fn whole(self, cx: &Cx, args: &Args, operands: [Value; 2]) -> Result<Size> {
        let recorded = || args.site?.recorded_size();
        let fixed = || self.on_fixed(&operands).map(|number| Size::from(number as i64));
        if let Some(size) = self.on_integers(&operands).or_else(fixed).or_else(recorded) {
            return Ok(size);
        }
        if let Some(table) = Table::of(args, operands.each_ref(), self.1) {
            return table.look_up(cx);
        }
        cx.warn(FLOAT64_WARNING);
        let (min, max) = args.site.map_or((i64::MIN, i64::MAX), |site| site.recorded_bounds());
        cx.item_of_any_type(self.on_device(cx, &operands)?, min, max)
    }
}

fn power(cx: &Cx, args: &Args) -> Result<Value> {
    let operands = operands(args)?;
    match operands.each_ref().map(integer) {
        [Some(base), Some(exponent)] if exponent.upper_bound() >= 0 => {
            super::integers::power(cx, args, base, exponent).map(Value::Int)
        }
        _ => POWER.apply(cx, args, operands),
    }
}

/// Has the sign of the divisor.
fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

fn on_tensors(cx: &Cx, op: &str, a: Tensor, b: Tensor) -> Result<Tensor> {
    Tensor::from_value(&cx.call(op, [("self", a.into()), ("other", b.into())])?)
}
