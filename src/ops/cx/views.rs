//! Views with strides of their own, and writes through any view.
//!
//! The nodes between a tensor and a view of it say how the view was made. Running them again gives
//! the view of a newer value, and undoing them carries a write back, whatever op they came from.

use std::sync::Arc;

use crate::base::error::internal;
use crate::ir::Def;
use crate::ops::prelude::*;
use crate::wire::{AsStridedNode, OpNode};

/// The strides of a row-major tensor.
pub(crate) fn dense_strides(shape: &[Size]) -> Shape {
    (1..=shape.len()).map(|next| product(&shape[next..])).collect()
}

impl Cx {
    /// Strides and offset count the row-major elements of `x`, and must stay within them.
    pub fn strided(
        &self,
        x: Tensor,
        shape: &[Size],
        strides: &[Size],
        offset: &Size,
    ) -> Result<Tensor> {
        // The node's own offset cannot be dynamic, and it throws on an operand that is a view.
        let rest = match *offset == 0 {
            true => x,
            false => self.slice(self.flatten(x)?, 0, offset, self.numel(x))?,
        };
        let (shape, strides) = (self.operands(shape)?, self.operands(strides)?);
        self.emit(node!(AsStridedNode { x: self.contiguous(rest)?, shape, strides }))
    }

    /// The same tensor, with memory behind it even on the calls where it is empty.
    ///
    /// Metal gives an empty result or slice a null pointer, which the runtime refuses to return.
    /// AsStrided keeps the pointer of its operand, if that is small.
    pub fn with_memory(&self, x: Tensor) -> Result<Tensor> {
        let shape = self.shape(x);
        let is_empty = shape.iter().fold(Size::ZERO, |truth, size| truth.at_least(size.is_le(0)));
        if is_empty.fixed().is_some() {
            return Ok(x);
        }
        let view_of = |memory| self.strided(memory, &shape, &dense_strides(&shape), &Size::ZERO);
        if self.target() < Target::V1_4 {
            return view_of(self.never_empty(self.flatten(x)?, 0)?);
        }
        let nothing = || Ok(vec![view_of(self.full(&[Size::ONE], 0, self.dtype(x))?)?]);
        Ok(self.branch(Value::Bool(is_empty), nothing, || Ok(vec![x]))?[0])
    }

    /// As [`Cx::slice_by`], with a positive step that may be dynamic.
    pub fn slice_by_size(
        &self,
        x: Tensor,
        axis: usize,
        start: &Size,
        stop: &Size,
        step: &Size,
    ) -> Result<Tensor> {
        if let Some(step) = step.fixed() {
            let step = step.min(self.size(x, axis).upper_bound().max(1));
            return self.slice_by(x, axis, start, stop, step.try_into().unwrap_or(i32::MAX));
        }
        let run = self.slice(x, axis, start, stop)?;
        let mut strides = dense_strides(&self.shape(run));
        strides[axis] = &strides[axis] * step;
        let shape = self.resized(x, axis, (stop - start).ceil_div(step));
        self.strided(run, &shape, &strides, &Size::ZERO)
    }

    /// As `torch.diagonal`: the two axes give way to a last one.
    pub fn diagonal(&self, x: Tensor, offset: i64, axes: [usize; 2]) -> Result<Tensor> {
        let rank = self.rank_at_least(x, 2)?;
        ensure!(axes[0] != axes[1], invalid!("a diagonal needs two different axes"));
        let [rows, columns] = axes.map(|axis| self.size(x, axis));
        let offset = offset.clamp(-i64::from(i32::MAX), i32::MAX.into());
        let (row, column) = ((-offset).max(0), offset.max(0));
        let len = (&rows - row).at_most(&columns - column).at_least(0);
        let order: Vec<usize> = (0..rank).filter(|axis| !axes.contains(axis)).chain(axes).collect();
        let flat = self.merge_axes(self.permute(x, &order)?, rank - 2..rank)?;
        let (total, step) = (rows * &columns, &columns + 1);
        let start = (columns * row + column).at_most(&total);
        let onward = self.slice_by_size(flat, rank - 2, &start, &total, &step)?;
        self.slice(onward, rank - 2, 0, len)
    }

    /// What `view`, a view of `source`, shows when the source holds `newer`.
    pub fn view_again(&self, source: Tensor, view: Tensor, newer: Tensor) -> Result<Tensor> {
        if self.is_empty(view) {
            return Ok(view);
        }
        self.steps(source, view)?.iter().try_fold(newer, |x, node| self.emit_on(node, x))
    }

