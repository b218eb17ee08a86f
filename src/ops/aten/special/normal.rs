//! The far tails of the normal distribution.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, PI, SQRT_2};

use super::formula::{INF, Term, register_unary};
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    register_unary(
        ops,
        &[("special_erfcx", erfcx), ("special_log_ndtr", log_ndtr), ("special_ndtri", ndtri)],
    );
}

/// Laplace's continued fraction takes over before either factor leaves float32's range.
fn erfcx(x: Term) -> Term {
    let fraction = (1..=8).rev().fold(x, |rest, k| x + f64::from(k) / 2.0 / rest);
    x.lt(3).choose((x * x).exp() * x.through("aten.erfc"), 1.0 / PI.sqrt() / fraction)
}

fn log_ndtr(x: Term) -> Term {
    let t = x * FRAC_1_SQRT_2;
    x.lt(-1).choose((erfcx(-t) * 0.5).log() - t * t, (t.through("aten.erfc") * -0.5).log1p())
}

/// `2p - 1` loses a small `p`, so the tails come from Newton's method on `log_ndtr`.
fn ndtri(p: Term) -> Term {
    let tail = p.unless(p.gt(0.5), 1.0 - p);
    let log = tail.log();
    let guess = (log * -2 - (log * (-4.0 * PI)).log()).sqrt();
    let distance = (0..2).fold(guess, |x, _| {
        let scaled = erfcx(x * FRAC_1_SQRT_2);
        x + ((scaled * 0.5).log() - x * x * 0.5 - log) * scaled * FRAC_PI_2.sqrt()
    });
    let centred = p * 2 - 1;
    let outer = distance.unless(tail.eq(0), INF) * centred.sign();
    tail.lt(0.01).choose(outer, centred.through("aten.erfinv") * SQRT_2)
}
