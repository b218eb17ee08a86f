//! Orders along an axis. NaN counts as the greatest value, and ties keep their order.

use crate::ops::prelude::*;

impl Cx {
    /// The values in ascending order.
    pub fn sort(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        if self.size(x, axis).known_le(1) {
            return Ok(x);
        }
        let sorted =
            self.emit_along(self.sortable(x)?, axis, |x, axis| node!(SortNode { x, axis }))?;
        self.cast(sorted, self.dtype(x))
    }

    /// The positions in ascending order of value, as uint32, which is fit only to index with.
    pub fn ascending_order(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        if self.size(x, axis).known_le(1) {
            return self.full_like(x, 0, DType::U32);
        }
        self.emit_along(self.sortable(x)?, axis, |x, axis| node!(ArgsortNode { x, axis }))
    }

    /// The `count` least or greatest values, the most extreme first, and their uint32 positions.
    pub fn leading(
        &self,
        x: Tensor,
        axis: usize,
        count: &Size,
        descending: bool,
    ) -> Result<[Tensor; 2]> {
        let size = self.size(x, axis);
        let positions = if descending && self.dtype(x).is_float() {
            // Negating would leave NaN last. Reversing before and after keeps ties in order.
            let order = self.ascending_order(self.flip(x, &[axis])?, axis)?;
            let order = self.flip(self.slice(order, axis, &size - count, &size)?, &[axis])?;
            self.sub(size.at_least(1) - 1, order)?
        } else {
            let keys = if descending { self.reverse_order(x)? } else { x };
            self.slice(self.ascending_order(keys, axis)?, axis, 0, count)?
        };
        Ok([self.take_along(x, axis, positions)?, positions])
    }

    fn sortable(&self, x: Tensor) -> Result<Tensor> {
        if self.dtype(x) == DType::Bool { self.cast(x, DType::U8) } else { Ok(x) }
    }
}
