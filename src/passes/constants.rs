//! The values that are known at compile time.

use super::matching::Trail;
use crate::interpret::evaluate;
use crate::ir::{Tensor, kinds};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};
use crate::{Array, DType};

/// The largest value that is read or computed at compile time.
const MAX_BYTES: i64 = 1 << 20;
/// How many nodes are run to learn a value that a pattern asks about.
const MAX_NODES: u32 = 32;
/// The magnitudes that are normal numbers in float16.
pub(super) const FLOAT16_RANGE: std::ops::RangeInclusive<f64> = 6.2e-5..=65504.0;

/// The size of a tensor whose shape is fixed.
pub(super) fn byte_len(cx: &Cx, x: Tensor) -> Option<i64> {
    (cx.numel(x) * cx.dtype(x).size()).fixed()
}

/// Whether the value may be read or computed at compile time.
pub(super) fn is_small(cx: &Cx, x: Tensor) -> bool {
    byte_len(cx, x).is_some_and(|len| len <= MAX_BYTES)
}

/// The number that fills a tensor, if it is a view of one constant element.
pub(super) fn uniform(cx: &Cx, x: Tensor) -> Option<f64> {
    let x = Trail::through(cx, x, |node| matches!(node, BroadcastTo(_) | Reshape(_))).source;
    let number = cx.program().number(x)?;
    // Larger integers may have been rounded.
    (cx.dtype(x).is_float() || number.abs() < 2f64.powi(53)).then_some(number)
}

/// A small value that at most `nodes` nodes compute from constants. Any failure is left for the
/// call, or for the writer, to report.
pub(super) fn known(cx: &Cx, x: Tensor, nodes: &mut u32) -> Option<Array> {
    is_small(cx, x).then_some(())?;
    if let Some(data) = cx.weight(x) {
        return data.read().ok();
    }
    *nodes = nodes.checked_sub(1)?;
    let node = cx.node(x).filter(|node| can_fold(node))?;
    let operands: Option<Vec<Array>> =
        node.inputs().into_iter().map(|x| known(cx, x, nodes)).collect();
    evaluate(&node, &operands?).ok()?.pop()
}

pub(super) fn known_values(cx: &Cx, x: Tensor) -> Option<Vec<f64>> {
    known(cx, x, &mut { MAX_NODES })?.to_f64().ok()
}

/// Whether a value is known, and its greatest magnitude is zero or from the least normal number of
/// a half type up to `limit`.
pub(super) fn fits(cx: &Cx, x: Tensor, dtype: DType, limit: f64) -> bool {
    let least = if dtype == DType::F16 { *FLOAT16_RANGE.start() } else { 0.0 };
    known_values(cx, x).is_some_and(|values| {
        let greatest = values.into_iter().map(f64::abs).fold(0.0, f64::max);
        greatest == 0.0 || (least..=limit).contains(&greatest)
    })
}

/// Packed weights stay packed, and layers are too much work for a compile.
fn can_fold(node: &OpNode) -> bool {
    let mut is_dynamic = false;
    node.for_each_vid_input(&mut |_| is_dynamic = true);
    let is_layer = kinds::convolution_weight(node).is_some()
        || matches!(
            node,
            Dequantize(_) | QuantizedMatmul(_) | GatherQmm(_) | GatherMm(_) | Sdpa(_)
        );
    node.is_repeatable() && node.output_count() == 1 && !is_dynamic && !is_layer
}
