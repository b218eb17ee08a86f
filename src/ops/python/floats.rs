//! The operators that take floats as well as integers, and the conversions between the two.

use super::tables::{FEW_ENTRIES, Formula, MAX_ENTRIES};
use super::{describe, fit, integer, operands};
use crate::ops::driver::{Fit, needs_float64};
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
struct Operator {
    /// For one that keeps integers so.
    on_sizes: Option<fn(&Size, &Size) -> Size>,
    on_floats: fn(f64, f64) -> f64,
    /// On 0-d float32 tensors.
    on_tensors: fn(&Cx, Tensor, Tensor) -> Result<Tensor>,
    /// How near that comes to Python. It also gets the second operand, if that is fixed.
    fit: fn(Fit, Fit, Option<f64>) -> Option<Fit>,
}

const ADD: Operator = Operator {
    on_sizes: Some(|a, b| a + b),
    on_floats: |a, b| a + b,
    on_tensors: |cx, a, b| cx.add(a, b),
    fit: |a, b, _| a.plus(b),
};
const SUBTRACT: Operator = Operator {
    on_sizes: Some(|a, b| a - b),
    on_floats: |a, b| a - b,
    on_tensors: |cx, a, b| cx.sub(a, b),
    fit: |a, b, _| a.plus(b.negated()),
};
const MULTIPLY: Operator = Operator {
    on_sizes: Some(|a, b| a * b),
    on_floats: |a, b| a * b,
    on_tensors: |cx, a, b| cx.mul(a, b),
    fit: |a, b, factor| match factor {
        Some(1.0) => Some(a),
        Some(-1.0) => Some(a.negated()),
        _ => a.times(b),
    },
};
const DIVIDE: Operator = Operator {
    on_sizes: None,
    on_floats: |a, b| a / b,
    on_tensors: |cx, a, b| cx.div(a, b),
    fit: |a, b, _| a.over(b),
};
const POWER: Operator = Operator {
    on_sizes: None,
    on_floats: f64::powf,
    on_tensors: |cx, a, b| cx.float_pow(a, b),
    fit: |a, b, exponent| exponent.and_then(|by| a.power(by)).or(Fit::function([a, b])),
};
const MAX: Operator = Operator {
    on_sizes: Some(|a, b| a.at_least(b)),
    on_floats: f64::max,
    on_tensors: |cx, a, b| cx.maximum(a, b),
    fit: |a, b, _| Some(Fit::of_any([a, b])),
};
const MIN: Operator = Operator {
    on_sizes: Some(|a, b| a.at_most(b)),
    on_floats: f64::min,
    on_tensors: |cx, a, b| cx.minimum(a, b),
    ..MAX
};
const FLOOR_DIVIDE: Operator = Operator {
    on_sizes: Some(|a, b| a.floor_div(b)),
    on_floats: floor_divide,
    on_tensors: |cx, a, b| {
        cx.call_tensor("aten.floor_divide", [("self", a.into()), ("other", b.into())])
    },
    fit: |a, b, _| Fit::function([a, b]),
};
const MODULO: Operator = Operator {
    on_sizes: Some(|a, b| a.modulo(b)),
    on_floats: remainder,
    on_tensors: |cx, a, b| {
        cx.call_tensor("aten.remainder.Tensor", [("self", a.into()), ("other", b.into())])
    },
    ..FLOOR_DIVIDE
};

