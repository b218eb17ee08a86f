//! Writes at computed positions, built on the runtime's only scatter, which adds.
//!
//! `x`, `index` and `updates` have one rank. Beside the axis, the last two have the size of `x` or
//! size 1. Indices are not negative. No intermediate is larger than `x` or the broadcast updates.

use crate::ops::prelude::*;

/// The writes sorted by target, so that those to one position form a run in their first order.
struct Runs {
    order: Tensor,
    /// For each position of the target, the length of its run and where that ends.
    lengths: Tensor,
    ends: Tensor,
}

impl Cx {
    /// How often each of `size` positions is named, as int32. Negative indices wrap.
    pub fn count_hits(&self, size: &Size, axis: usize, index: Tensor) -> Result<Tensor> {
        let zeros = self.full(&self.resized(index, axis, size), 0, DType::I32)?;
        self.scatter_add(zeros, axis, index, self.full_like(index, 1, DType::I32)?)
    }

    /// Adds the updates. Halves accumulate in float32.
    pub fn scatter_add(
        &self,
        x: Tensor,
        axis: usize,
        index: Tensor,
        updates: Tensor,
    ) -> Result<Tensor> {
        self.check_indexable(x, axis, index)?;
        if self.is_empty(index) || self.is_empty(x) {
            return Ok(x);
        }
        let dtype = self.dtype(x);
        let updates = self.one_per_index(self.cast(updates, dtype)?, axis, index)?;
        if dtype == DType::I64 {
            // Metal has no 64-bit atomics. A run's sum is the rise of a running total over it.
            let runs = self.runs(x, axis, index)?;
            let totals = self.cumsum(self.take_along(updates, axis, runs.order)?, axis)?;
            let zero = self.full(&self.resized(totals, axis, 1), 0, dtype)?;
            let totals = self.concat(&[zero, totals], axis)?;
            let before = self.take_along(totals, axis, self.sub(runs.ends, runs.lengths)?)?;
            return self.add(x, self.sub(self.take_along(totals, axis, runs.ends)?, before)?);
        }
        let wide = if dtype.is_float() { DType::F32 } else { DType::I32 };
        let sums = self.emit(node!(ScatterAddNode {
            x: self.cast(x, wide)?,
            indices: index,
            updates: self.cast(updates, wide)?,
            axis: axis as i32,
        }))?;
        self.cast(sums, dtype)
    }

    /// Overwrites by selection, so every value is exact. The last of several writes wins.
    pub fn scatter(
        &self,
        x: Tensor,
        axis: usize,
        index: Tensor,
        updates: Tensor,
    ) -> Result<Tensor> {
        self.check_indexable(x, axis, index)?;
        if self.is_empty(index) || self.is_empty(x) {
            return Ok(x);
        }
        let updates = self.cast(updates, self.dtype(x))?;
        if self.size(index, axis) == 1 {
            let hit = self.eq(self.positions(x, axis, DType::I64)?, index)?;
            return self.choose(hit, updates, x);
        }
        if self.size(updates, axis) == 1 {
            return self.choose(self.count_hits(&self.size(x, axis), axis, index)?, updates, x);
        }
        let runs = self.runs(x, axis, index)?;
        let last =
            self.take_along(self.never_empty(runs.order, axis)?, axis, self.sub(runs.ends, 1)?)?;
        self.choose(runs.lengths, self.take_along(self.never_empty(updates, axis)?, axis, last)?, x)
    }

    /// Overwrites each named position with the greatest or least of its updates, or their NaN.
    pub fn scatter_extreme(
        &self,
        x: Tensor,
        axis: usize,
        index: Tensor,
        updates: Tensor,
        greatest: bool,
    ) -> Result<Tensor> {
        let updates = self.one_per_index(updates, axis, index)?;
        let keys = if greatest { updates } else { self.reverse_order(updates)? };
        let order = self.ascending_order(keys, axis)?;
        let in_order = |tensor| self.take_along(tensor, axis, order);
        self.scatter(x, axis, in_order(index)?, in_order(updates)?)
    }

    /// Overwrites each named position with the product of its updates.
    pub fn scatter_product(
        &self,
        x: Tensor,
        axis: usize,
        index: Tensor,
        updates: Tensor,
    ) -> Result<Tensor> {
        let order = self.ascending_order(index, axis)?;
        let updates = self.one_per_index(self.cast(updates, self.dtype(x))?, axis, index)?;
        let mut products = self.take_along(updates, axis, order)?;
        let (index, count) = (self.take_along(index, axis, order)?, self.size(index, axis));
        // A running product within each run, over a span that doubles.
        for span in (0..31).map(|bit| 1i64 << bit).take_while(|&span| span < count.upper_bound()) {
            let span = count.at_most(span);
            let earlier = |tensor| self.slice(tensor, axis, 0, &count - &span);
            let later = |tensor| self.slice(tensor, axis, &span, &count);
            let same_run = self.eq(earlier(index)?, later(index)?)?;
            let joined = self.mul(earlier(products)?, later(products)?)?;
            let tail = self.choose(same_run, joined, later(products)?)?;
            products = self.concat(&[self.slice(products, axis, 0, &span)?, tail], axis)?;
        }
        self.scatter(x, axis, index, products)
    }

    fn runs(&self, x: Tensor, axis: usize, index: Tensor) -> Result<Runs> {
        let lengths = self.count_hits(&self.size(x, axis), axis, index)?;
        Ok(Runs {
            order: self.ascending_order(index, axis)?,
            lengths,
            ends: self.cumsum(lengths, axis)?,
        })
    }

    fn one_per_index(&self, updates: Tensor, axis: usize, index: Tensor) -> Result<Tensor> {
        self.broadcast_to(updates, &self.resized(updates, axis, self.size(index, axis)))
    }
}
