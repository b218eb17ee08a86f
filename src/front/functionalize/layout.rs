//! What the recorded strides say about a tensor's memory.
//!
//! The answers are truth values: 1 or 0 where that is proved, and otherwise a size that each call
//! computes. `None` means that the record does not say.

use crate::base::size::{Shape, Size, Symbol, product};
use crate::front::graph::TensorRecord;

// Unlike products and sums, these do not multiply the terms of their operands.
pub(super) fn both(a: Size, b: Size) -> Size {
    a.at_most(b)
}

pub(super) fn either(a: Size, b: Size) -> Size {
    a.at_least(b)
}

pub(super) fn all(truths: impl IntoIterator<Item = Size>) -> Size {
    truths.into_iter().fold(Size::ONE, both)
}

pub(super) fn equal(a: &Size, b: &Size) -> Size {
    if a == b { Size::ONE } else { both(a.is_ge(b), a.is_le(b)) }
}

/// The axes of a channels-last tensor, from outermost to innermost in memory.
fn channels_last(rank: usize) -> impl DoubleEndedIterator<Item = usize> {
    [0].into_iter().chain(2..rank).chain([1])
}

/// A tensor's axes on the calls where it has elements, since on the others it shares none.
pub(super) struct Axes {
    sizes: Shape,
    strides: Shape,
    /// The symbols that are sizes of axes, and may be 0.
    nonzero: Vec<Symbol>,
}

impl Axes {
    pub fn of(record: &TensorRecord) -> Option<Self> {
        let symbols = record.shape.iter().flatten().filter_map(Size::as_symbol);
        let nonzero = symbols.filter(|symbol| symbol.min < 1 && symbol.max >= 1).collect();
        let mut axes = Self { sizes: Shape::new(), strides: Shape::new(), nonzero };
        axes.sizes = axes.restated(record.shape.iter().map(Option::as_ref))?;
        axes.strides = axes.restated(record.layout.as_ref()?.strides.iter().map(Some))?;
        Some(axes)
    }

    fn restated<'a>(&self, sizes: impl Iterator<Item = Option<&'a Size>>) -> Option<Shape> {
        let raise = |symbol: Symbol| {
            let min = if self.nonzero.contains(&symbol) { 1 } else { symbol.min };
            Some(Symbol { min, ..symbol }.into())
        };
        let restate = |size: Option<&Size>| match self.nonzero.is_empty() {
            true => size.cloned(),
            false => size?.substitute(&raise),
        };
        sizes.map(restate).collect()
    }

    fn is_single(&self, axis: usize) -> Size {
        self.sizes[axis].is_le(1)
    }

    /// Whether the elements fill memory without gaps, with the axes in this order.
    fn is_dense(&self, order: impl DoubleEndedIterator<Item = usize>) -> Size {
        let mut inner = Size::ONE;
        all(order.rev().map(|axis| {
            let follows = either(equal(&self.strides[axis], &inner), self.is_single(axis));
            inner = &inner * &self.sizes[axis];
            follows
        }))
    }

    pub fn is_contiguous(&self) -> Size {
        self.is_dense(0..self.sizes.len())
    }

    /// As `is_contiguous(memory_format=...)`, which ignores the strides of axes of size 1.
    pub fn is_contiguous_in(&self, format: &str) -> Size {
        match (format.starts_with("channels_last"), self.sizes.len()) {
            (false, _) => self.is_contiguous(),
            (true, rank @ (4 | 5)) => self.is_dense(channels_last(rank)),
            (true, _) => Size::ZERO,
        }
    }

    /// Whether `to` takes the tensor to be in this format already. It goes by the order of all the
    /// strides, those of axes of size 1 too, and does not mind gaps.
    pub fn suggests(&self, format: &str) -> Size {
        let is_channels_last = self.has_channels_last_strides();
        if format.starts_with("channels_last") {
            is_channels_last
        } else {
            is_channels_last.negated()
        }
    }

    fn has_channels_last_strides(&self) -> Size {
        let rank @ (4 | 5) = self.sizes.len() else { return Size::ZERO };
        let (mut truth, mut reach) = (self.strides[1].is_ge(1), Size::ZERO);
        for axis in channels_last(rank).rev() {
            truth = both(truth, self.strides[axis].is_ge(&reach));
            if axis == 0 {
                // With one element for each of the batch, the order is a tie that row-major wins.
                truth = both(truth, equal(&reach, &self.strides[1]).negated());
            }
            reach = &self.strides[axis] * &self.sizes[axis];
        }
        truth
    }

    /// Whether a view can have the shape of `target`: none of its axes may span a gap.
    pub fn can_be_viewed_as(&self, target: &TensorRecord) -> Option<Size> {
        if self.is_contiguous() == 1 {
            return Some(Size::ONE);
        }
        let shape = self.restated(target.shape.iter().map(Option::as_ref))?;
        let cuts: Vec<Size> = (1..shape.len()).map(|axis| product(&shape[axis..])).collect();
        let mut truth = Size::ONE;
        for inner in 1..self.sizes.len() {
            let block = product(&self.sizes[inner..]);
            let span = &self.strides[inner] * &self.sizes[inner];
            // The axis that comes next in memory is the nearest whose size is not 1.
            let mut is_excused =
                cuts.iter().map(|cut| equal(cut, &block)).fold(self.is_single(inner), either);
            for outer in (0..inner).rev() {
                let joins = either(equal(&self.strides[outer], &span), self.is_single(outer));
                truth = both(truth, either(joins, is_excused.clone()));
                is_excused = either(is_excused, self.is_single(outer).negated());
            }
        }
        Some(truth)
    }

    /// The likeliest order of the axes in memory, outermost first, and whether the elements fill
    /// it in that order without gaps.
    pub fn memory_order(&self) -> (Vec<usize>, Size) {
        let (single, mut left): (Vec<usize>, Vec<usize>) =
            (0..self.sizes.len()).partition(|&axis| self.sizes[axis] == 1);
        left.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].upper_bound()));
        let (mut inner, mut order) = (Size::ONE, Vec::new());
        while let Some(last) = left.len().checked_sub(1) {
            let next = left.iter().rposition(|&axis| self.strides[axis] == inner);
            order.insert(0, left.remove(next.unwrap_or(last)));
            inner = inner * &self.sizes[order[0]];
        }
        single.into_iter().for_each(|axis| order.insert(axis, axis));
        let is_dense = self.is_dense(order.iter().copied());
        (order, is_dense)
    }
}

pub(super) fn repeats_elements(record: &TensorRecord) -> bool {
    let repeats = |(size, stride): (&Size, &Size)| *size != 1 && *stride == 0;
    Axes::of(record).is_some_and(|axes| axes.sizes.iter().zip(&axes.strides).any(repeats))
}
