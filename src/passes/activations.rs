//! Finds SiLU and GELU where a model spells them out, in any order of factors and terms.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Options;
use super::matching::{add, any, either_order, erf, exactly, mul, number, same, sigmoid, tanh};
use super::rewrite::{Rewriter, rewrite};
use crate::Result;
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};

const ROOT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// How deep a spelling may nest.
const DEPTH: u32 = 6;
/// With coefficients in this range no step cancels another, overflows early or underflows, so the
/// polynomial says all that the steps do.
const PLAIN: std::ops::RangeInclusive<f64> = 1.0 / 64.0..=32.0;

/// The coefficients of a polynomial, lowest first.
type Cubic = [f64; 4];

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, _, out| {
        let Some(factors) = cx.find(out, mul(any, any)) else { return Ok(None) };
        let found = silu(cx, factors).or_else(|| gelu(cx, factors));
        let fused = found.map(|node| cx.emit(node)).transpose()?;
        Ok(fused.filter(|&fused| cx.shape(fused) == cx.shape(out)))
    })
}

fn silu(cx: &Rewriter, factors: (Tensor, Tensor)) -> Option<OpNode> {
    either_order(factors, |x, gate| cx.find(gate, sigmoid(same(x))).map(|()| node!(SiluNode { x })))
}

/// `0.5 * x * (1 + curve(cubic(x)))`.
fn gelu(cx: &Rewriter, factors: (Tensor, Tensor)) -> Option<OpNode> {
    either_order(factors, |a, b| {
        let others = match cx.find(b, exactly(0.5)) {
            Some(()) => cx.find(a, mul(any, any))?,
            None => (cx.find(a, mul(any, exactly(0.5)))?.0, b),
        };
        either_order(others, |x, gate| gated(cx, x, gate))
    })
}

fn gated(cx: &Rewriter, x: Tensor, gate: Tensor) -> Option<OpNode> {
    let (curve, ()) = cx.find(gate, add(any, exactly(1.0)))?;
    let (argument, expected, name) = match cx.find(curve, tanh(any)) {
        Some(argument) => (argument, [0.0, ROOT_2_OVER_PI, 0.0, ROOT_2_OVER_PI * 0.044715], "tanh"),
        None => (cx.find(curve, erf(any))?, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], "none"),
    };
    // The model's constants were rounded to its dtype.
    let slack = 2.0 * cx.dtype(x).epsilon();
    let mut pairs = cubic(cx, argument, x, DEPTH)?.into_iter().zip(expected);
    let agrees = pairs.all(|(found, expected)| (found - expected).abs() <= slack * expected);
    agrees.then(|| node!(GeluNode { x, approximate: name.into() }))
}

fn cubic(cx: &Rewriter, value: Tensor, x: Tensor, depth: u32) -> Option<Cubic> {
    let of = |operand| cubic(cx, operand, x, depth.checked_sub(1)?);
    let coefficients = match number(cx, value) {
        _ if value == x => [0.0, 1.0, 0.0, 0.0],
        Some(number) => [number, 0.0, 0.0, 0.0],
        None => match &*cx.node(value)? {
            Add(n) => of(n.a).zip(of(n.b)).map(|(a, b)| std::array::from_fn(|i| a[i] + b[i]))?,
            Multiply(n) => product(of(n.a)?, of(n.b)?)?,
            Square(n) => of(n.x).and_then(|root| product(root, root))?,
            Divide(n) => product(of(n.a)?, [number(cx, n.b)?.recip(), 0.0, 0.0, 0.0])?,
            _ => return None,
        },
    };
    coefficients.iter().all(|each| *each == 0.0 || PLAIN.contains(each)).then_some(coefficients)
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut all = [0.0; 7];
    (0..16).for_each(|pair| all[pair / 4 + pair % 4] += a[pair / 4] * b[pair % 4]);
    (all[4..] == [0.0; 3]).then(|| [all[0], all[1], all[2], all[3]])
}
