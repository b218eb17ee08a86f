//! Positions of extremes, and running extremes. NaN beats every number, as in PyTorch.

use crate::ops::prelude::*;
use crate::wire::OpNode;

impl Cx {
    /// The position of the first maximum, as int64.
    pub fn argmax(&self, x: Tensor, axis: usize, keep: bool) -> Result<Tensor> {
        match self.dtype(x).is_float() {
            true => self.position_of(x, self.amax(x, &[axis], true)?, axis, keep),
            false => self.first_greatest(x, axis, keep),
        }
    }

    /// The position of the first minimum, as int64.
    pub fn argmin(&self, x: Tensor, axis: usize, keep: bool) -> Result<Tensor> {
        match self.dtype(x).is_float() {
            true => self.position_of(x, self.amin(x, &[axis], true)?, axis, keep),
            false => self.first_greatest(self.reverse_order(x)?, axis, keep),
        }
    }

    /// Where an extreme, reduced with its axis kept, first occurs.
    pub fn position_of(
        &self,
        x: Tensor,
        extreme: Tensor,
        axis: usize,
        keep: bool,
    ) -> Result<Tensor> {
        self.first_greatest(self.attains(x, extreme)?, axis, keep)
    }

    /// Which elements equal an extreme that was taken over them.
    pub fn attains(&self, x: Tensor, extreme: Tensor) -> Result<Tensor> {
        let equal = self.eq(x, extreme)?;
        if self.dtype(x).is_float() { self.or(equal, self.is_nan(x)?) } else { Ok(equal) }
    }

    /// Not for floats, as the node skips NaN.
    fn first_greatest(&self, x: Tensor, axis: usize, keep: bool) -> Result<Tensor> {
        ensure!(self.size(x, axis) != 0, invalid!("it has no value over an empty axis"));
        let shape = self.reduced_shape(x, &[axis], keep);
        if self.size(x, axis) == 1 || self.is_empty(x) {
            return self.full(&shape, 0, DType::I64);
        }
        let find = |x, keepdims| self.emit(node!(ArgmaxNode { x, axis: axis as i32, keepdims }));
        let found = match self.numel(x).known_ge(1) {
            true => find(x, keep)?,
            false => self.reduce_nonempty(x, &[axis], None, |x| find(x, true))?,
        };
        self.cast(self.reshape(found, &shape)?, DType::I64)
    }

    /// A map that turns the order of values around, never overflows, and undoes itself.
    pub(super) fn reverse_order(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x).is_float() { self.neg(x) } else { self.bit_not(x) }
    }

    pub fn cummax(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        let node: OpNode = node!(CummaxNode { x, axis: axis as i32 });
        if node.oldest_release() > self.target() || self.size(x, axis).known_le(1) {
            return self.running(x, axis, |a, b| self.maximum(a, b));
        }
        let greatest = self.emit_along(x, axis, |x, axis| node!(CummaxNode { x, axis }))?;
        match self.dtype(x).is_float() {
            // MLX 0.32.0 drops NaN, and a runtime built from source may pair it with this node.
            true => self.choose(self.cummax(self.is_nan(x)?, axis)?, f64::NAN, greatest),
            false => Ok(greatest),
        }
    }

    pub fn cummin(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.reverse_order(self.cummax(self.reverse_order(x)?, axis)?)
    }

    /// An inclusive scan with an associative `combine(earlier, later)`, in log2(n) steps.
    pub fn running(
        &self,
        mut x: Tensor,
        axis: usize,
        combine: impl Fn(Tensor, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (shape, len) = (self.shape(x), self.size(x, axis));
        let reaches = (0..31).map(|step| 1i64 << step);
        for reach in reaches.take_while(|&reach| reach < len.upper_bound()) {
            let done = len.at_most(reach);
            let earlier = self.slice(x, axis, 0, &len - &done)?;
            let rest = combine(earlier, self.slice(x, axis, &done, &len)?)?;
            x = self.reshape(self.concat(&[self.slice(x, axis, 0, done)?, rest], axis)?, &shape)?;
        }
        Ok(x)
    }
}
