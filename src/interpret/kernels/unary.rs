//! Elementwise nodes of one operand.

use super::binary::{add, multiply};
use crate::base::error::{ensure, invalid};
use crate::interpret::parallel::in_pieces;
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

/// Applies a function whose result is floating, also for integers.
pub fn float(x: &Tensor, function: impl Fn(f32) -> f32 + Sync) -> Tensor {
    map_floats(x, &|values| {
        for value in values {
            *value = function(*value);
        }
    })
}

/// Only the loop is compiled once per function.
fn map_floats(x: &Tensor, apply: &(dyn Fn(&mut [f32]) + Sync)) -> Tensor {
    let mut values = x.floats().into_owned();
    in_pieces(&mut values, 1, &|_, piece| apply(piece));
    Tensor::from_floats(x.dtype.or_float(), x.shape(), values)
}

/// Applies a function that keeps the dtype.
fn numeric(x: &Tensor, on_float: impl Fn(f32) -> f32 + Sync, on_int: fn(i64) -> i64) -> Tensor {
    if x.dtype.is_float() { float(x, on_float) } else { integer(x, on_int) }
}

fn integer(x: &Tensor, function: fn(i64) -> i64) -> Tensor {
    Tensor::from_ints(x.dtype, x.shape(), x.ints().iter().map(|&value| function(value)).collect())
}

/// Applies a rounding function, which leaves integers alone.
pub fn whole(x: &Tensor, function: fn(f32) -> f32) -> Tensor {
    numeric(x, function, |value| value)
}

pub fn abs(x: &Tensor) -> Tensor {
    numeric(x, f32::abs, i64::wrapping_abs)
}

pub fn square(x: &Tensor) -> Tensor {
    numeric(x, |value| value * value, |value| value.wrapping_mul(value))
}

/// NaN gives 0.
pub fn sign(x: &Tensor) -> Tensor {
    numeric(x, |value| f32::from(i8::from(value > 0.0) - i8::from(value < 0.0)), i64::signum)
}

pub fn negate(x: &Tensor) -> Result<Tensor> {
    ensure!(x.dtype != DType::Bool, invalid!("cannot negate bool"));
    Ok(numeric(x, |value| -value, i64::wrapping_neg))
}

pub fn logical_not(x: &Tensor) -> Tensor {
    integer(&x.cast(DType::Bool), |value| value ^ 1)
}

pub fn bitwise_invert(x: &Tensor) -> Result<Tensor> {
    ensure!(!x.dtype.is_float(), invalid!("needs integers or bool, not {}", x.dtype));
    Ok(if x.dtype == DType::Bool { logical_not(x) } else { integer(x, |value| !value) })
}

pub fn round(x: &Tensor, decimals: i32) -> Result<Tensor> {
    if decimals == 0 {
        return Ok(whole(x, f32::round_ties_even));
    }
    let scale = 10f64.powi(decimals) as f32;
    let constant = |value| Tensor::scalar(x.dtype.or_float(), value);
    let rounded = float(&multiply(x, &constant(scale))?, f32::round_ties_even);
    Ok(multiply(&rounded, &constant(1.0 / scale))?.cast(x.dtype))
}

pub fn sigmoid(x: &Tensor) -> Tensor {
    float(x, |value| {
        let tail = 1.0 / (1.0 + value.abs().exp());
        if value < 0.0 { tail } else { 1.0 - tail }
    })
}

pub fn silu(x: &Tensor) -> Result<Tensor> {
    multiply(x, &sigmoid(x))
}

/// Every step and constant is rounded to the operand's dtype.
pub fn gelu(x: &Tensor, approximation: &str) -> Result<Tensor> {
    let times = |factor, y: &Tensor| multiply(&Tensor::scalar(x.dtype, factor), y);
    let odd_part = if approximation == "tanh" {
        let cubic = add(x, &times(0.044715, &multiply(x, &square(x))?)?)?;
        float(&times(std::f32::consts::FRAC_2_PI.sqrt(), &cubic)?, f32::tanh)
    } else {
        float(&times(std::f32::consts::FRAC_1_SQRT_2, x)?, libm::erff)
    };
    times(0.5, &multiply(x, &add(&Tensor::scalar(x.dtype, 1.0), &odd_part)?)?)
}
