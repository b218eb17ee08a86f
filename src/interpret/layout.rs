//! Shapes, and where a view's elements lie in its storage.

use crate::Result;
use crate::base::error::{ensure, invalid, over_limit};

/// The most elements in one tensor: 4 GiB of float32.
const MAX_ELEMENTS: usize = 1 << 30;

/// The number of elements of a shape. Fails above the limit, so that later arithmetic on the
/// shape cannot overflow.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let volume = shape.iter().try_fold(1usize, |volume, &size| volume.checked_mul(size.max(1)));
    ensure!(
        volume.is_some_and(|volume| volume <= MAX_ELEMENTS),
        over_limit!("shape {shape:?} is over the interpreter's limit of {MAX_ELEMENTS} elements")
    );
    Ok(shape.iter().product())
}

/// A shape from signed sizes.
pub fn shape_of(sizes: &[i32]) -> Result<Vec<usize>> {
    let size = |&size| usize::try_from(size).map_err(|_| invalid!("negative size in {sizes:?}"));
    sizes.iter().map(size).collect()
}

/// A position among `count`, where negative ones count from the end.
pub fn wrap_index(index: i64, count: usize) -> Option<usize> {
    let wrapped = if index < 0 { index + count as i64 } else { index };
    usize::try_from(wrapped).ok().filter(|&wrapped| wrapped < count)
}

pub fn axis_of(axis: i32, rank: usize) -> Result<usize> {
    wrap_index(axis.into(), rank).ok_or_else(|| invalid!("no axis {axis} in rank {rank}"))
}

pub fn distinct_axes(axes: &[i32], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = axis_of(axis, rank)?;
        ensure!(!found.contains(&axis), invalid!("an axis is repeated in {axes:?}"));
        found.push(axis);
    }
    Ok(found)
}

pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        }
        ensure!(other == 1 || other == *size, invalid!("shapes {a:?} and {b:?} do not broadcast"));
    }
    Ok(shape)
}

/// Evenly spaced positions in storage.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

impl Run {
    pub fn single(start: usize) -> Self {
        Self { start, step: 1, len: 1 }
    }

    pub fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.len as isize).map(move |i| self.start.wrapping_add_signed(i * self.step))
    }
}

/// A strided view. Unless it is empty, all its positions lie inside its storage.
#[derive(Clone, Debug)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
}

impl Layout {
    /// Row-major order, for a shape that has passed [`element_count`].
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { shape: shape.to_vec(), strides, offset: 0 }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size and stride of each axis, with neighbours merged wherever one stride spans both.
    fn merged_axes(&self) -> Vec<(usize, isize)> {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            match merged.last_mut() {
                _ if size == 1 => {}
                Some(last) if last.1 == stride * size as isize => *last = (last.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        merged
    }

    /// The distance between consecutive elements, if it is the same throughout.
    pub fn uniform_step(&self) -> Option<isize> {
        match self.merged_axes()[..] {
            _ if self.len() <= 1 => Some(1),
            [(_, step)] => Some(step),
            _ => None,
        }
    }

    pub fn is_dense(&self) -> bool {
        self.uniform_step() == Some(1)
    }

    pub fn is_reversed(&self) -> bool {
        self.merged_axes().iter().any(|&(_, stride)| stride < 0)
    }

    /// Visits every position in row-major order.
    pub fn for_each_run(&self, visit: &mut dyn FnMut(Run)) {
        if self.len() == 0 {
            return;
        }
        let mut outer = self.merged_axes();
        let (len, step) = outer.pop().unwrap_or((1, 1));
        let mut counters = vec![0; outer.len()];
        let mut start = self.offset;
        for _ in 0..self.len() / len {
            visit(Run { start, step, len });
            for (counter, &(size, stride)) in counters.iter_mut().zip(&outer).rev() {
                *counter += 1;
                start = start.wrapping_add_signed(stride);
                if *counter < size {
                    break;
                }
                *counter = 0;
                start = start.wrapping_add_signed(-stride * size as isize);
            }
        }
    }

    pub fn positions(&self) -> Vec<usize> {
        let mut positions = Vec::with_capacity(self.len());
        self.for_each_run(&mut |run| positions.extend(run.positions()));
        positions
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        ensure!(
            broadcast_shapes(&self.shape, shape)? == shape,
            invalid!("shape {:?} does not broadcast to {shape:?}", self.shape)
        );
        element_count(shape)?;
        let mut strides = vec![0; shape.len() - self.shape.len()];
        let own = self.shape.iter().zip(&self.strides);
        strides.extend(own.map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
        Ok(Self { shape: shape.to_vec(), strides, offset: self.offset })
    }

    /// The given axes in the given order, at index 0 of all others.
    pub fn with_axes(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// All axes but the given ones.
    pub fn other_axes(&self, axes: &[usize]) -> Vec<usize> {
        (0..self.shape.len()).filter(|axis| !axes.contains(axis)).collect()
    }

    /// Only the indices `kept` along an axis.
    pub fn narrowed(&self, axis: usize, kept: Run) -> Self {
        let mut layout = self.clone();
        layout.shape[axis] = kept.len;
        layout.offset = self.offset.wrapping_add_signed(kept.start as isize * self.strides[axis]);
        if kept.len > 1 {
            layout.strides[axis] *= kept.step;
        }
        layout
    }

    /// The same elements in a shape of equal size, where that needs no copy.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::dense(shape) };
        if let Some(step) = self.uniform_step() {
            layout.strides.iter_mut().for_each(|stride| *stride *= step);
            return Some(layout);
        }
        let mut old = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1);
        for (size, stride) in shape.iter().zip(&mut layout.strides).filter(|new| *new.0 != 1) {
            *stride = *old.next().filter(|old| old.0 == size)?.1;
        }
        Some(layout)
    }
}
