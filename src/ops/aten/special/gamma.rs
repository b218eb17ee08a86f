//! The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.
//!
//! A recurrence moves the argument up until an asymptotic series is accurate, and a reflection
//! serves negative arguments.

use std::f64::consts::{PI, TAU};

use super::formula::{INF, NAN, Term, evaluate, register_unary};
use crate::ops::prelude::*;

/// The Bernoulli numbers B2, B4, B6 and B8.
const BERNOULLI: [f64; 4] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0];
const SHIFT: i32 = 6;
const MAX_DIMENSION: i32 = 4096;

pub(super) fn register(ops: &mut Registry) {
    register_unary(
        ops,
        &[("lgamma special_gammaln", lgamma), ("digamma special_digamma special_psi", digamma)],
    );
    ops.aten("polygamma special_polygamma", |cx, args| {
        let order: i32 = args.get("n")?;
        ensure!(order >= 0, invalid!("the order {order} is negative"));
        evaluate(cx, [args.tensor("self")?.into()], |[x]| polygamma(order, x))
    });
    ops.aten("special_zeta", |cx, args| {
        evaluate(cx, [args.value("self")?, args.value("other")?], |[s, q]| zeta(s, q))
    });
    ops.aten("mvlgamma special_multigammaln", mvlgamma);
}

/// `B(2k) / divisor(2k)` for k from 1.
fn bernoulli_over(divisor: fn(f64) -> f64) -> Vec<f64> {
    BERNOULLI.iter().zip(1..).map(|(number, k)| number / divisor(f64::from(2 * k))).collect()
}

pub(super) fn lgamma(x: Term) -> Term {
    let z = x.unless(x.lt(0), 1.0 - x);
    let is_small = z.lt(4);
    let w = z.unless(is_small, z + 4);
    let series = (1.0 / (w * w)).polynomial(&bernoulli_over(|n| n * (n - 1.0))) / w;
    let stirling = (w - 0.5) * (w.log() - 1) + (TAU.ln() - 1.0) / 2.0 + series;
    let direct = stirling - is_small.choose(z * (z + 1) * (z + 2) * (z + 3), 1).log();
    let direct = direct.unless(z.eq(1) | z.eq(2), 0);
    let reflected = PI.ln() - (PI * (x - x.round())).sin().abs().log() - direct;
    direct.unless(x.lt(0), reflected.unless(x.eq(x.floor()), INF))
}

fn digamma(x: Term) -> Term {
    let z = x.unless(x.lt(0), 1.0 - x);
    let w = z + SHIFT;
    let square = 1.0 / (w * w);
    let shifted = w.log() - 0.5 / w - square * square.polynomial(&bernoulli_over(|n| n));
    let direct = (0..SHIFT).rev().fold(shifted, |sum, k| sum - 1.0 / (z + k));
    let angle = PI * (x - x.round());
    let reflected = direct - PI * angle.cos() / angle.sin();
    direct.unless(x.lt(0), reflected.unless(x.eq(x.floor()), NAN))
}

fn trigamma(x: Term) -> Term {
    let z = x.unless(x.lt(0.5), 1.0 - x);
    let w = z + SHIFT;
    let square = 1.0 / (w * w);
    let shifted = (1.0 + 0.5 / w + square * square.polynomial(&BERNOULLI)) / w;
    let direct = (0..SHIFT).rev().map(|k| z + k).fold(shifted, |sum, z| sum + 1.0 / (z * z));
    // PyTorch does not reduce this angle, so its values at the negative poles are finite.
    let sine = (PI * x).sin();
    direct.unless(x.lt(0.5), PI * PI / (sine * sine) - direct)
}

fn polygamma(order: i32, x: Term) -> Term {
    match order {
        0 => digamma(x),
        1 => trigamma(x),
        _ => {
            // Float32 has overflowed long before the last factor.
            let factorial: f64 = (1..=order.min(64)).map(f64::from).product();
            let sign = if order % 2 == 0 { -1.0 } else { 1.0 };
            zeta(x.polynomial(&[f64::from(order) + 1.0]), x) * (sign * factorial)
        }
    }
}

fn zeta<'a>(s: Term<'a>, q: Term<'a>) -> Term<'a> {
    let is_negative = q.le(0);
    let above_zero = positive_zeta(s, q.unless(is_negative, q - q.floor()));
    // The terms below zero are a difference of two sums over their magnitudes.
    let sign = (s * 0.5).floor().eq(s * 0.5).choose(1.0, -1.0);
    let whole =
        above_zero + sign * positive_zeta(s, q.ceil() - q) - sign * positive_zeta(s, 1.0 - q);
    let whole = whole.unless(s.ne(s.floor()), NAN).unless(q.eq(q.floor()), INF);
    above_zero.unless(is_negative, whole).unless(s.lt(1) | q.eq(INF), NAN).unless(s.eq(1), INF)
}

/// The first terms, and the Euler-Maclaurin formula for the rest.
fn positive_zeta<'a>(s: Term<'a>, q: Term<'a>) -> Term<'a> {
    let w = q + SHIFT;
    let square = w * w;
    let mut factor = s / square / 2;
    let mut rest = 1.0 / (s - 1) + 0.5 / w;
    for (number, k) in BERNOULLI.into_iter().zip(1..) {
        rest = rest + factor * number;
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / square / ((2 * k + 1) * (2 * k + 2));
    }
    let (scale, exponent) = (w.float_pow(1.0 - s), -s);
    let rest = (rest * scale).unless(scale.eq(0) & s.lt(INF), 0);
    (0..SHIFT).rev().fold(rest, |sum, k| sum + (q + k).float_pow(exponent))
}

fn mvlgamma(cx: &Cx, args: &Args) -> Result<Tensor> {
    let p: i32 = args.get("p")?;
    ensure!(p >= 1, invalid!("the dimension {p} is not positive"));
    ensure!(p <= MAX_DIMENSION, unsupported!("the dimension may be at most {MAX_DIMENSION}"));
    cx.in_float32(args.tensor("self")?, |x| {
        let axis = cx.rank(x);
        let shifted = cx.sub(cx.unsqueeze(x, axis)?, cx.mul(cx.iota(p, DType::F32)?, 0.5)?)?;
        let terms = evaluate(cx, [shifted.into()], |[x]| lgamma(x))?;
        cx.add(cx.sum(terms, &[axis], false)?, f64::from(p * (p - 1)) * PI.ln() / 4.0)
    })
}
