//! The tail and the inverse of the error function.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::ops::prelude::*;

/// A Chebyshev fit of `log(erfc(z) / t) + z²` in `t = 2 / (2 + z)`, highest power first.
/// The relative error of `erfc` stays near 1e-7 for every `z >= 0`.
const TAIL: [f64; 10] = [
    0.17087277,
    -0.82215223,
    1.48851587,
    -1.13520398,
    0.27886807,
    -0.18628806,
    0.09678418,
    0.37409196,
    1.00002368,
    -1.26551223,
];

/// Giles's fits of `erfinv(x) / x` in `w = -log(1 - x²)`: in `w - 2.5` below 5, else in `√w - 3`.
const INVERSE_CENTRE: [f64; 9] = [
    2.81022636e-8,
    3.43273939e-7,
    -3.5233877e-6,
    -4.39150654e-6,
    0.00021858087,
    -0.00125372503,
    -0.00417768164,
    0.246640727,
    1.50140941,
];
const INVERSE_EDGE: [f64; 9] = [
    -0.000200214257,
    0.000100950558,
    0.00134934322,
    -0.00367342844,
    0.00573950773,
    -0.0076224613,
    0.00943887047,
    1.00167406,
    2.83297682,
];

pub(super) fn register(ops: &mut Registry) {
    ops.aten("erfc special_erfc", |cx, args| cx.in_float32(args.tensor("self")?, |x| erfc(cx, x)));
    ops.aten("erfinv special_erfinv", |cx, args| {
        cx.in_float32(args.tensor("self")?, |x| erfinv(cx, x))
    });
    ops.aten("special_ndtr", |cx, args| {
        cx.in_float32(args.tensor("self")?, |x| {
            cx.mul(cx.add(cx.erf(cx.mul(x, FRAC_1_SQRT_2)?)?, 1)?, 0.5)
        })
    });
}

fn polynomial(cx: &Cx, x: Tensor, coefficients: &[f64]) -> Result<Tensor> {
    let highest = cx.cast(coefficients[0], DType::F32)?;
    coefficients[1..].iter().try_fold(highest, |sum, &next| cx.add(cx.mul(sum, x)?, next))
}

/// `1 - erf(x)` would be zero from 4 on.
fn erfc(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let t = cx.div(2, cx.add(cx.abs(x)?, 2)?)?;
    let tail = cx.mul(t, cx.exp(cx.sub(polynomial(cx, t, &TAIL)?, cx.square(x)?)?)?)?;
    cx.choose(cx.lt(x, 0)?, cx.sub(2, tail)?, tail)
}

fn erfinv(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let w = cx.neg(cx.log(cx.mul(cx.sub(1, x)?, cx.add(1, x)?)?)?)?;
    let centre = polynomial(cx, cx.sub(w, 2.5)?, &INVERSE_CENTRE)?;
    let edge = polynomial(cx, cx.sub(cx.sqrt(w)?, 3)?, &INVERSE_EDGE)?;
    // The second fit falls to -inf at the ends of the domain.
    cx.mul(x, cx.choose(cx.lt(w, 5)?, centre, cx.abs(edge)?)?)
}
