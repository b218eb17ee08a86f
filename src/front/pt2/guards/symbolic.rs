//! Restates a guard as arithmetic on sizes, where that gives exactly Python's answer.

use super::syntax::Expr;
use super::syntax::Function::{self, *};
use crate::base::size::Size;
use crate::front::pt2::expression::{Fraction, MAX_DENOMINATOR, Value, apply, multiply};

/// 1 on the calls where Python takes the expression for true, else 0.
pub(super) fn truth(expr: &Expr) -> Option<Size> {
    let size = integer(expr)?;
    Some(if is_truth(&size) { size } else { size.is_eq(0).negated() })
}

pub(super) fn integer(expr: &Expr) -> Option<Size> {
    value(expr)?.integer()
}

fn is_truth(size: &Size) -> bool {
    matches!(size.bounds(), (0.., ..=1))
}

fn value(expr: &Expr) -> Option<Value<'static>> {
    let (function, operands) = match expr {
        Expr::Int(size) => return Some(size.clone().into()),
        Expr::Float(number) => return Some(Value::float(*number)),
        Expr::Apply(function, operands) => (*function, &operands[..]),
    };
    let true_count = || operands.iter().try_fold(Size::ZERO, |sum, each| Some(sum + truth(each)?));
    let result = match (function, operands) {
        (And, _) => true_count()?.is_ge(operands.len()).into(),
        (Or, _) => true_count()?.is_ge(1).into(),
        (Not, [a]) => truth(a)?.negated().into(),
        (Choose, [when, a, b]) => apply("Where", &[truth(when)?.into(), value(a)?, value(b)?])?,
        (Equal | Unequal | Less | AtMost, [a, b]) => compare(function, a, b)?.into(),
        (_, [a]) => apply(unary_name(function)?, &[value(a)?])?,
        (_, [first, rest @ ..]) => rest.iter().try_fold(value(first)?, |a, b| {
            binary(function, a, value(b)?).filter(Value::is_small)
        })?,
        (_, []) => return None,
    };
    Some(result).filter(Value::is_small)
}

/// What sympy calls the function.
fn unary_name(function: Function) -> Option<&'static str> {
    Some(match function {
        Abs => "Abs",
        Floor => "FloorToInt",
        Ceil => "CeilToInt",
        Truncate => "TruncToInt",
        Round => "RoundToInt",
        ToFloat => "ToFloat",
        _ => return None,
    })
}

fn binary(function: Function, a: Value<'static>, b: Value<'static>) -> Option<Value<'static>> {
    let natural = || b.integer()?.fixed().filter(|&number| number >= 0);
    let shifted_one = || natural().filter(|&bits| bits < 31).map(|bits| Size::from(1i64 << bits));
    let (name, b) = match function {
        Add => ("Add", b),
        Multiply => ("Mul", b),
        Min => ("Min", b),
        Max => ("Max", b),
        Power => natural().map(|_| ("Pow", b.clone()))?,
        Divide => ("IntTrueDiv", divisor(b)),
        FloorDivide => ("FloorDiv", divisor(b)),
        Modulo => ("PythonMod", divisor(b)),
        ShiftLeft => ("Mul", shifted_one()?.into()),
        ShiftRight => ("FloorDiv", shifted_one()?.into()),
        BitAnd => {
            let count = natural()?.checked_add(1).filter(|count| count.count_ones() == 1)?;
            ("PythonMod", Size::from(count).into())
        }
        _ => return None,
    };
    apply(name, &[a, b])
}

/// Both sides of `n == 0 or m % n == 0` are computed, so a divisor of zero is replaced by one.
fn divisor(value: Value<'static>) -> Value<'static> {
    match value.integer() {
        Some(size) if !size.known_ne(0) => (&size + size.is_eq(0)).into(),
        _ => value,
    }
}

fn compare(function: Function, a: &Expr, b: &Expr) -> Option<Size> {
    let ((a, a_is_rounded), (b, b_is_rounded)) = (fraction(a)?, fraction(b)?);
    // Any other float is only known to lie between the same two integers as its fraction.
    (a_is_rounded && b_is_rounded || a.below == 1 || b.below == 1).then_some(())?;
    (a.below.known_ge(1) && b.below.known_ge(1)).then_some(())?;
    // Slices compare sizes with the greatest int64, which no product may hold.
    let times = |a: Size, b: &Size| if *b == 1 { Some(a) } else { multiply(&a, b) };
    let (a, b) = (times(a.above, &b.below)?, times(b.above, &a.below)?);
    Some(match function {
        Equal => a.is_eq(b),
        Unequal => a.is_eq(b).negated(),
        Less => a.is_ge(b).negated(),
        _ => a.is_le(b),
    })
}

/// The fraction that a number stands for, and whether the number is the float nearest to it. Such
/// floats compare as their fractions do, since small fractions lie far apart.
fn fraction(expr: &Expr) -> Option<(Fraction, bool)> {
    match (value(expr)?, expr) {
        (Value::Exact(fraction), _) => Some((fraction, true)),
        (Value::Near(fraction), Expr::Apply(Divide, operands)) => {
            let is_exact = |divisor| matches!(value(divisor), Some(Value::Exact(_)));
            Some((fraction, matches!(&operands[..], [_, divisor] if is_exact(divisor))))
        }
        (Value::Near(fraction), _) => Some((fraction, false)),
        (Value::Float(number), _) => (1..=MAX_DENOMINATOR).find_map(|below| {
            let above = (number * below as f64).round();
            let fraction = Fraction { above: (above as i64).into(), below: below.into() };
            (above / below as f64 == number && above.abs() < 1e15).then_some((fraction, true))
        }),
        _ => None,
    }
}
