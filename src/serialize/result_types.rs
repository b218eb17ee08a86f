//! The types of the results of a node from any exporter.
//!
//! The IR infers only what this crate emits. Here are the liberties that the runtime also allows:
//! negative axes, sizes of -1, bounds past the end, and mixed dtypes.

use smallvec::{SmallVec, smallvec};

use crate::DType;
use crate::base::size::{Shape, Size, product};
use crate::ir::kinds::{Elementwise, elementwise, reduction};
use crate::ir::{Program, Tensor, Type, broadcast_shapes};
use crate::wire::{IntOrVid, OpNode, SliceNode, SplitNode};

pub(crate) fn axis_of(axis: i32, rank: usize) -> Option<usize> {
    let axis = i64::from(axis) + if axis < 0 { rank as i64 } else { 0 };
    usize::try_from(axis).ok().filter(|&axis| axis < rank)
}

/// The node's operands name values and sizes of `program`.
pub(crate) fn result_types(program: &Program, mut node: OpNode) -> Option<SmallVec<[Type; 1]>> {
    use OpNode::*;
    let operands = node.inputs();
    let Some(&first) = operands.first() else { return program.infer(&node).ok() };
    let Type { mut dtype, mut shape } = program.ty(first).clone();
    let rank = shape.len();
    let promoted = |operands: &[Tensor]| {
        operands.iter().map(|&x| program.ty(x).dtype).reduce(|a, b| a.promote(b))
    };
    let sizes = |sizes: &[IntOrVid]| sizes.iter().map(|size| program.resolve(size)).collect();
    let from_zero = |axis: &mut i32, rank| axis_of(*axis, rank).map(|found| *axis = found as i32);
    let kind = elementwise(&node);
    if kind.is_some() || matches!(node, Where(_)) {
        for &x in &operands {
            shape = broadcast_shapes(&shape, &program.ty(x).shape).ok()?;
        }
        let is_truth = matches!(kind, Some(Elementwise::Comparison | Elementwise::Logical));
        let dtype = if is_truth { DType::Bool } else { promoted(&operands)? };
        return Some(smallvec![Type { dtype, shape }]);
    }
    let gives_positions = matches!(node, Argmax(_) | Argmin(_));
    if let Some((axes, keeps)) = reduction(&mut node) {
        let dtype = if gives_positions { DType::U32 } else { dtype };
        return Some(smallvec![Type { dtype, shape: reduced(&shape, axes, keeps)? }]);
    }
    match &mut node {
        Softmax(_) | Cumsum(_) | Cummax(_) | Sort(_) | Partition(_) | RMSNorm(_) | LayerNorm(_)
        | Rope(_) | SliceUpdate(_) | IndexCopy(_) | ScatterAdd(_) | FullLike(_) => {}
        Argsort(_) | ArgPartition(_) => dtype = DType::U32,
        ExpandDims(n) => shape.insert(axis_of(n.axis, rank + 1)?, Size::ONE),
        Squeeze(n) => {
            let is_named = |axis| n.dims.iter().any(|&dim| axis_of(dim, rank) == Some(axis));
            let stays = |axis| shape[axis] != 1 || !(n.dims.is_empty() || is_named(axis));
            shape = (0..rank).filter(|&axis| stays(axis)).map(|axis| shape[axis].clone()).collect();
        }
        Reshape(n) => {
            let mut to: Shape = sizes(&n.shape);
            if let Some(open) = to.iter().position(|size| *size == -1) {
                to[open] = Size::ONE;
                let rest = Some(product(&to)).filter(|rest| *rest != 0)?;
                to[open] = product(&shape).floor_div(rest);
            }
            shape = to;
        }
        BroadcastTo(n) => {
            let mut to: Shape = sizes(&n.shape);
            let pairs = to.iter_mut().rev().zip(shape.iter().rev());
            pairs.filter(|(size, _)| **size == -1).for_each(|(size, own)| *size = own.clone());
            shape = to;
        }
        Slice(n) => slice(program, n, &mut shape)?,
        Split(n) => return split(program, n),
        Concatenate(n) => {
            let axis = axis_of(n.axis, rank)?;
            for &x in &operands[1..] {
                shape[axis] = &shape[axis] + program.ty(x).shape.get(axis)?;
            }
            dtype = promoted(&operands)?;
        }
        other => {
            match other {
                Take(n) => from_zero(&mut n.axis, rank)?,
                TakeAlongAxis(n) => from_zero(&mut n.axis, rank)?,
                Repeat(n) => from_zero(&mut n.axis, rank)?,
                Stack(n) => from_zero(&mut n.axis, rank + 1)?,
                Transpose(n) => n.perm.iter_mut().try_for_each(|axis| from_zero(axis, rank))?,
                Dequantize(n) => n.dtype = n.dtype.or(program.ty(n.scales).dtype.code().ok()),
                Sdpa(n) => n.mask = None,
                _ => {}
            }
            return program.infer(other).ok();
        }
    }
    Some(smallvec![Type { dtype, shape }])
}

/// No axes mean all.
fn reduced(shape: &[Size], axes: &[i32], keep: bool) -> Option<Shape> {
    let axes: Vec<_> =
        axes.iter().map(|&axis| axis_of(axis, shape.len())).collect::<Option<_>>()?;
    let size = |(axis, size): (usize, &Size)| match axes.is_empty() || axes.contains(&axis) {
        true => keep.then_some(Size::ONE),
        false => Some(size.clone()),
    };
    Some(shape.iter().enumerate().filter_map(size).collect())
}

/// Bounds that come from data are taken to lie within the axis.
fn slice(program: &Program, n: &SliceNode, shape: &mut Shape) -> Option<()> {
    let axis = axis_of(program.resolve(&n.axis).fixed()?.try_into().ok()?, shape.len())?;
    let (size, step) = (shape[axis].clone(), Some(i64::from(n.step)).filter(|&step| step != 0)?);
    let least = step.signum().min(0);
    let clamped = |bound| match program.resolve(bound) {
        bound if bound.fixed().is_none() => bound,
        bound if bound.known_lt(0) => (bound + &size).at_least(least),
        bound => bound.at_most(&size + least),
    };
    let span = (clamped(&n.stop) - clamped(&n.start)) * step.signum();
    shape[axis] = span.at_least(0).ceil_div(step.abs()).at_most(&size);
    Some(())
}

/// One size is that of every piece, and the last piece takes what is left.
fn split(program: &Program, n: &SplitNode) -> Option<SmallVec<[Type; 1]>> {
    let whole = program.ty(n.x);
    let axis = axis_of(n.axis, whole.shape.len())?;
    let mut left = whole.shape[axis].clone();
    let mut sizes = n.sizes.iter().cycle().map(|size| program.resolve(size));
    let piece = |after: usize| {
        let mut ty = whole.clone();
        ty.shape[axis] = if after == 0 { left.clone() } else { sizes.next()? };
        left = &left - &ty.shape[axis];
        Some(ty)
    };
    (0..n.outs.len()).rev().map(piece).collect()
}
