//! Nodes that make a tensor from scalars.

use super::binary::select;
use crate::base::error::{ensure, invalid};
use crate::interpret::layout::{element_count, shape_of};
use crate::interpret::tensor::{Tensor, round_to};
use crate::serialize::limits;
use crate::{DType, Result};

/// The runtime's guard on what it allocates itself, which also rejects empty shapes.
pub fn check_allocation(shape: &[usize], dtype: DType) -> Result<()> {
    let count = element_count(shape)?;
    ensure!(count > 0, invalid!("the runtime cannot allocate the empty shape {shape:?}"));
    let len = count as u64 * dtype.size() as u64;
    limits::check_allocation(len, format_args!("{dtype} of shape {shape:?}"))
}

/// Fills a shape with a value, which has to fit an integer dtype.
pub fn fill(shape: &[usize], value: f32, dtype: DType) -> Result<Tensor> {
    if dtype.is_integer() {
        let (least, greatest) = dtype.integer_range();
        ensure!(
            !value.is_nan() && (least.into()..=greatest.into()).contains(&(value as i128)),
            invalid!("converting the fill value {value} to {dtype} is undefined")
        );
    }
    Tensor::filled(dtype, shape, value)
}

pub fn full(sizes: &[i32], value: f32, dtype: DType) -> Result<Tensor> {
    let shape = shape_of(sizes)?;
    check_allocation(&shape, dtype)?;
    fill(&shape, value, dtype)
}

/// Floats come from repeated addition, so halves stall early.
pub fn arange(start: i32, stop: i32, step: i32, dtype: DType) -> Result<Tensor> {
    ensure!(step != 0, invalid!("the step is zero"));
    ensure!(dtype != DType::Bool, invalid!("cannot count in bool"));
    let count = ((f64::from(stop) - f64::from(start)) / f64::from(step)).ceil() as usize;
    check_allocation(&[count], dtype)?;
    if dtype.is_float() {
        let first = round_to(dtype, start as f32);
        let step = round_to(dtype, start as f32 + step as f32) - first;
        let values = std::iter::successors(Some(first), |last| Some(round_to(dtype, last + step)));
        return Ok(Tensor::from_floats(dtype, &[count], values.take(count).collect()));
    }
    let values = (0..count as i64).map(|i| i64::from(start) + i * i64::from(step));
    Ok(Tensor::from_ints(dtype, &[count], values.collect()))
}

/// True on and below the given diagonal.
pub fn lower_mask(rows: usize, columns: usize, diagonal: i64) -> Result<Tensor> {
    let below = |i: usize| i64::from((i % columns) as i64 <= (i / columns) as i64 + diagonal);
    let values = (0..element_count(&[rows, columns])?).map(below).collect();
    Ok(Tensor::from_ints(DType::Bool, &[rows, columns], values))
}

pub fn tri(rows: i32, columns: i32, diagonal: i32, dtype: DType) -> Result<Tensor> {
    let shape = shape_of(&[rows, columns])?;
    check_allocation(&shape, dtype)?;
    Ok(lower_mask(shape[0], shape[1], diagonal.into())?.cast(dtype))
}

fn lower_mask_for(x: &Tensor, diagonal: i64) -> Result<Tensor> {
    match *x.shape() {
        [.., rows, columns] => lower_mask(rows, columns, diagonal),
        _ => Err(invalid!("needs a matrix, not shape {:?}", x.shape())),
    }
}

pub fn tril(x: &Tensor, diagonal: i32) -> Result<Tensor> {
    select(&lower_mask_for(x, diagonal.into())?, x, &Tensor::scalar(x.dtype, 0.0))
}

pub fn triu(x: &Tensor, diagonal: i32) -> Result<Tensor> {
    select(&lower_mask_for(x, i64::from(diagonal) - 1)?, &Tensor::scalar(x.dtype, 0.0), x)
}
