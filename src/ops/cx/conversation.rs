//! What a language model needs to take a whole context in one call, in the memory that it uses.

use crate::base::size::shape;
use crate::ops::prelude::*;

/// The tokens that caches hold at first. They grow by doubling, because MLX keeps the buffers that
/// it frees for others of their size: even steps would leave many times the cache behind.
pub(crate) const FIRST_CAPACITY: i64 = 256;

/// How many tokens the caches hold when a call begins, and from then on.
pub(crate) struct Capacity {
    pub before: Size,
    pub after: Size,
    pub changes: Size,
}

impl Cx {
    /// A view whose length carries an integer, which the host reads without waiting.
    pub(super) fn marker(&self, value: &Size) -> Result<Tensor> {
        self.full(&[value + 1], 0, DType::U8)
    }

    fn marked(&self, marker: Tensor, min: i64, max: i64) -> Result<Size> {
        let value = Size::from(self.new_symbol(min, max));
        if value.fixed().is_none() {
            self.measure(marker, 0, &value + 1)?;
        }
        Ok(value)
    }

    /// The same integer as a symbol, which the caller knows to lie within these bounds.
    pub fn settle(&self, value: &Size, min: i64, max: i64) -> Result<Size> {
        if value.fixed().is_some() {
            Ok(value.clone())
        } else {
            self.marked(self.marker(value)?, min, max)
        }
    }

    /// An integer that is computed only if the condition holds.
    fn size_if(
        &self,
        condition: Size,
        yes: impl FnOnce() -> Result<Size>,
        no: &Size,
        [min, max]: [i64; 2],
    ) -> Result<Size> {
        let side = |value: &Size| Ok(vec![self.marker(value)?]);
        self.marked(self.branch(condition, || side(&yes()?), || side(no))?[0], min, max)
    }

    /// Adds the state that says what the caches hold. They make room for the tokens up to `end`, and
    /// shrink when a call starts at 0.
    pub fn capacity(&self, [start, end]: [&Size; 2], context: i64) -> Result<Capacity> {
        let first = FIRST_CAPACITY.min(context);
        if first == context {
            return Ok(Capacity { before: first.into(), after: first.into(), changes: Size::ZERO });
        }
        let (counter, added) = self.add_counter("capacity", context - first)?;
        let before = added + first;
        // MLX makes a write of a whole cache a view of what was written, with all that lies around it.
        let end = end + 1;
        let changes = end.is_ge(&before + 1) * before.is_le(context - 1)
            + start.is_le(0) * before.is_ge(first + 1);
        let steps =
            std::iter::successors(Some(first), |held| Some(held * 2).filter(|&it| it < context));
        let wanted = || {
            Ok(steps.fold(Size::from(first), |sum, held| {
                sum + end.is_ge(held + 1) * held.min(context - held)
            }))
        };
        let after = self.size_if(changes.clone(), wanted, &before, [first, context])?;
        self.set_counter(counter, &(&after - first))?;
        Ok(Capacity { before, after, changes })
    }

    /// Cuts each cache or pads it with zeros, to the given size on an axis, if `changes` holds.
    pub fn resize_caches(
        &self,
        changes: &Size,
        caches: &[(Tensor, usize, Size)],
    ) -> Result<Vec<Tensor>> {
        let resize = |(x, axis, size): &(Tensor, usize, Size)| {
            let kept = self.size(*x, *axis).at_most(size);
            let zeros = self.full(&self.resized(*x, *axis, size - &kept), 0, self.dtype(*x))?;
            // Unlike a slice, a join lets go of the memory that it was made from.
            let tensors = vec![self.slice(*x, *axis, 0, kept)?, zeros];
            self.emit(node!(ConcatenateNode { tensors, axis: *axis as i32 }))
        };
        let kept = || Ok(caches.iter().map(|cache| cache.0).collect());
        let resized = self.branch(changes, || caches.iter().map(resize).collect(), kept)?;
        for (&new, (old, axis, size)) in resized.iter().zip(caches) {
            let shape = self.resized(*old, *axis, size);
            self.program_mut().restate_shape(new, shape);
        }
        Ok(resized)
    }

    /// Runs `step` so many times on the carried values, with the step's number. Before each of
    /// several, the host waits for the first of those values, so one step's memory serves the next.
    pub fn repeat(
        &self,
        count: &Size,
        initial: &[Tensor],
        step: impl FnOnce(Size, &[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if *count == 1 {
            return step(Size::ZERO, initial);
        }
        let numbers = Vec::from_iter(0..count.upper_bound() as i32);
        let numbers = self.slice(self.constant(&[numbers.len()], &numbers)?, 0, 0, count)?;
        let body = |carried: &[Tensor], number: &[Tensor]| {
            let read = || {
                let awaited = self.truth(self.first_element(carried[0])?)?;
                let number =
                    self.emit(node!(WhereNode { condition: awaited, x: number[0], y: number[0] }))?;
                self.read_int(number, 0, count.upper_bound() - 1)
            };
            let number =
                self.size_if(count.is_ge(2), read, &Size::ZERO, [0, count.upper_bound() - 1])?;
            Ok((step(number, carried)?, Vec::new()))
        };
        Ok(self.scan(0, initial, &[numbers], body)?.0)
    }

    /// A 0-d view, of a tensor that has elements.
    pub fn first_element(&self, x: Tensor) -> Result<Tensor> {
        self.reshape((0..self.rank(x)).try_fold(x, |x, axis| self.slice(x, axis, 0, 1))?, &shape![])
    }
}
