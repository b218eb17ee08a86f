//! The regularised incomplete gamma functions P and Q, which add up to 1.

use std::f64::consts::TAU;

use super::formula::{INF, NAN, Term, evaluate};
use super::gamma::lgamma;
use crate::ops::prelude::*;

/// Up to this shape, the series and the continued fraction converge in these many steps.
const LARGE_SHAPE: f64 = 20.0;
const SERIES_TERMS: i32 = 32;
const FRACTION_DEPTH: i32 = 20;

pub(super) fn register(ops: &mut Registry) {
    for (names, upper) in [("igamma special_gammainc", false), ("igammac special_gammaincc", true)]
    {
        ops.aten(names, move |cx, args| {
            evaluate(cx, [args.value("self")?, args.value("other")?], |[a, x]| {
                incomplete(a, x, upper)
            })
        });
    }
}

fn incomplete<'a>(a: Term<'a>, x: Term<'a>, upper: bool) -> Term<'a> {
    let (at_zero, at_infinity) = if upper { (1, 0) } else { (0, 1) };
    a.gt(LARGE_SHAPE)
        .choose(for_large_shape(a, x, upper), for_small_shape(a, x, upper))
        .unless(a.eq(0) | x.eq(INF), at_infinity)
        .unless(x.eq(0) | a.eq(INF), at_zero)
        .unless(a.lt(0) | x.lt(0) | (a.eq(0) & x.ne(x.abs())), NAN)
        .unless(a.eq(x) & (a.eq(0) | a.eq(INF)), NAN)
}

fn for_small_shape<'a>(a: Term<'a>, x: Term<'a>, upper: bool) -> Term<'a> {
    let scale = (a * x.log() - x - lgamma(a + 1)).exp();
    let series =
        (1..SERIES_TERMS).rev().fold(x / (a + SERIES_TERMS) + 1, |sum, k| sum * x / (a + k) + 1);
    let gap = x - a;
    let fraction = (1..=FRACTION_DEPTH)
        .rev()
        .fold(gap + (2 * FRACTION_DEPTH + 1), |rest, k| gap + (2 * k - 1) + (a - k) * k / rest);
    let (p, q) = (scale * series, scale * a / fraction);
    if upper { gap.lt(1).choose(1.0 - p, q) } else { gap.lt(1).choose(p, 1.0 - q) }
}

/// Two terms of Temme's uniform expansion. Near `x = a` its parts cancel, and Taylor series serve.
fn for_large_shape<'a>(a: Term<'a>, x: Term<'a>, upper: bool) -> Term<'a> {
    let mu = (x - a) / a;
    let is_near = mu.abs().lt(0.25);
    let taylor: Vec<f64> = (2..14).map(|k| 2.0 / f64::from(k)).collect();
    let eta = is_near
        .choose(mu * (-mu).polynomial(&taylor).sqrt(), mu.sign() * ((mu - mu.log1p()) * 2).sqrt());
    let near = eta.polynomial(&[-1.0 / 3.0, 1.0 / 12.0, -2.0 / 135.0, 1.0 / 864.0])
        + eta.polynomial(&[-1.0 / 540.0, -1.0 / 288.0]) / a;
    let second = 1.0 / (eta * eta * eta) - (1.0 / mu).polynomial(&[0.0, 1.0 / 12.0, 1.0, 1.0]);
    let far = 1.0 / mu - 1.0 / eta + second / a;
    let z = eta * (a * 0.5).sqrt();
    let correction = (-z * z).exp() * (a * TAU).rsqrt() * is_near.choose(near, far);
    let sign = if upper { 1.0 } else { -1.0 };
    (z * sign).through("aten.erfc") * 0.5 + correction * sign
}
