//! The exponent and the neighbours of a float. Without a bit cast, they come from scaling by
//! powers of two, which is exact. A GPU may flush the subnormal ones among them to zero.

use super::formula::{INF, NAN, Term, evaluate};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("frexp", |cx, args| {
        let x = args.tensor("self")?;
        let mantissa = evaluate(cx, [x.into()], |[x]| (split(x)[0] * 0.5).unless(x.eq(0), x))?;
        let exponent = evaluate(cx, [cx.widen(x)?.into()], |[x]| {
            (x.ne(0) & x.abs().lt(INF)).choose(split(x)[2] + 1, 0)
        })?;
        Ok([mantissa, cx.cast(exponent, DType::I32)?])
    });
    ops.aten("nextafter", |cx, args| {
        let (x, goal) = (args.value("self")?, args.value("other")?);
        let dtype = cx.result_type(&[&x, &goal])?;
        let (fraction_bits, top) = match dtype {
            DType::F16 => (10, 15),
            DType::BF16 => (7, 127),
            _ => (23, 127),
        };
        let operands = cx.cast_each([x, goal], dtype)?.map(Value::from);
        evaluate(cx, operands, |[x, goal]| next_after(x, goal, fraction_bits, top))
    });
}

/// `x` scaled to a magnitude in `[1, 2)`, the power of two that was taken out, and its exponent.
fn split(x: Term) -> [Term; 3] {
    let (mut rest, mut power, mut exponent) = (x, x.polynomial(&[1.0]), x.polynomial(&[0.0]));
    for step in [-64, -64, -32, -16, -8, -4, -2, -1, 64, 32, 16, 8, 4, 2, 1] {
        let factor = 2f64.powi(step);
        let moves = if step < 0 { rest.abs().lt(2.0 * factor) } else { rest.abs().ge(factor) };
        rest = rest * moves.choose(1.0 / factor, 1.0);
        power = power * moves.choose(factor, 1.0);
        exponent = exponent + moves.choose(f64::from(step), 0.0);
    }
    [rest, power, exponent]
}

fn next_after<'a>(x: Term<'a>, goal: Term<'a>, fraction_bits: i32, top: i32) -> Term<'a> {
    let epsilon = 2f64.powi(-fraction_bits);
    let (least, greatest) = (2f64.powi(1 - top) * epsilon, (2.0 - epsilon) * 2f64.powi(top));
    let [rest, power, _] = split(x);
    let direction = goal.gt(x).choose(1.0, -1.0);
    // The gap below a power of two is half the gap above it.
    let gap = power * (rest * direction).eq(-1).choose(epsilon / 2.0, epsilon);
    let next = x + direction * gap.unless(gap.lt(least), least);
    next.unless(next.eq(0), x * 0.0)
        .unless(x.abs().eq(INF), x.sign() * greatest)
        .unless(x.eq(goal), goal)
        .unless(goal.ne(goal), NAN)
}
