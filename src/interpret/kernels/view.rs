//! Nodes that rearrange one tensor, mostly without copying it.

use super::create::check_allocation;
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::interpret::layout::{Layout, Run, axis_of, distinct_axes, element_count, shape_of};
use crate::interpret::tensor::Tensor;

/// One size may be -1, for whatever the others leave.
pub fn reshape(x: &Tensor, sizes: &[i32]) -> Result<Tensor> {
    let mut sizes = sizes.to_vec();
    if let Some(open) = sizes.iter().position(|&size| size == -1) {
        sizes[open] = 1;
        let rest = x.len().checked_div(element_count(&shape_of(&sizes)?)?);
        sizes[open] =
            rest.ok_or_else(|| invalid!("cannot infer a size beside a size of 0"))? as i32;
    }
    x.reshape(&shape_of(&sizes)?)
}

/// A size of -1 keeps the operand's.
pub fn broadcast_to(x: &Tensor, sizes: &[i32]) -> Result<Tensor> {
    let mut sizes = sizes.to_vec();
    for (size, &own) in sizes.iter_mut().rev().zip(x.shape().iter().rev()) {
        if *size == -1 {
            *size = own as i32;
        }
    }
    x.broadcast(&shape_of(&sizes)?)
}

pub fn expand_dims(x: &Tensor, axis: i32) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    shape.insert(axis_of(axis, x.rank() + 1)?, 1);
    x.reshape(&shape)
}

/// Drops those of the axes that have size 1; with none given, all that do.
pub fn squeeze(x: &Tensor, axes: &[i32]) -> Result<Tensor> {
    let mut named = if axes.is_empty() { (0..x.rank() as i32).collect() } else { axes.to_vec() };
    named.retain(|&axis| axis_of(axis, x.rank()).is_ok_and(|axis| x.shape()[axis] == 1));
    Ok(x.permute(&x.layout.other_axes(&distinct_axes(&named, x.rank())?)))
}

pub fn transpose(x: &Tensor, order: &[i32]) -> Result<Tensor> {
    ensure!(order.len() == x.rank(), invalid!("{order:?} does not permute {} axes", x.rank()));
    Ok(x.permute(&distinct_axes(order, x.rank())?))
}

pub fn flip(x: &Tensor, axes: &[i32]) -> Result<Tensor> {
    let reverse = |layout: Layout, axis: usize| {
        let len = layout.shape[axis];
        layout.narrowed(axis, Run { start: len.saturating_sub(1), step: -1, len })
    };
    Ok(x.view(distinct_axes(axes, x.rank())?.into_iter().fold(x.layout.clone(), reverse)))
}

/// The indices that Python's `start:stop:step` picks among `size`. The step is not zero.
pub fn slice_indices(size: usize, start: i64, stop: i64, step: i32) -> Run {
    let (size, step) = (size as i64, i64::from(step));
    let least = if step < 0 { -1 } else { 0 };
    let clamp = |at: i64| (if at < 0 { at + size } else { at }).clamp(least, size + least);
    let span = (clamp(stop) - clamp(start)) * step.signum();
    Run {
        start: clamp(start).max(0) as usize,
        step: step as isize,
        len: (span.max(0) as u64).div_ceil(step.unsigned_abs()) as usize,
    }
}

pub fn slice(x: &Tensor, axis: i32, start: i64, stop: i64, step: i32) -> Result<Tensor> {
    ensure!(step != 0, invalid!("the step is zero"));
    let axis = axis_of(axis, x.rank())?;
    let view = x.view(x.layout.narrowed(axis, slice_indices(x.shape()[axis], start, stop, step)));
    // MLX gives an empty slice no memory.
    Ok(if view.len() == 0 { view.copied() } else { view })
}

/// One size is the length of every piece. Of several, the last is ignored.
pub fn split(x: &Tensor, sizes: &[i32], axis: i32, count: usize) -> Result<Vec<Tensor>> {
    let total = x.shape()[axis_of(axis, x.rank())?];
    let pieces = match *sizes {
        [size] if size > 0 => total.div_ceil(size as usize).max(1),
        [] | [_] => return Err(invalid!("cannot split into sizes {sizes:?}")),
        _ => sizes.len(),
    };
    ensure!(pieces == count, invalid!("gives {pieces} pieces, but has {count} results"));
    let mut stop = 0;
    let piece = |i: usize| {
        let start = stop;
        stop = if i + 1 == count { total as i64 } else { start + sizes[i % sizes.len()] as i64 };
        slice(x, axis, start, stop, 1)
    };
    (0..count).map(piece).collect()
}

/// Strides and offset count in the operand's row-major order.
pub fn as_strided(x: &Tensor, sizes: &[i32], strides: &[i32], offset: u64) -> Result<Tensor> {
    let shape = shape_of(sizes)?;
    ensure!(shape.len() == strides.len(), invalid!("strides {strides:?} do not fit {shape:?}"));
    let flat = x.reshape(&[x.len()])?;
    ensure!(flat.layout.is_dense(), invalid!("the operand is a view that needs Contiguous first"));
    if element_count(&shape)? == 0 {
        return Ok(flat.view(Layout::dense(&shape)));
    }
    let (mut first, mut last) = (i128::from(offset), i128::from(offset));
    for (&size, &stride) in sizes.iter().zip(strides) {
        let reach = i128::from(size - 1) * i128::from(stride);
        *(if reach < 0 { &mut first } else { &mut last }) += reach;
    }
    ensure!(
        first >= 0 && last < flat.len() as i128,
        invalid!("reads elements {first} to {last} of only {}", flat.len())
    );
    let strides = strides.iter().map(|&stride| stride as isize).collect();
    Ok(flat.view(Layout { shape, strides, offset: flat.layout.offset + offset as usize }))
}

/// Makes an axis `times` as long, by a broadcast axis just outside it or just inside it.
fn stretch(x: &Tensor, axis: usize, times: usize, new_axis: usize) -> Result<Tensor> {
    let spread = expand_dims(x, new_axis as i32)?;
    let mut shape = spread.shape().to_vec();
    shape[new_axis] = times;
    let spread = spread.broadcast(&shape)?;
    shape.remove(new_axis);
    shape[axis] *= times;
    spread.reshape(&shape)
}

pub fn repeat(x: &Tensor, times: i32, axis: i32) -> Result<Tensor> {
    let axis = axis_of(axis, x.rank())?;
    let repeated = stretch(x, axis, shape_of(&[times])?[0], axis + 1)?;
    check_allocation(repeated.shape(), x.dtype)?;
    Ok(repeated)
}

pub fn tile(x: &Tensor, counts: &[i32]) -> Result<Tensor> {
    let mut shape = vec![1; counts.len().saturating_sub(x.rank())];
    shape.extend(x.shape());
    let mut tiled = x.reshape(&shape)?;
    for (axis, times) in (0..shape.len()).rev().zip(shape_of(counts)?.into_iter().rev()) {
        tiled = stretch(&tiled, axis, times, axis)?;
    }
    Ok(tiled)
}
