//! Elementwise nodes of several operands, which are promoted and broadcast.

use std::cmp::Ordering;

use super::unary;
use crate::base::error::{ensure, invalid, unsupported};
use crate::interpret::layout::broadcast_shapes;
use crate::interpret::parallel::in_pieces;
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

fn aligned(a: &Tensor, b: &Tensor, dtype: DType) -> Result<(Tensor, Tensor)> {
    let shape = broadcast_shapes(a.shape(), b.shape())?;
    Ok((a.cast(dtype).broadcast(&shape)?, b.cast(dtype).broadcast(&shape)?))
}

/// Applies a function whose result is floating, also for integers.
pub fn float(a: &Tensor, b: &Tensor, function: impl Fn(f32, f32) -> f32 + Sync) -> Result<Tensor> {
    zip_floats(a, b, &|a, b| {
        for (a, &b) in a.iter_mut().zip(b) {
            *a = function(*a, b);
        }
    })
}

/// Only the loop is compiled once per function.
fn zip_floats(
    a: &Tensor,
    b: &Tensor,
    apply: &(dyn Fn(&mut [f32], &[f32]) + Sync),
) -> Result<Tensor> {
    let (a, b) = aligned(a, b, a.dtype.promote(b.dtype).or_float())?;
    let (mut values, others) = (a.floats().into_owned(), b.floats());
    in_pieces(&mut values, 1, &|start, piece| apply(piece, &others[start..]));
    Ok(Tensor::from_floats(a.dtype, a.shape(), values))
}

pub fn integer(a: &Tensor, b: &Tensor, function: fn(i64, i64) -> i64) -> Result<Tensor> {
    let (a, b) = aligned(a, b, a.dtype.promote(b.dtype))?;
    ensure!(!a.dtype.is_float(), invalid!("needs integers or bool, not {}", a.dtype));
    let values = a.ints().iter().zip(&*b.ints()).map(|(&a, &b)| function(a, b)).collect();
    Ok(Tensor::from_ints(a.dtype, a.shape(), values))
}

fn any_float(a: &Tensor, b: &Tensor) -> bool {
    a.dtype.is_float() || b.dtype.is_float()
}

fn numeric(
    a: &Tensor,
    b: &Tensor,
    on_floats: impl Fn(f32, f32) -> f32 + Sync,
    on_ints: fn(i64, i64) -> i64,
) -> Result<Tensor> {
    if any_float(a, b) { float(a, b, on_floats) } else { integer(a, b, on_ints) }
}

pub fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    numeric(a, b, |a, b| a + b, i64::wrapping_add)
}

pub fn subtract(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    numeric(a, b, |a, b| a - b, i64::wrapping_sub)
}

pub fn multiply(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    numeric(a, b, |a, b| a * b, i64::wrapping_mul)
}

pub fn divide(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    float(a, b, |a, b| a / b)
}

/// The greater value, or NaN if either is.
pub fn greater_of(a: f32, b: f32) -> f32 {
    if a.is_nan() || a > b { a } else { b }
}

/// The lesser value, or NaN if either is.
pub fn lesser_of(a: f32, b: f32) -> f32 {
    if a.is_nan() || a < b { a } else { b }
}

pub fn maximum(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    numeric(a, b, greater_of, i64::max)
}

pub fn minimum(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    numeric(a, b, lesser_of, i64::min)
}

pub fn clip(x: &Tensor, least: Option<&Tensor>, greatest: Option<&Tensor>) -> Result<Tensor> {
    match (least, greatest) {
        (Some(least), Some(greatest)) => minimum(&maximum(x, least)?, greatest),
        (Some(least), None) => maximum(x, least),
        (None, Some(greatest)) => minimum(x, greatest),
        (None, None) => Err(invalid!("needs at least one bound")),
    }
}

pub fn floor_divide(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        a.dtype.is_float(),
        unsupported!("some runtimes do not floor the quotient of an {} dividend", a.dtype)
    );
    Ok(unary::float(&divide(a, b)?, f32::floor))
}

/// The remainder with the sign of the divisor, which is not zero.
pub fn floored_remainder(a: i64, b: i64) -> i64 {
    let rest = a.wrapping_rem(b);
    if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }
}

pub fn remainder(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        any_float(a, b) || !b.ints().contains(&0),
        invalid!("an integer remainder by zero is undefined")
    );
    let on_floats = |a: f32, b: f32| {
        let rest = a % b;
        if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
    };
    numeric(a, b, on_floats, floored_remainder)
}

pub fn power(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        any_float(a, b) || b.ints().iter().all(|&exponent| exponent >= 0),
        invalid!("an integer to a negative power gives 0 or hangs, depending on the back end")
    );
    numeric(a, b, f32::powf, |base, exponent| {
        let bits = (0..i64::BITS - exponent.leading_zeros()).rev();
        bits.fold(1i64, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
        })
    })
}

pub fn log_add_exp(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    float(a, b, |a, b| {
        let (high, low) = (greater_of(a, b), lesser_of(a, b));
        if high.is_infinite() { high } else { high + (low - high).exp().ln_1p() }
    })
}

pub fn logical(a: &Tensor, b: &Tensor, function: fn(i64, i64) -> i64) -> Result<Tensor> {
    integer(&a.cast(DType::Bool), &b.cast(DType::Bool), function)
}

/// True where the operands are ordered and `holds` accepts their order.
pub fn compare(a: &Tensor, b: &Tensor, holds: fn(Ordering) -> bool) -> Result<Tensor> {
    let (a, b) = aligned(a, b, a.dtype.promote(b.dtype))?;
    let values = if a.dtype.is_float() {
        let test = |(a, b): (&f32, &f32)| a.partial_cmp(b).is_some_and(holds).into();
        a.floats().iter().zip(&*b.floats()).map(test).collect()
    } else {
        a.ints().iter().zip(&*b.ints()).map(|(a, b)| holds(a.cmp(b)).into()).collect()
    };
    Ok(Tensor::from_ints(DType::Bool, a.shape(), values))
}

pub fn not_equal(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Ok(unary::logical_not(&compare(a, b, Ordering::is_eq)?))
}

pub fn select(condition: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    fn choose<T: Copy>(condition: &[i64], x: &[T], y: &[T]) -> Vec<T> {
        condition.iter().zip(x).zip(y).map(|((&c, &x), &y)| if c != 0 { x } else { y }).collect()
    }
    let (x, y) = aligned(x, y, x.dtype.promote(y.dtype))?;
    let shape = broadcast_shapes(condition.shape(), x.shape())?;
    let condition = condition.cast(DType::Bool).broadcast(&shape)?;
    let (x, y) = (x.broadcast(&shape)?, y.broadcast(&shape)?);
    Ok(if x.dtype.is_float() {
        Tensor::from_floats(x.dtype, &shape, choose(&condition.ints(), &x.floats(), &y.floats()))
    } else {
        Tensor::from_ints(x.dtype, &shape, choose(&condition.ints(), &x.ints(), &y.ints()))
    })
}
