//! Nodes that assemble a tensor from parts.

use super::create::fill;
use super::view::{expand_dims, slice_indices};
use crate::base::error::{ensure, invalid};
use crate::interpret::layout::{Run, axis_of, shape_of, wrap_index};
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

pub fn concatenate(parts: &[Tensor], axis: i32) -> Result<Tensor> {
    let first = match parts {
        [] => return Err(invalid!("needs at least one operand")),
        [only] => return Ok(only.clone()),
        [first, ..] => first,
    };
    let axis = axis_of(axis, first.rank())?;
    let (mut shape, mut dtype) = (first.shape().to_vec(), first.dtype);
    for part in &parts[1..] {
        let fits = |i: usize| i == axis || part.shape()[i] == shape[i];
        ensure!(
            part.rank() == shape.len() && (0..shape.len()).all(fits),
            invalid!("cannot join {:?} and {:?} along axis {axis}", first.shape(), part.shape())
        );
        shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
        dtype = dtype.promote(part.dtype);
    }
    let mut joined = Tensor::filled(dtype, &shape, 0.0)?;
    let mut start = 0;
    for part in parts {
        let len = part.shape()[axis];
        joined.assign(&joined.layout.narrowed(axis, Run { start, step: 1, len }), part)?;
        start += len;
    }
    Ok(joined)
}

pub fn stack(parts: &[Tensor], axis: i32) -> Result<Tensor> {
    let parts: Vec<_> = parts.iter().map(|part| expand_dims(part, axis)).collect::<Result<_>>()?;
    concatenate(&parts, axis)
}

pub fn roll(x: &Tensor, shifts: &[i32], axes: &[i32]) -> Result<Tensor> {
    ensure!(shifts.len() == axes.len(), invalid!("shifts {shifts:?} do not fit axes {axes:?}"));
    let mut rolled = x.clone();
    for (&shift, &axis) in shifts.iter().zip(axes) {
        let at = axis_of(axis, x.rank())?;
        let size = x.shape()[at];
        let moved = shift.checked_rem_euclid(size as i32).unwrap_or(0) as usize;
        let parts = [rolled.narrow(at, size - moved, moved), rolled.narrow(at, 0, size - moved)];
        rolled = concatenate(&parts, axis)?;
    }
    Ok(rolled)
}

/// `widths` holds a pair for every axis, first axis first.
pub fn pad(x: &Tensor, widths: &[i32], mode: &str, value: f32) -> Result<Tensor> {
    ensure!(widths.len() == 2 * x.rank(), invalid!("widths {widths:?} do not fit {:?}", x.shape()));
    ensure!(matches!(mode, "constant" | "edge"), invalid!("unknown padding mode {mode:?}"));
    let mut padded = x.clone();
    for (axis, pair) in shape_of(widths)?.chunks_exact(2).enumerate() {
        if pair == [0, 0] {
            continue;
        }
        let size = x.shape()[axis];
        let border = |width: usize, edge: usize| {
            let mut shape = padded.shape().to_vec();
            shape[axis] = width;
            if mode == "constant" {
                return fill(&shape, value, x.dtype);
            }
            ensure!(size > 0, invalid!("an empty axis has no edge to repeat"));
            padded.narrow(axis, edge, 1).broadcast(&shape)
        };
        let parts = [border(pair[0], 0)?, padded.clone(), border(pair[1], size.saturating_sub(1))?];
        padded = concatenate(&parts, axis as i32)?;
    }
    Ok(padded)
}

/// Bounds are clamped, so a write past the end is dropped. A failure leaves `target` as it was.
pub fn slice_update(
    target: &mut Tensor,
    update: &Tensor,
    axis: i32,
    [start, stop]: [i32; 2],
    step: i32,
) -> Result<()> {
    ensure!(step >= 1, invalid!("the step is {step}, not positive"));
    let axis = axis_of(axis, target.rank())?;
    let indices = slice_indices(target.shape()[axis], start.into(), stop.into(), step);
    if indices.len == 0 {
        return Ok(());
    }
    *target = std::mem::replace(target, Tensor::scalar(DType::F32, 0.0)).into_writable();
    target.assign(&target.layout.narrowed(axis, indices), update)
}

pub fn index_copy(target: &Tensor, update: &Tensor, indices: &Tensor, axis: i32) -> Result<Tensor> {
    let axis = axis_of(axis, target.rank())?;
    ensure!(
        indices.dtype == DType::I64 && indices.rank() == 1,
        invalid!("needs 1-D int64 indices, not {} {:?}", indices.dtype, indices.shape())
    );
    ensure!(indices.layout.is_dense(), invalid!("the indices are a view that needs Contiguous"));
    ensure!(
        update.rank() == target.rank() && update.shape()[axis] == indices.len(),
        invalid!("an update of shape {:?} does not fit {} indices", update.shape(), indices.len())
    );
    let size = target.shape()[axis];
    let mut updated = target.copied();
    for (i, &index) in indices.ints().iter().enumerate() {
        let at = wrap_index(index, size).ok_or_else(|| super::index::out_of_range(index, size))?;
        let region = updated.layout.narrowed(axis, Run::single(at));
        updated.assign(&region, &update.narrow(axis, i, 1))?;
    }
    Ok(updated)
}