    /// `base` with `update` in the place that `view` has in `source`. They agree in type pairwise.
    pub fn write_back(
        &self,
        source: Tensor,
        view: Tensor,
        base: Tensor,
        update: Tensor,
    ) -> Result<Tensor> {
        if self.is_empty(view) {
            return Ok(base);
        }
        let steps = self.steps(source, view)?;
        let mut operands = vec![base];
        for (index, node) in steps.iter().enumerate().take(steps.len().saturating_sub(1)) {
            operands.push(self.emit_on(node, operands[index])?);
        }
        let mut backwards = steps.iter().zip(operands).rev();
        backwards.try_fold(update, |update, (node, x)| self.undo(node, x, update))
    }

    fn steps(&self, source: Tensor, mut view: Tensor) -> Result<Vec<Arc<OpNode>>> {
        let (mut steps, origin) = (Vec::new(), self.unreshaped(source));
        while view != source {
            // A reshape of a reshape reads their origin, and so may bypass the source.
            if self.unreshaped(view) == origin {
                let shape = self.operands(&self.shape(view))?;
                steps.push(Arc::new(node!(ReshapeNode { x: source, shape })));
                break;
            }
            let Def::Node(node) = self.program().def(view).clone() else {
                return Err(internal!("{view} is not a view of {source}"));
            };
            let [operand] = *node.inputs() else { return Err(not_a_view()) };
            steps.push(node);
            view = operand;
        }
        steps.reverse();
        Ok(steps)
    }

    fn emit_on(&self, node: &OpNode, x: Tensor) -> Result<Tensor> {
        if let OpNode::Reshape(n) = node {
            let shape: Shape = n.shape.iter().map(|size| self.program().resolve(size)).collect();
            return self.reshape(x, &shape);
        }
        self.emit(node.with_inputs(|_| x))
    }

    /// `x` with `update` in place of what the node shows of it.
    fn undo(&self, node: &OpNode, x: Tensor, update: Tensor) -> Result<Tensor> {
        let size = |operand| self.program().resolve(operand);
        match node {
            OpNode::Contiguous(_) => Ok(update),
            OpNode::AsType(_) => self.cast(update, self.dtype(x)),
            OpNode::Reshape(_) => self.reshape(update, &self.shape(x)),
            OpNode::BroadcastTo(_) => {
                self.require_distinct(self.numel(x).is_eq(self.numel(update)))?;
                self.reshape(update, &self.shape(x))
            }
            OpNode::Transpose(n) => self.permute(update, &inverse_order(&n.perm)),
            OpNode::Slice(n) => {
                let axis = size(&n.axis).fixed().ok_or_else(not_a_view)? as usize;
                self.set_slice(x, axis, &size(&n.start), &size(&n.stop), n.step, update)
            }
            OpNode::AsStrided(n) => self.undo_strided(n, x, update),
            _ => Err(not_a_view()),
        }
    }

    /// Each element of `x` looks up which element of the view lies on it, if any does.
    fn undo_strided(&self, node: &AsStridedNode, x: Tensor, update: Tensor) -> Result<Tensor> {
        let strides = node.strides.iter().map(|stride| self.program().resolve(stride));
        let mut axes: Vec<(Size, Size)> = self.shape(update).into_iter().zip(strides).collect();
        axes.sort_by_key(|(_, stride)| stride.upper_bound());
        let mut reach = Size::ZERO;
        for (size, stride) in axes {
            self.require_distinct(stride.is_ge(&reach + 1).at_least(size.is_le(1)))?;
            reach = reach + (size - 1) * stride;
        }
        let (all, count) = (self.numel(x), self.numel(update));
        let places = self.emit_on(&node.clone().into(), self.iota(&all, DType::I32)?)?;
        let owners = self.emit(node!(ScatterAddNode {
            x: self.full(&[all], 0, DType::I32)?,
            indices: self.flatten(places)?,
            updates: self.arange(&Size::ONE, &(count + 1), &Size::ONE, DType::I32)?,
            axis: 0,
        }))?;
        let owners = self.reshape(owners, &self.shape(x))?;
        // Owner 0 is nobody, and reads a spare element.
        let spare = self.full(&[Size::ONE], 0, self.dtype(x))?;
        let written = self.take(self.concat(&[spare, self.flatten(update)?], 0)?, 0, owners)?;
        self.choose(owners, written, x)
    }

    fn require_distinct(&self, truth: Size) -> Result<()> {
        ensure!(
            truth != 0,
            unsupported!(
                "it writes through a view whose elements may share memory; clone it first"
            )
        );
        self.check(truth, "the elements of a written view share memory")
    }
}

fn not_a_view() -> crate::Error {
    unsupported!("a write cannot be followed through this kind of view; clone it first")
}
