//! Nodes that give an integer value, which is always an int32.

use super::binary::floored_remainder;
use crate::base::error::{ensure, invalid};
use crate::interpret::layout::axis_of;
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

pub fn to_int32(value: i64) -> Result<i32> {
    i32::try_from(value).map_err(|_| invalid!("{value} overflows the runtime's int32 values"))
}

pub fn modulo(a: i64, b: i64) -> Result<i64> {
    ensure!(b != 0, invalid!("division by zero"));
    Ok(floored_remainder(a, b))
}

pub fn floor_divide(a: i64, b: i64) -> Result<i64> {
    Ok((a - modulo(a, b)?) / b)
}

pub fn size(x: &Tensor, axis: i32) -> Result<i64> {
    Ok(x.shape()[axis_of(axis, x.rank())?] as i64)
}

pub fn item(x: &Tensor) -> Result<i64> {
    ensure!(
        matches!(x.dtype, DType::I32 | DType::I64),
        invalid!("the runtime reads the raw bytes of an int32, but the operand is {}", x.dtype)
    );
    match x.ints()[..] {
        [value] => Ok(value),
        _ => Err(invalid!("needs one element, not shape {:?}", x.shape())),
    }
}
