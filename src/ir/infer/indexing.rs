//! Nodes that read or write at computed positions.

use super::{Infer, broadcast_shapes};
use crate::base::error::{ensure, invalid};
use crate::base::size::{Shape, Size};
use crate::ir::{Tensor, Type};
use crate::wire::{IntOrVidOrTid, OpNode};
use crate::{DType, Result};

/// Metal binds each index tensor as a buffer of its own.
pub(crate) const MAX_GATHER_INDICES: usize = 20;

impl Infer<'_> {
    pub(super) fn indexing(&self) -> Result<Option<Type>> {
        let (x, shape) = match self.node {
            OpNode::Take(n) => {
                let (mut shape, axis) = (self.shape(n.x), self.axis(n.x, n.axis)?);
                shape.remove(axis);
                if let IntOrVidOrTid::Tid(index) = n.index {
                    shape.insert_many(axis, self.index_shape(index)?);
                }
                (n.x, shape)
            }
            OpNode::TakeAlongAxis(n) => {
                let axis = self.axis(n.x, n.axis)?;
                (n.x, self.aligned(n.x, &self.index_shape(n.indices)?, axis)?)
            }
            OpNode::ScatterAdd(n) => {
                let dtype = self.one_dtype(&[n.x, n.updates])?;
                self.require(dtype != DType::I64, "throws on int64 data on Metal")?;
                let axis = self.axis(n.x, n.axis)?;
                let written =
                    broadcast_shapes(&self.index_shape(n.indices)?, &self.shape(n.updates))?;
                let mut shape = self.aligned(n.x, &written, axis)?;
                shape[axis] = self.shape(n.x)[axis].clone();
                (n.x, shape)
            }
            OpNode::Gather(n) => {
                self.require(n.indices.len() == n.axes.len(), "needs an axis for each index")?;
                self.require(n.indices.len() <= MAX_GATHER_INDICES, "has too many indices")?;
                self.require(n.slice_sizes.len() == self.shape(n.x).len(), "needs each size")?;
                self.require(n.slice_sizes.iter().all(|&size| size > 0), "throws on a size of 0")?;
                n.axes.iter().try_for_each(|&axis| self.axis(n.x, axis).map(drop))?;
                let mut shape = Shape::new();
                for &index in &n.indices {
                    shape = broadcast_shapes(&shape, &self.index_shape(index)?)?;
                }
                shape.extend(n.slice_sizes.iter().map(|&size| Size::from(size)));
                (n.x, shape)
            }
            OpNode::IndexCopy(n) => {
                self.one_dtype(&[n.dst, n.update])?;
                self.axis(n.dst, n.axis)?;
                let indices = self.ty(n.indices);
                let valid = indices.dtype == DType::I64 && indices.shape.len() == 1;
                self.require(valid, "needs a vector of int64 indices")?;
                (n.dst, self.shape(n.dst))
            }
            _ => return Ok(None),
        };
        Ok(Some(Type::new(self.dtype(x), shape)))
    }

    pub(super) fn index_shape(&self, index: Tensor) -> Result<Shape> {
        let dtype = self.dtype(index);
        ensure!(dtype.is_integer(), invalid!("indices must be integers, not {dtype}"));
        Ok(self.shape(index))
    }

    /// `x` broadcast with `index` on every axis but one, where the index decides.
    fn aligned(&self, x: Tensor, index: &[Size], axis: usize) -> Result<Shape> {
        let mut shape = self.shape(x);
        ensure!(
            shape.len() == index.len(),
            invalid!("indices of shape {index:?} do not fit a tensor of shape {shape:?}")
        );
        shape[axis] = Size::ONE;
        broadcast_shapes(&shape, index)
    }
}
