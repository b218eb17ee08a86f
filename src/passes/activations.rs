//! Finds SiLU and GELU where a model spells them out, in any order of factors and terms.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::constants::uniform;
use super::rewrite::{Rewriter, either_order, rewrite_if_any};
use crate::Result;
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};

const ROOT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// How deep a spelling may nest.
const DEPTH: u32 = 6;

/// The coefficients of a polynomial, lowest first.
type Cubic = [f64; 4];

/// Every match is a product with one of the three curves.
pub(super) fn fuse(cx: &Cx) -> Result<()> {
    if !cx.program().may_have(|node| matches!(node, Multiply(_))) {
        return Ok(());
    }
    rewrite_if_any(cx, |node| matches!(node, Sigmoid(_) | Tanh(_) | Erf(_)), &mut rule)
}

fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let Multiply(n) = node else { return Ok(None) };
    let found = either_order(n.a, n.b, |x, gate| match &*cx.node(gate)? {
        Sigmoid(gate) if gate.x == x => Some(node!(SiluNode { x })),
        _ => None,
    });
    let fused = found.or_else(|| gelu(cx, n.a, n.b)).map(|node| cx.emit(node)).transpose()?;
    Ok(fused.filter(|&fused| cx.shape(fused) == cx.shape(out)))
}

/// `0.5 * x * (1 + curve(cubic(x)))`.
fn gelu(cx: &Rewriter, a: Tensor, b: Tensor) -> Option<OpNode> {
    let unhalved = |product| match &*cx.node(product)? {
        Multiply(n) => either_order(n.a, n.b, |x, half| (uniform(cx, half)? == 0.5).then_some(x)),
        _ => None,
    };
    either_order(a, b, |a, b| match &*cx.node(a)? {
        Multiply(n) if uniform(cx, b) == Some(0.5) => {
            either_order(n.a, n.b, |x, gate| gated(cx, x, gate))
        }
        _ => unhalved(a).and_then(|a| either_order(a, b, |x, gate| gated(cx, x, gate))),
    })
}

fn gated(cx: &Rewriter, x: Tensor, gate: Tensor) -> Option<OpNode> {
    let Add(sum) = &*cx.node(gate)? else { return None };
    let curve =
        either_order(sum.a, sum.b, |curve, one| (uniform(cx, one)? == 1.0).then_some(curve))?;
    let (argument, expected, name) = match &*cx.node(curve)? {
        Tanh(n) => (n.x, [0.0, ROOT_2_OVER_PI, 0.0, ROOT_2_OVER_PI * 0.044715], "tanh"),
        Erf(n) => (n.x, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], "none"),
        _ => return None,
    };
    // The model's constants were rounded to its dtype.
    let slack = 2.0 * cx.dtype(x).epsilon();
    let mut pairs = cubic(cx, argument, x, DEPTH)?.into_iter().zip(expected);
    let agrees = pairs.all(|(found, expected)| (found - expected).abs() <= slack * expected);
    agrees.then(|| node!(GeluNode { x, approximate: name.into() }))
}

fn cubic(cx: &Rewriter, value: Tensor, x: Tensor, depth: u32) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = uniform(cx, value) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let of = |operand| cubic(cx, operand, x, depth.checked_sub(1)?);
    match &*cx.node(value)? {
        Add(n) => {
            of(n.a).zip(of(n.b)).map(|(a, b)| std::array::from_fn(|power| a[power] + b[power]))
        }
        Multiply(n) => product(of(n.a)?, of(n.b)?),
        Square(n) => of(n.x).and_then(|root| product(root, root)),
        Divide(n) => product(of(n.a)?, [uniform(cx, n.b)?.recip(), 0.0, 0.0, 0.0]),
        _ => None,
    }
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut all = [0.0; 7];
    (0..16).for_each(|pair| all[pair / 4 + pair % 4] += a[pair / 4] * b[pair % 4]);
    (all[4..] == [0.0; 3]).then(|| [all[0], all[1], all[2], all[3]])
}