pub(super) fn register(ops: &mut Registry) {
    let arithmetic = [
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
    ops.add("operator", "add", |cx, args| shift(cx, args, ADD));
    ops.add("operator", "sub", |cx, args| shift(cx, args, SUBTRACT));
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
                let operator = Operator::step($on_sizes, exact, |cx, a, b| cx.$name(a, b));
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
    let on_tensor = |cx: &Cx, x: Tensor, _| cx.call_tensor("aten.trunc", [("self", x.into())]);
    let operator = Operator::step(|a, _| a.clone(), |a, _| a.trunc(), on_tensor);
    operator.whole(cx, args, [args.value("0")?, 0.into()])
}

impl Operator {
    /// One whose result jumps, so that only exact operands will do.
    fn step(
        on_sizes: fn(&Size, &Size) -> Size,
        on_floats: fn(f64, f64) -> f64,
        on_tensors: fn(&Cx, Tensor, Tensor) -> Result<Tensor>,
    ) -> Self {
        Self { on_sizes: Some(on_sizes), on_floats, on_tensors, ..FLOOR_DIVIDE }
    }

    fn on_integers(self, [a, b]: &[Value; 2]) -> Option<Size> {
        Some(self.on_sizes?(integer(a)?, integer(b)?))
    }

    fn on_fixed(self, [a, b]: &[Value; 2]) -> Option<f64> {
        Some((self.on_floats)(a.fixed()?, b.fixed()?))
    }

    fn on_device(self, cx: &Cx, [a, b]: &[Value; 2]) -> Result<Tensor> {
        let is_number = |value: &Value| value.as_tensor().is_none();
        ensure!(is_number(a) && is_number(b), unsupported!("it takes numbers, not tensors"));
        (self.on_tensors)(cx, cx.cast(a, DType::F32)?, cx.cast(b, DType::F32)?)
    }

    fn fit_on_device(self, args: &Args, [a, b]: &[Value; 2]) -> Option<Fit> {
        (self.fit)(fit(args, a), fit(args, b), b.fixed())
    }

    /// An integer from integers where Python gives one, and otherwise a float.
    fn apply(self, cx: &Cx, args: &Args, operands: [Value; 2]) -> Result<Value> {
        if let Some(size) = self.on_integers(&operands) {
            return Ok(size.into());
        }
        if let Some(number) = self.on_fixed(&operands) {
            return Ok(number.into());
        }
        let formula = Formula::of(args, operands.each_ref(), self.on_floats);
        let proved = self.fit_on_device(args, &operands);
        // Rounded twice, `size * 0.7` could fall on the other side of an element of a tensor.
        let most = match proved {
            Some(_) if operands.iter().all(|operand| fit(args, operand).is_exact) => 0,
            Some(_) => FEW_ENTRIES,
            None => MAX_ENTRIES,
        };
        let (x, fit) = match formula.as_ref().and_then(|formula| formula.table(most)) {
            Some(table) => table.float(cx)?,
            None => (self.on_device(cx, &operands)?, proved.map_or_else(|| narrow(args), Ok)?),
        };
        Ok(describe(args, x, fit, formula))
    }

    /// For an operator whose results are whole numbers: in the cheapest way that is exact.
    fn whole(self, cx: &Cx, args: &Args, operands: [Value; 2]) -> Result<Size> {
        let recorded = || args.site?.recorded_size();
        let fixed = || self.on_fixed(&operands).map(|number| Size::from(number as i64));
        if let Some(size) = self.on_integers(&operands).or_else(fixed).or_else(recorded) {
            return Ok(size);
        }
        let formula = Formula::of(args, operands.each_ref(), self.on_floats);
        let is_exact = self.fit_on_device(args, &operands).is_some();
        let most = if is_exact { FEW_ENTRIES } else { MAX_ENTRIES };
        if let Some(table) = formula.and_then(|formula| formula.table(most)) {
            return table.integer(cx);
        }
        let mut result = self.on_device(cx, &operands)?;
        if let Some((tie, answer)) = self.tie(cx, args, &operands)? {
            result = cx.choose(tie, answer, result)?;
        } else if !is_exact {
            narrow(args)?;
        }
        let (min, max) = args.site.map_or((i64::MIN, i64::MAX), |site| site.recorded_bounds());
        cx.item_of_any_type(result, min, max)
    }

    /// An exact value compares with a number as with the nearest float32, unless it is that one.
    /// Gives whether it is, and the answer then.
    fn tie(self, cx: &Cx, args: &Args, operands: &[Value; 2]) -> Result<Option<(Tensor, bool)>> {
        let Some((side, number)) = rounded_number(args, operands) else { return Ok(None) };
        let mut pair = [f64::from(number as f32); 2];
        let tie = cx.eq(cx.cast(&operands[1 - side], DType::F32)?, pair[0])?;
        pair[side] = number;
        Ok(Some((tie, (self.on_floats)(pair[0], pair[1]) != 0.0)))
    }
}

fn narrow(args: &Args) -> Result<Fit> {
    args.site.ok_or_else(needs_float64)?.narrow().map(|()| Fit::ROUNDED)
}

/// A sum or difference. A fixed term that float32 lacks goes in as two parts, since the other term
/// could cancel the first.
fn shift(cx: &Cx, args: &Args, operator: Operator) -> Result<Value> {
    let mut operands = operands(args)?;
    let rounded = rounded_number(args, &operands).filter(|&(side, number)| {
        matches!(operands[1 - side], Value::DynamicFloat(_))
            && (number as f32).is_normal()
            && operator.fit_on_device(args, &operands).is_none()
    });
    let Some((side, number)) = rounded else { return operator.apply(cx, args, operands) };
    let formula = Formula::of(args, operands.each_ref(), operator.on_floats);
    let nearest = f64::from(number as f32);
    let mut rest = [0.0; 2];
    (operands[side], rest[side]) = (nearest.into(), number - nearest);
    let sum = cx.add(operator.on_device(cx, &operands)?, (operator.on_floats)(rest[0], rest[1]))?;
    Ok(describe(args, sum, Fit::ROUNDED, formula))
}

/// The side and the value of a fixed operand that float32 lacks, if it holds the other exactly.
fn rounded_number(args: &Args, operands: &[Value; 2]) -> Option<(usize, f64)> {
    let is_exact = |side: usize| fit(args, &operands[side]).is_exact;
    let side = (0..2).find(|&side| !is_exact(side) && is_exact(1 - side))?;
    Some((side, operands[side].fixed()?))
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

pub(in crate::ops) fn floor_divide(a: f64, b: f64) -> f64 {
    ((a - remainder(a, b)) / b).round()
}

/// Has the sign of the divisor.
pub(in crate::ops) fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}
