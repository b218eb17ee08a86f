//! Reduces arithmetic on a mask, whose elements have one of two values, to one Where.

use super::constants::uniform;
use super::rewrite::Rewriter;
use crate::interpret::evaluate;
use crate::ir::{Tensor, kinds};
use crate::weights::Weight;
use crate::wire::OpNode::{self, *};
use crate::{Array, DType, Result};

/// `condition ? yes : no`.
pub(super) struct TwoValued {
    pub condition: Tensor,
    pub yes: f64,
    pub no: f64,
}

impl TwoValued {
    pub fn of(cx: &Rewriter, x: Tensor) -> Option<Self> {
        match cx.node(x).as_deref() {
            Some(Where(n)) => {
                Some(Self { condition: n.condition, yes: uniform(cx, n.x)?, no: uniform(cx, n.y)? })
            }
            Some(LogicalNot(n)) => Some(Self { condition: n.x, yes: 0.0, no: 1.0 }),
            Some(AsType(n)) if cx.dtype(n.x) == DType::Bool => {
                Some(Self { condition: n.x, yes: 1.0, no: 0.0 })
            }
            _ => (cx.dtype(x) == DType::Bool).then_some(Self { condition: x, yes: 1.0, no: 0.0 }),
        }
    }
}

pub(super) fn rule(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let Some(TwoValued { condition, yes, no }) = outcome(cx, node) else { return Ok(None) };
    let dtype = cx.dtype(out);
    let mask = match dtype {
        _ if yes.to_bits() == no.to_bits() => cx.cast(yes, dtype)?,
        DType::Bool if yes == 1.0 => condition,
        DType::Bool => cx.not(condition)?,
        _ => cx.choose(condition, cx.cast(yes, dtype)?, cx.cast(no, dtype)?)?,
    };
    cx.broadcast_to(mask, &cx.shape(out)).map(Some)
}

/// What the node gives on either side of the one condition that its operands hang on.
fn outcome(cx: &Rewriter, node: &OpNode) -> Option<TwoValued> {
    let operands = node.inputs();
    let derived = |&x: &Tensor| {
        TwoValued::of(cx, x).map(|mask| mask.condition).filter(|&condition| condition != x)
    };
    let condition = operands.iter().filter(|_| kinds::is_pointwise(node)).find_map(derived)?;
    let pair = |x| {
        let values = match uniform(cx, x) {
            Some(number) => [number; 2],
            None if x == condition => [1.0, 0.0],
            None => TwoValued::of(cx, x)
                .filter(|mask| mask.condition == condition)
                .map(|mask| [mask.yes, mask.no])?,
        };
        Weight::from_array(Array::from_slice(&[2], &values).ok()?)
            .cast(cx.dtype(x))
            .ok()?
            .read()
            .ok()
    };
    let pairs: Vec<Array> = operands.into_iter().map(pair).collect::<Option<_>>()?;
    let result = evaluate(node, &pairs).ok()?.pop()?;
    let [yes, no] = *result.to_f64().ok()? else { return None };
    let is_exact = result.dtype().is_float() || yes.abs().max(no.abs()) < 2f64.powi(53);
    is_exact.then_some(TwoValued { condition, yes, no })
}
