//! The tail and the inverse of the error function.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use crate::ops::prelude::*;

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

/// `function(x)` for `x` from `low` to `high`, by the polynomial that meets it at Chebyshev nodes.
fn fitted(cx: &Cx, x: Tensor, (low, high): (f64, f64), function: fn(f64) -> f64) -> Result<Tensor> {
    const NODES: usize = 11;
    let (middle, radius) = ((low + high) / 2.0, (high - low) / 2.0);
    let nodes: [f64; NODES] =
        std::array::from_fn(|k| radius * (PI * (k as f64 + 0.5) / NODES as f64).cos());
    let mut terms = nodes.map(|node| function(middle + node));
    // Newton's divided differences, then from his form to powers, lowest first.
    for order in 1..NODES {
        for k in (order..NODES).rev() {
            terms[k] = (terms[k] - terms[k - 1]) / (nodes[k] - nodes[k - order]);
        }
    }
    for first in (0..NODES - 1).rev() {
        for k in first..NODES - 1 {
            terms[k] -= nodes[first] * terms[k + 1];
        }
    }
    let (offset, highest) = (cx.sub(x, middle)?, cx.cast(terms[NODES - 1], DType::F32)?);
    terms.iter().rev().skip(1).try_fold(highest, |sum, &next| cx.add(cx.mul(sum, offset)?, next))
}

/// `1 - erf(x)` would be zero from 4 on.
fn erfc(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let t = cx.div(2, cx.add(cx.abs(x)?, 2)?)?;
    let exponent = cx.sub(fitted(cx, t, (0.0, 1.0), tail_exponent)?, cx.square(x)?)?;
    let tail = cx.mul(t, cx.exp(exponent)?)?;
    cx.choose(cx.lt(x, 0)?, cx.sub(2, tail)?, tail)
}

/// `log(erfc(z) / t) + z²` for `t = 2 / (2 + z)`, which is smooth for every `z >= 0`.
fn tail_exponent(t: f64) -> f64 {
    let z = 2.0 / t - 2.0;
    let scaled = match z < 25.0 {
        true => libm::erfc(z) * (z * z).exp(),
        false => (1.0 - 0.5 / (z * z) + 0.75 / z.powi(4)) / (z * PI.sqrt()),
    };
    (scaled / t).ln()
}

fn erfinv(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let w = cx.neg(cx.log(cx.mul(cx.sub(1, x)?, cx.add(1, x)?)?)?)?;
    let centre = fitted(cx, w, (0.0, 5.0), inverse_ratio)?;
    // No float32 below 1 takes `w` past 16.
    let edge = fitted(cx, cx.sqrt(w)?, (2.2, 4.0), |root| inverse_ratio(root * root))?;
    // The second fit is infinite, of either sign, at the ends of the domain.
    cx.mul(x, cx.choose(cx.lt(w, 5)?, centre, cx.abs(edge)?)?)
}

/// `erfinv(x) / x` for `w = -log(1 - x²)`, by Newton's method.
fn inverse_ratio(w: f64) -> f64 {
    let x = (-(-w).exp_m1()).sqrt();
    let closer = |y: f64, _| y + (x - libm::erf(y)) * (y * y).exp() * PI.sqrt() / 2.0;
    (0..40).fold(0.0, closer) / x
}
