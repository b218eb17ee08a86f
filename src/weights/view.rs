//! Strided views: the one transform behind reshapes, permutations and slices.

use super::{BLOCK_LEN, Storage, Weight};
use crate::base::error::{ensure, invalid};
use crate::{DType, Result};

/// The run of elements that a view indexes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    Storage(Storage),
    /// The row-major elements of another weight.
    Weight(Weight),
}

impl Base {
    pub(super) fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        match self {
            Self::Storage(storage) => storage.read_at(start as u64, out),
            Self::Weight(weight) => weight.read_block(start, out),
        }
    }
}

/// Where each element of a shape lies in a base. Strides and offset count elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub base: Base,
    pub strides: Vec<usize>,
    pub offset: usize,
}

/// An axis of a view.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Axis {
    pub len: usize,
    pub stride: usize,
}

impl View {
    /// Zeroes the strides that address nothing, so that equal views compare equal.
    pub(super) fn new(base: Base, shape: &[usize], mut strides: Vec<usize>, offset: usize) -> Self {
        let is_empty = shape.contains(&0);
        for (stride, &dim) in strides.iter_mut().zip(shape) {
            if is_empty || dim == 1 {
                *stride = 0;
            }
        }
        Self { base, strides, offset: if is_empty { 0 } else { offset } }
    }

    pub(super) fn dense(base: Base, shape: &[usize], offset: usize) -> Self {
        let mut strides = vec![1usize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
        }
        Self::new(base, shape, strides, offset)
    }

    /// The fewest axes that visit the same elements in the same order; at least one.
    pub(super) fn axes(&self, shape: &[usize]) -> Vec<Axis> {
        let mut axes = Vec::<Axis>::new();
        for (&len, &stride) in shape.iter().zip(&self.strides).filter(|&(&len, _)| len != 1) {
            match axes.last_mut() {
                Some(outer) if Some(outer.stride) == stride.checked_mul(len) => {
                    *outer = Axis { len: outer.len * len, stride };
                }
                _ => axes.push(Axis { len, stride }),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { len: 1, stride: 1 });
        }
        axes
    }

    /// This view under shape `to`, if strides can express it.
    pub(super) fn reshaped(self, from: &[usize], to: &[usize]) -> Option<Self> {
        let mut strides = vec![0; to.len()];
        if !to.contains(&0) {
            let mut axes = self.axes(from);
            for (stride, &dim) in strides.iter_mut().zip(to).rev().filter(|&(_, &dim)| dim != 1) {
                let axis = axes.pop().filter(|axis| axis.len.is_multiple_of(dim))?;
                *stride = axis.stride;
                if axis.len > dim {
                    axes.push(Axis { len: axis.len / dim, stride: axis.stride * dim });
                }
            }
        }
        Some(Self::new(self.base, to, strides, self.offset))
    }

    /// Whether consecutive blocks draw on interleaved parts of the base.
    pub(super) fn is_scattered(&self, dtype: DType, shape: &[usize]) -> bool {
        let axes = self.axes(shape);
        axes.windows(2).enumerate().any(|(index, pair)| {
            let reach = axes[index + 1..].iter().map(|axis| axis.stride.saturating_mul(axis.len));
            let reach = reach.max().unwrap_or(0);
            pair[0].stride < reach && reach > BLOCK_LEN / dtype.size()
        })
    }
}

/// Checks that every element of a view lies inside its storage.
pub(super) fn check_bounds(
    storage: &Storage,
    dtype: DType,
    shape: &[usize],
    strides: &[usize],
    offset: usize,
) -> Result<()> {
    let name = storage.name();
    ensure!(
        shape.len() == strides.len(),
        invalid!("{name}: strides {strides:?} do not match shape {shape:?}")
    );
    if shape.contains(&0) {
        return Ok(());
    }
    let last = shape
        .iter()
        .zip(strides)
        .try_fold(offset, |last, (&dim, &stride)| last.checked_add((dim - 1).checked_mul(stride)?));
    let end = last.and_then(|last| last.checked_add(1)?.checked_mul(dtype.size()));
    ensure!(
        end.is_some_and(|end| end as u64 <= storage.len()),
        invalid!(
            "{name}: a {dtype} tensor of shape {shape:?}, strides {strides:?} and offset {offset} \
             lies outside its storage of {} bytes",
            storage.len()
        )
    );
    Ok(())
}
