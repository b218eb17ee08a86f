//! Bessel functions of orders 0 and 1, and their relatives: power series near zero, and Hankel's
//! expansions or quadrature beyond.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_4, PI, TAU};

use super::formula::{INF, NAN, Term, register_unary};
use crate::ops::prelude::*;

const EULER: f64 = 0.577_215_664_901_532_9;
const SERIES_TERMS: i32 = 16;
const HANKEL_TERMS: i32 = 10;
/// Where the rounding of an alternating series outgrows the error of the expansion.
const WAVES_FROM: f64 = 5.5;
/// Ai(0) and Ai'(0).
const AIRY_AT_ZERO: [f64; 2] = [0.355_028_053_887_817_2, -0.258_819_403_792_806_8];

pub(super) fn register(ops: &mut Registry) {
    register_unary(
        ops,
        &[
            ("i0 special_i0 special_modified_bessel_i0", |x| bessel_i(0, x, false)),
            ("special_i1 special_modified_bessel_i1", |x| bessel_i(1, x, false)),
            ("special_i0e", |x| bessel_i(0, x, true)),
            ("special_i1e", |x| bessel_i(1, x, true)),
            ("special_bessel_j0", |x| bessel_j(0, x)),
            ("special_bessel_j1", |x| bessel_j(1, x)),
            ("special_bessel_y0", |x| bessel_y(0, x)),
            ("special_bessel_y1", |x| bessel_y(1, x)),
            ("special_modified_bessel_k0", |x| scaled_k(0, x) * (-x).exp()),
            ("special_modified_bessel_k1", |x| scaled_k(1, x) * (-x).exp()),
            ("special_scaled_modified_bessel_k0", |x| scaled_k(0, x)),
            ("special_scaled_modified_bessel_k1", |x| scaled_k(1, x)),
            ("special_spherical_bessel_j0", |x| {
                (x.sin() / x).unless(x.eq(0), 1).unless(x.abs().eq(INF), 0)
            }),
            ("special_airy_ai", airy),
        ],
    );
}

/// `first`, and then each term times `ratio(k)` for k from 1.
fn terms(first: f64, count: i32, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let next = |term: &mut f64, k| Some(std::mem::replace(term, *term * ratio(f64::from(k))));
    (1..=count).scan(first, next).collect()
}

/// The series of I (`sign` 1) or J (`sign` -1), with a weight on each term.
fn series(order: i32, sign: f64, x: Term, weight: impl Fn(i32) -> f64) -> Term {
    let plain = terms(1.0, SERIES_TERMS, |k| sign / (k * (k + f64::from(order))));
    let weighted: Vec<f64> = plain.iter().zip(0..).map(|(term, k)| term * weight(k)).collect();
    let sum = (x * x * 0.25).polynomial(&weighted);
    if order == 0 { sum } else { sum * x * 0.5 }
}

/// The part of K or Y that has the logarithm.
fn logarithmic_series(order: i32, sign: f64, x: Term) -> Term {
    let digamma = |k: i32| (1..=k).map(|j| 1.0 / f64::from(j)).sum::<f64>() - EULER;
    (x * 0.5).log() * series(order, sign, x, |_| 1.0)
        - series(order, sign, x, |k| (digamma(k) + digamma(k + order)) / 2.0)
}

fn hankel(order: f64, count: i32) -> Vec<f64> {
    terms(1.0, count, |k| (4.0 * order * order - (2.0 * k - 1.0).powi(2)) / (8.0 * k))
}

/// The real and imaginary parts of Hankel's series times `exp(i (x - lag))`.
fn waves(order: f64, x: Term, lag: f64) -> [Term; 2] {
    let (all, square) = (hankel(order, HANKEL_TERMS), -1.0 / (x * x));
    let half =
        |from| square.polynomial(&all.iter().copied().skip(from).step_by(2).collect::<Vec<_>>());
    let (p, q, phase) = (half(0), half(1) / x, x - lag);
    let (cos, sin) = (phase.cos(), phase.sin());
    [p * cos - q * sin, p * sin + q * cos]
}

fn far_j_and_y(order: i32, x: Term) -> [Term; 2] {
    let scale = (FRAC_2_PI / x).sqrt();
    waves(order.into(), x, f64::from(2 * order + 1) * FRAC_PI_4).map(|wave| wave * scale)
}

fn bessel_j(order: i32, x: Term) -> Term {
    let far = far_j_and_y(order, x.abs())[0];
    let far = if order == 0 { far } else { far * x.sign() };
    x.abs().lt(WAVES_FROM).choose(series(order, -1.0, x, |_| 1.0), far)
}

fn bessel_y(order: i32, x: Term) -> Term {
    let near = logarithmic_series(order, -1.0, x);
    let near = if order == 0 { near } else { near - 1.0 / x };
    x.lt(WAVES_FROM).choose(near * FRAC_2_PI, far_j_and_y(order, x)[1]).unless(x.eq(0), -INF)
}

fn bessel_i(order: i32, x: Term, scaled: bool) -> Term {
    let size = x.abs();
    let near = series(order, 1.0, x, |_| 1.0);
    let far = (-1.0 / size).polynomial(&hankel(order.into(), HANKEL_TERMS)) * (size * TAU).rsqrt();
    let far = if order == 0 { far } else { far * x.sign() };
    if scaled {
        return size.lt(8).choose(near * (-size).exp(), far);
    }
    // The runtime's exponential overflows a little earlier than PyTorch's.
    let root = (size * 0.5).exp();
    size.lt(8).choose(near, far * (root * root).unless(size.gt(f64::from(f32::MAX).ln()), INF))
}

/// Past 2, the trapezoid rule on `∫ exp(-u²) (1 + u²/x)^order / √(2x + u²) du`.
fn scaled_k(order: i32, x: Term) -> Term {
    const STEP: f64 = 0.6;
    let near = logarithmic_series(order, 1.0, x);
    let near = if order == 0 { -near } else { near + 1.0 / x };
    let twice = x * 2;
    let far = (1..8).fold(twice.rsqrt() * STEP, |sum, k| {
        let square = (f64::from(k) * STEP).powi(2);
        let sample = (twice + square).rsqrt() * (2.0 * STEP * (-square).exp());
        sum + if order == 0 { sample } else { sample * (square / x + 1) }
    });
    x.lt(2).choose(near * x.exp(), far).unless(x.eq(0), INF)
}

fn airy(x: Term) -> Term {
    let (cube, size) = (x * x * x, x.abs());
    let solution = |first, offset: f64| {
        cube.polynomial(&terms(first, SERIES_TERMS, |k| 1.0 / (3.0 * k * (3.0 * k + offset))))
    };
    let near = solution(AIRY_AT_ZERO[0], -1.0) + x * solution(AIRY_AT_ZERO[1], 1.0);
    let (zeta, scale) = (size * 2 * size.sqrt() / 3, (size.sqrt() * PI).rsqrt());
    let decay = (1.0 / zeta).polynomial(&hankel(1.0 / 3.0, 7)) * (-zeta).exp() * 0.5;
    near.unless(x.gt(3), decay * scale)
        .unless(x.lt(-4), waves(1.0 / 3.0, zeta, -FRAC_PI_4)[1] * scale)
        .unless(size.eq(INF), NAN)
}
