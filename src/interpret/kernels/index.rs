//! Gathers and scatters. The runtime checks none of their tensor indices; here all are checked.

use super::create::check_allocation;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::interpret::layout::{
    Layout, Run, axis_of, broadcast_shapes, distinct_axes, element_count, shape_of, wrap_index,
};
use crate::interpret::tensor::{Tensor, round_to};
use crate::{DType, Error, Result};

const MAX_INDEX_TENSORS_ON_METAL: usize = 20;

pub fn out_of_range(index: i64, size: usize) -> Error {
    invalid!("index {index} is out of range for size {size}")
}

/// Moves each storage position along an axis by its index. From there, `reach` entries must exist.
fn advance(
    positions: &mut [usize],
    indices: &Tensor,
    (size, stride): (usize, isize),
    reach: usize,
) -> Result<()> {
    ensure!(indices.dtype.is_integer(), invalid!("cannot index with {}", indices.dtype));
    for (position, &index) in positions.iter_mut().zip(&*indices.ints()) {
        let at = wrap_index(index, size).filter(|at| at + reach <= size);
        let at = at.ok_or_else(|| out_of_range(index, size))?;
        *position = position.wrapping_add_signed(at as isize * stride);
    }
    Ok(())
}

/// For each entry of the broadcast indices, the block of shape `block` that starts there.
fn gather_blocks(
    x: &Tensor,
    indices: &[Tensor],
    axes: &[usize],
    block: &[usize],
) -> Result<Tensor> {
    let mut outer = Vec::new();
    for index in indices {
        outer = broadcast_shapes(&outer, index.shape())?;
    }
    let shape = [&outer, block].concat();
    element_count(&shape)?;
    let mut starts = vec![x.layout.offset; outer.iter().product()];
    for (index, &axis) in indices.iter().zip(axes) {
        let along = (x.shape()[axis], x.layout.strides[axis]);
        advance(&mut starts, &index.broadcast(&outer)?, along, block[axis])?;
    }
    let mut runs = Vec::new();
    let block = Layout { shape: block.to_vec(), strides: x.layout.strides.clone(), offset: 0 };
    block.for_each_run(&mut |run| runs.push(run));
    Ok(x.collect(&shape, &|visit| {
        for &start in &starts {
            runs.iter().for_each(|run| visit(Run { start: start.wrapping_add(run.start), ..*run }));
        }
    }))
}

pub fn gather(x: &Tensor, indices: &[Tensor], axes: &[i32], sizes: &[i32]) -> Result<Tensor> {
    ensure!(
        indices.len() == axes.len() && axes.iter().all(|&axis| axis >= 0),
        invalid!("axes {axes:?} are not one non-negative axis per index tensor")
    );
    ensure!(
        indices.len() <= MAX_INDEX_TENSORS_ON_METAL,
        over_limit!("Metal takes at most {MAX_INDEX_TENSORS_ON_METAL} index tensors")
    );
    let block = shape_of(sizes)?;
    ensure!(
        block.len() == x.rank() && block.iter().zip(x.shape()).all(|(part, all)| part <= all),
        invalid!("slice sizes {block:?} do not fit shape {:?}", x.shape())
    );
    check_allocation(&block, x.dtype)?;
    gather_blocks(x, indices, &distinct_axes(axes, x.rank())?, &block)
}

/// Replaces an axis by the axes of the indices.
pub fn take(x: &Tensor, indices: &Tensor, axis: i32) -> Result<Tensor> {
    let axis = axis_of(axis, x.rank())?;
    ensure!(x.len() > 0 || indices.len() == 0, invalid!("cannot take from an empty tensor"));
    let mut block = x.shape().to_vec();
    block[axis] = 1;
    let blocks = gather_blocks(x, std::slice::from_ref(indices), &[axis], &block)?;
    let outer = indices.rank();
    let order = (outer..outer + axis).chain(0..outer).chain(outer + axis + 1..blocks.rank());
    Ok(blocks.permute(&order.collect::<Vec<_>>()))
}

/// One entry of an axis, which is dropped.
pub fn take_one(x: &Tensor, index: i32, axis: i32) -> Result<Tensor> {
    let axis = axis_of(axis, x.rank())?;
    ensure!(x.len() > 0, invalid!("cannot take from an empty tensor"));
    let size = x.shape()[axis];
    let at = wrap_index(index.into(), size).ok_or_else(|| out_of_range(index.into(), size))?;
    Ok(x.narrow(axis, at, 1).permute(&x.layout.other_axes(&[axis])))
}

/// Broadcasts two tensors of one rank against each other, except along an axis.
fn broadcast_beside(x: &Tensor, indices: &Tensor, axis: usize) -> Result<(Tensor, Tensor)> {
    ensure!(
        x.rank() == indices.rank(),
        invalid!("indices of shape {:?} do not fit {:?}", indices.shape(), x.shape())
    );
    let mut shape = x.shape().to_vec();
    shape[axis] = 1;
    let mut shape = broadcast_shapes(&shape, indices.shape())?;
    let indices = indices.broadcast(&shape)?;
    shape[axis] = x.shape()[axis];
    Ok((x.broadcast(&shape)?, indices))
}

/// The position in `layout` that each index names.
fn positions_along(layout: &Layout, indices: &Tensor, axis: usize) -> Result<Vec<usize>> {
    let mut lanes = Layout { shape: indices.shape().to_vec(), ..layout.clone() };
    lanes.strides[axis] = 0;
    let mut positions = lanes.positions();
    advance(&mut positions, indices, (layout.shape[axis], layout.strides[axis]), 1)?;
    Ok(positions)
}

pub fn take_along_axis(x: &Tensor, indices: &Tensor, axis: i32) -> Result<Tensor> {
    let axis = axis_of(axis, x.rank())?;
    let (x, indices) = broadcast_beside(x, indices, axis)?;
    let positions = positions_along(&x.layout, &indices, axis)?;
    Ok(x.collect(indices.shape(), &|visit| positions.iter().for_each(|&at| visit(Run::single(at)))))
}

pub fn scatter_add(x: &Tensor, indices: &Tensor, updates: &Tensor, axis: i32) -> Result<Tensor> {
    ensure!(x.dtype != DType::I64, unsupported!("Metal cannot scatter into int64"));
    let axis = axis_of(axis, x.rank())?;
    let indices = indices.broadcast(&broadcast_shapes(indices.shape(), updates.shape())?)?;
    let (x, indices) = broadcast_beside(x, &indices, axis)?;
    let updates = updates.cast(x.dtype).broadcast(indices.shape())?;
    let positions = positions_along(&Layout::dense(x.shape()), &indices, axis)?;
    if x.dtype.is_float() {
        let mut sums = x.floats().into_owned();
        for (&at, update) in positions.iter().zip(&*updates.floats()) {
            sums[at] = round_to(x.dtype, sums[at] + update);
        }
        return Ok(Tensor::from_floats(x.dtype, x.shape(), sums));
    }
    let mut sums = x.ints().into_owned();
    for (&at, &update) in positions.iter().zip(&*updates.ints()) {
        sums[at] = sums[at].wrapping_add(update);
    }
    Ok(Tensor::from_ints(x.dtype, x.shape(), sums))
}
