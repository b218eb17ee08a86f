//! Evaluates a guard as Python would, for one value of the one size that it depends on.

use std::cmp::Ordering;

use super::syntax::Function::{self, *};
use super::syntax::{Expr, MATH};

/// Whether the guard holds; it does not where Python raises. `None` if an integer passes 128 bits.
pub(super) fn holds(guard: &Expr, size: i64) -> Option<bool> {
    match evaluate(guard, size) {
        Ok(number) => Some(number.is_true()),
        Err(Stop::Raises) => Some(false),
        Err(Stop::Unknown) => None,
    }
}

#[derive(Clone, Copy)]
enum Number {
    Int(i128),
    Float(f64),
}
use Number::{Float, Int};

enum Stop {
    Raises,
    Unknown,
}

type Outcome = Result<Number, Stop>;

impl Number {
    fn float(self) -> f64 {
        match self {
            Int(number) => number as f64,
            Float(number) => number,
        }
    }

    fn is_true(self) -> bool {
        self.float() != 0.0
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Int(a), Int(b)) => Some(a.cmp(&b)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }
}

fn evaluate(expr: &Expr, size: i64) -> Outcome {
    let (function, operands) = match expr {
        Expr::Int(value) => return Ok(Int(value.evaluate(|_| size).ok_or(Stop::Raises)?.into())),
        Expr::Float(number) => return Ok(Float(*number)),
        Expr::Apply(function, operands) => (*function, &operands[..]),
    };
    let at = |operand| evaluate(operand, size);
    match (function, operands) {
        (Choose, [when, a, b]) => at(if at(when)?.is_true() { a } else { b }),
        (_, [a]) => unary(function, at(a)?),
        (_, [first, rest @ ..]) => rest.iter().try_fold(at(first)?, |a, b| match function {
            And | Or if a.is_true() == (function == Or) => Ok(a),
            And | Or => at(b),
            _ => binary(function, a, at(b)?),
        }),
        (_, []) => Err(Stop::Unknown),
    }
}

fn unary(function: Function, a: Number) -> Outcome {
    let whole = |number: f64| match number.abs() {
        ..1e38 => Ok(Int(number as i128)),
        _ => Err(if number.is_finite() { Stop::Unknown } else { Stop::Raises }),
    };
    match (function, a) {
        (Not, _) => Ok(Int((!a.is_true()).into())),
        (ToFloat, _) => Ok(Float(a.float())),
        (Math(position), _) => finite(MATH[position].1(a.float())),
        (Abs, Int(a)) => a.checked_abs().map(Int).ok_or(Stop::Unknown),
        (Abs, Float(a)) => Ok(Float(a.abs())),
        (Floor | Ceil | Truncate | Round, Int(_)) => Ok(a),
        (Floor, Float(a)) => whole(a.floor()),
        (Ceil, Float(a)) => whole(a.ceil()),
        (Truncate, Float(a)) => whole(a.trunc()),
        (Round, Float(a)) => whole(a.round_ties_even()),
        _ => Err(Stop::Unknown),
    }
}

fn finite(number: f64) -> Outcome {
    if number.is_finite() { Ok(Float(number)) } else { Err(Stop::Raises) }
}

fn binary(function: Function, a: Number, b: Number) -> Outcome {
    let order = a.compare(b);
    match (function, a, b) {
        (Equal, ..) => Ok(Int(order.is_some_and(Ordering::is_eq).into())),
        (Unequal, ..) => Ok(Int(order.is_none_or(Ordering::is_ne).into())),
        (Less, ..) => Ok(Int(order.is_some_and(Ordering::is_lt).into())),
        (AtMost, ..) => Ok(Int(order.is_some_and(Ordering::is_le).into())),
        (Min, ..) => Ok(if order.is_some_and(Ordering::is_gt) { b } else { a }),
        (Max, ..) => Ok(if order.is_some_and(Ordering::is_lt) { b } else { a }),
        (Divide | FloorDivide | Modulo, ..) if !b.is_true() => Err(Stop::Raises),
        (Divide, ..) | (Power, _, Int(..0)) => on_floats(function, a.float(), b.float()),
        (_, Int(a), Int(b)) => on_integers(function, a, b).map(Int).ok_or(Stop::Unknown),
        _ => on_floats(function, a.float(), b.float()),
    }
}

fn on_integers(function: Function, a: i128, b: i128) -> Option<i128> {
    let power = |base: i128| base.checked_pow(b.try_into().ok()?);
    match function {
        Add => a.checked_add(b),
        Multiply => a.checked_mul(b),
        Modulo => a.checked_rem(b).map(|rest| match rest != 0 && (rest < 0) != (b < 0) {
            true => rest + b,
            false => rest,
        }),
        FloorDivide => a.checked_sub(on_integers(Modulo, a, b)?)?.checked_div(b),
        Power => power(a),
        ShiftLeft => a.checked_mul(power(2)?),
        ShiftRight => (b >= 0).then(|| a >> b.min(127)),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        _ => None,
    }
}

fn on_floats(function: Function, a: f64, b: f64) -> Outcome {
    let rest = || match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    Ok(Float(match function {
        Add => a + b,
        Multiply => a * b,
        Divide => a / b,
        Modulo => rest(),
        FloorDivide => ((a - rest()) / b).round(),
        Power => return finite(a.powf(b)),
        // Printing rounds the exact value, as Python's `round` does.
        Round if (0.0..=30.0).contains(&b) => {
            format!("{a:.digits$}", digits = b as usize).parse().map_err(|_| Stop::Unknown)?
        }
        _ => return Err(Stop::Unknown),
    }))
}
