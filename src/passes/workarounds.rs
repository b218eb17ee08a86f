//! Steers the finished program round MLX's bugs, whichever handler or pass built its nodes.
//!
//! It comes after the last clean-up, which would undo it.

use super::Options;
use super::rewrite::{Rewriter, rewrite};
use crate::Result;
use crate::base::size::{Size, product};
use crate::base::target::MlxBug;
use crate::ir::{Output, Tensor, node};
use crate::ops::Cx;
use crate::wire::{OpNode, RopeNode, VidOrTid};

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, node, out| match node {
        OpNode::Rope(rope) if cx.target().has(MlxBug::BatchedRope) => fold_batch(cx, rope),
        OpNode::Cumsum(_) | OpNode::Cummax(_) => renew_strides(cx, node, out),
        _ if cx.target().has(MlxBug::NarrowProduct) => pad_outputs(cx, node, out),
        _ => Ok(None),
    })?;
    keep_outputs_returnable(cx)
}

/// Makes the batch part of the heads. An offset for each of the batch takes another kernel.
fn fold_batch(cx: &Rewriter, rope: &RopeNode) -> Result<Option<Tensor>> {
    let shape = cx.shape(rope.x);
    let [outer @ .., length, width] = &*shape else { return Ok(None) };
    let has_offsets = matches!(rope.offset, VidOrTid::Tid(offset) if cx.numel(offset) != 1);
    if shape[0] == 1 || length.fixed().is_some_and(|length| length > 1) || has_offsets {
        return Ok(None);
    }
    let x = cx.reshape(rope.x, &[Size::ONE, product(outer), length.clone(), width.clone()])?;
    let rotated = cx.emit(RopeNode { x, ..rope.clone() }.into())?;
    cx.reshape(rotated, &shape).map(Some)
}

/// Gives a product with small floats more rows of weights, and drops their outputs.
fn pad_outputs(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let (codes, scales) = match node {
        OpNode::QuantizedMatmul(n) if n.transpose && n.biases.is_none() => (n.w, n.scales),
        OpNode::GatherQmm(n) if n.transpose && n.biases.is_none() => (n.w, n.scales),
        _ => return Ok(None),
    };
    let axis = cx.rank(codes) - 2;
    let outputs = cx.size(codes, axis);
    if outputs.known_ge(MlxBug::LEAST_OUTPUTS) {
        return Ok(None);
    }
    let padded = |x| {
        let rows = cx.resized(x, axis, MlxBug::LEAST_OUTPUTS);
        cx.concat(&[x, cx.full(&rows, 0, cx.dtype(x))?], axis)
    };
    let changes = [(codes, padded(codes)?), (scales, padded(scales)?)];
    let wider =
        node.with_inputs(|x| changes.iter().find(|(old, _)| *old == x).map_or(x, |&(_, new)| new));
    cx.slice(cx.emit(wider)?, cx.rank(out) - 1, 0, outputs).map(Some)
}

/// An axis of size 1 counts as dense whatever its stride, so Contiguous leaves it, and the CPU's
/// scan then divides by that stride. A reshape renews the strides at no launch, so all targets
/// get one.
fn renew_strides(cx: &Rewriter, node: &OpNode, out: Tensor) -> Result<Option<Tensor>> {
    let (x, axis) = match node {
        OpNode::Cumsum(n) => (n.x, n.axis),
        OpNode::Cummax(n) => (n.x, n.axis),
        _ => return Ok(None),
    };
    let is_renewed =
        matches!(cx.node(x).as_deref(), Some(OpNode::Reshape(n)) if cx.rank(n.x) != cx.rank(x));
    if is_renewed || cx.size(x, axis as usize).known_ge(2) {
        return Ok(None);
    }
    let mut shape = cx.shape(x);
    shape.push(Size::ONE);
    let column = cx.emit(node!(ReshapeNode { x, shape: cx.operands(&shape)? }))?;
    cx.reshape(cx.emit(node.with_inputs(|_| column))?, &cx.shape(out)).map(Some)
}

fn keep_outputs_returnable(cx: &Cx) -> Result<()> {
    let outputs = cx.program().outputs.clone();
    for (position, output) in outputs.into_iter().enumerate() {
        let Output::Tensor(x) = output else { continue };
        // A kernel writes into planned memory itself.
        if !cx.program().kernels().any(|kernel| kernel.results.contains(&x)) {
            let returnable = cx.with_memory(x)?;
            cx.program_mut().outputs[position] = Output::Tensor(returnable);
        }
    }
    Ok(())
}
