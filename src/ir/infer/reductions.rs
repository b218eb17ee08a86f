//! Nodes that reduce, scan or sort along axes.

use super::Infer;
use crate::base::size::Size;
use crate::ir::{Tensor, Type};
use crate::wire::OpNode;
use crate::{DType, Result};

impl Infer<'_> {
    pub(super) fn reduction(&self) -> Result<Option<Type>> {
        let ty = match self.node {
            OpNode::Sum(n) => self.reduced(self.wide(n.x)?, &n.axes, n.keepdims)?,
            OpNode::Prod(n) => self.reduced(self.wide(n.x)?, &n.axes, n.keepdims)?,
            OpNode::Mean(n) => self.reduced(self.float32(n.x)?, &n.axes, n.keepdims)?,
            OpNode::Var(n) => self.reduced(self.float32(n.x)?, &n.axes, n.keepdims)?,
            OpNode::Std(n) => self.reduced(self.float32(n.x)?, &n.axes, n.keepdims)?,
            OpNode::LogSumExp(n) => {
                self.require(n.keepdims, "keeps leading axes of size 1")?;
                self.reduced(self.float32(self.filled(n.x)?)?, &n.axes, n.keepdims)?
            }
            OpNode::Max(n) => self.reduced(n.x, &n.axes, n.keepdims)?,
            OpNode::Min(n) => self.reduced(n.x, &n.axes, n.keepdims)?,
            OpNode::Any(n) => self.reduced(self.truth(n.x)?, &n.axes, n.keepdims)?,
            OpNode::All(n) => self.reduced(self.truth(n.x)?, &n.axes, n.keepdims)?,
            OpNode::Argmax(n) => {
                positions(self.reduced(self.filled(n.x)?, &[n.axis], n.keepdims)?)
            }
            OpNode::Argmin(n) => {
                positions(self.reduced(self.filled(n.x)?, &[n.axis], n.keepdims)?)
            }
            OpNode::Cumsum(n) => self.along(self.wide(n.x)?, n.axis)?,
            OpNode::Cummax(n) => self.along(n.x, n.axis)?,
            OpNode::Softmax(n) => {
                let dtype = self.float_dtype([n.x])?;
                self.require(n.precise || !dtype.is_half(), "would accumulate in half")?;
                self.along(n.x, n.axis)?
            }
            OpNode::Sort(n) => self.along(self.sortable(n.x)?, n.axis)?,
            OpNode::Partition(n) => self.along(self.sortable(n.x)?, n.axis)?,
            OpNode::Argsort(n) => positions(self.along(self.sortable(n.x)?, n.axis)?),
            OpNode::ArgPartition(n) => positions(self.along(self.sortable(n.x)?, n.axis)?),
            _ => return Ok(None),
        };
        Ok(Some(ty))
    }

    fn reduced(&self, x: Tensor, axes: &[i32], keep: bool) -> Result<Type> {
        self.require(!axes.is_empty(), "gives no axes a meaning of its own")?;
        self.require(axes.is_sorted_by(|a, b| a < b), "needs its axes in order")?;
        let mut ty = self.ty(x);
        for &axis in axes.iter().rev() {
            let axis = self.axis(x, axis)?;
            if keep {
                ty.shape[axis] = Size::ONE;
            } else {
                ty.shape.remove(axis);
            }
        }
        Ok(ty)
    }

    fn along(&self, x: Tensor, axis: i32) -> Result<Type> {
        self.axis(x, axis).map(|_| self.ty(x))
    }

    fn wide(&self, x: Tensor) -> Result<Tensor> {
        let wide = matches!(self.dtype(x), DType::F32 | DType::I32 | DType::U32 | DType::I64);
        self.require(wide, "accumulates in its operand's narrow dtype").map(|()| x)
    }

    fn float32(&self, x: Tensor) -> Result<Tensor> {
        self.require(self.dtype(x) == DType::F32, "is exact only in float32").map(|()| x)
    }

    fn truth(&self, x: Tensor) -> Result<Tensor> {
        self.require(self.dtype(x) == DType::Bool, "takes -0.0 for true").map(|()| x)
    }

    fn sortable(&self, x: Tensor) -> Result<Tensor> {
        self.require(self.dtype(x) != DType::Bool, "has no Metal kernel for bool").map(|()| x)
    }

    pub(super) fn filled(&self, x: Tensor) -> Result<Tensor> {
        self.require(!self.program.ty(x).is_empty(), "throws on an empty operand").map(|()| x)
    }
}

fn positions(ty: Type) -> Type {
    Type { dtype: DType::U32, ..ty }
}
