//! The values that are known at compile time.

use super::rewrite::Rewriter;
use crate::Array;
use crate::interpret::evaluate;
use crate::ir::Tensor;
use crate::wire::OpNode::{self, *};

/// The largest value that is read or computed at compile time.
const MAX_BYTES: i64 = 1 << 20;

/// The size of a tensor whose shape is fixed.
pub(super) fn byte_len(cx: &Rewriter, x: Tensor) -> Option<i64> {
    (cx.numel(x) * cx.dtype(x).size()).fixed()
}

/// The number that fills a tensor, if it is a view of one constant element.
pub(super) fn uniform(cx: &Rewriter, mut x: Tensor) -> Option<f64> {
    while let Some(node) = cx.node(x) {
        x = match &*node {
            BroadcastTo(n) => n.x,
            Reshape(n) => n.x,
            _ => return None,
        };
    }
    let number = cx.program().number(x)?;
    // Larger integers may have been rounded.
    (cx.dtype(x).is_float() || number.abs() < 2f64.powi(53)).then_some(number)
}

/// A small value that at most `nodes` nodes compute from constants. Any failure is left for the
/// call, or for the writer, to report.
pub(super) fn known(cx: &Rewriter, x: Tensor, nodes: &mut u32) -> Option<Array> {
    byte_len(cx, x).filter(|&len| len <= MAX_BYTES)?;
    if let Some(data) = cx.weight(x) {
        return data.read().ok();
    }
    *nodes = nodes.checked_sub(1)?;
    let node = cx.node(x).filter(|node| can_fold(node))?;
    let operands: Option<Vec<Array>> =
        node.inputs().into_iter().map(|x| known(cx, x, nodes)).collect();
    evaluate(&node, &operands?).ok()?.pop()
}

/// Packed weights stay packed, and layers are too much work for a compile.
fn can_fold(node: &OpNode) -> bool {
    let mut is_dynamic = false;
    node.for_each_vid_input(&mut |_| is_dynamic = true);
    let is_layer = matches!(
        node,
        Dequantize(_)
            | QuantizedMatmul(_)
            | GatherQmm(_)
            | GatherMm(_)
            | Sdpa(_)
            | Conv1D(_)
            | Conv2D(_)
            | Conv3D(_)
            | ConvTranspose1D(_)
            | ConvTranspose2D(_)
            | ConvTranspose3D(_)
    );
    node.is_repeatable() && node.output_count() == 1 && !is_dynamic && !is_layer
}
