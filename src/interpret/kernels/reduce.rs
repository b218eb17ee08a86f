//! Reductions and running totals.

use std::ops::Range;

use super::binary::{self, greater_of, lesser_of};
use super::unary;
use crate::base::error::{ensure, invalid, unsupported};
use crate::interpret::layout::{axis_of, distinct_axes};
use crate::interpret::tensor::{Tensor, round_to};
use crate::{DType, Result};

/// A tensor seen as one lane of elements for each index of the axes that are not reduced.
pub struct Lanes {
    /// The operand with the reduced axes last.
    pub values: Tensor,
    /// The elements in one lane.
    pub len: usize,
    count: usize,
    order: Vec<usize>,
    kept_shape: Vec<usize>,
    reduced_shape: Vec<usize>,
}

impl Lanes {
    /// No axes means all.
    pub fn new(x: &Tensor, axes: &[i32]) -> Result<Self> {
        ensure!(
            !x.layout.is_reversed(),
            unsupported!("Metal misreads a reversed view here; it needs Contiguous first")
        );
        let mut axes = distinct_axes(axes, x.rank())?;
        if axes.is_empty() {
            axes.extend(0..x.rank());
        }
        let mut order = x.layout.other_axes(&axes);
        let reduced_shape = x.layout.with_axes(&order).shape;
        let mut kept_shape = x.shape().to_vec();
        axes.iter().for_each(|&axis| kept_shape[axis] = 1);
        order.extend(&axes);
        Ok(Self {
            values: x.permute(&order),
            len: x.layout.with_axes(&axes).len(),
            count: reduced_shape.iter().product(),
            order,
            kept_shape,
            reduced_shape,
        })
    }

    pub fn of_nonempty(x: &Tensor, axes: &[i32]) -> Result<Self> {
        ensure!(x.len() > 0, invalid!("cannot reduce the empty shape {:?}", x.shape()));
        Self::new(x, axes)
    }

    /// Where each lane lies among the row-major `values`.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(|lane| lane * self.len..(lane + 1) * self.len)
    }

    /// The shape of a result with one element per lane.
    pub fn shape(&self, keepdims: bool) -> &[usize] {
        if keepdims { &self.kept_shape } else { &self.reduced_shape }
    }

    /// Puts a result that is shaped like `values` back into the operand's order of axes.
    pub fn restore(&self, result: &Tensor) -> Tensor {
        let mut inverse = vec![0; self.order.len()];
        self.order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        result.permute(&inverse).contiguous()
    }

    pub fn floats(&self, keepdims: bool, dtype: DType, reduce: &dyn Fn(&[f32]) -> f32) -> Tensor {
        let values = self.values.floats();
        let results = self.ranges().map(|lane| reduce(&values[lane])).collect();
        Tensor::from_floats(dtype, self.shape(keepdims), results)
    }

    fn ints(&self, keepdims: bool, dtype: DType, start: i64, step: fn(i64, i64) -> i64) -> Tensor {
        let values = self.values.ints();
        let results = self.ranges().map(|lane| values[lane].iter().copied().fold(start, step));
        Tensor::from_ints(dtype, self.shape(keepdims), results.collect())
    }
}

/// Integers of up to 32 bits add up in 32 bits. A scalar has no axis and is left alone.
fn total_dtype(x: &Tensor) -> DType {
    match x.dtype {
        DType::Bool | DType::I8 | DType::I16 if x.rank() > 0 => DType::I32,
        DType::U8 | DType::U16 if x.rank() > 0 => DType::U32,
        other => other,
    }
}

pub fn precise_sum(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |sum, &value| sum + f64::from(value)) as f32
}

/// Halves add up in half precision, one after another.
pub fn sum(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let (lanes, dtype) = (Lanes::new(x, axes)?, total_dtype(x));
    let half_sum = |lane: &[f32]| lane.iter().fold(0.0, |sum, value| round_to(dtype, sum + value));
    Ok(match dtype {
        DType::F32 => lanes.floats(keepdims, dtype, &precise_sum),
        DType::F16 | DType::BF16 => lanes.floats(keepdims, dtype, &half_sum),
        _ => lanes.ints(keepdims, dtype, 0, i64::wrapping_add),
    })
}

/// MLX 0.32 does not widen the product of a single element.
pub fn product(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let lanes = Lanes::new(x, axes)?;
    let dtype = if lanes.len == 1 { x.dtype } else { total_dtype(x) };
    if !dtype.is_float() {
        return Ok(lanes.ints(keepdims, dtype, 1, i64::wrapping_mul));
    }
    let step = |product: f32, value: &f32| round_to(dtype, product * value);
    Ok(lanes.floats(keepdims, dtype, &|lane| lane.iter().fold(1.0, step)))
}

pub fn max(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let lanes = Lanes::of_nonempty(x, axes)?;
    if !x.dtype.is_float() {
        return Ok(lanes.ints(keepdims, x.dtype, i64::MIN, i64::max));
    }
    Ok(lanes.floats(keepdims, x.dtype, &|lane| lane.iter().copied().fold(lane[0], greater_of)))
}

pub fn min(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let lanes = Lanes::of_nonempty(x, axes)?;
    if !x.dtype.is_float() {
        return Ok(lanes.ints(keepdims, x.dtype, i64::MAX, i64::min));
    }
    Ok(lanes.floats(keepdims, x.dtype, &|lane| lane.iter().copied().fold(lane[0], lesser_of)))
}

/// MLX 0.32 tests the bits of a float, so -0.0 counts as true.
fn truth_lanes(x: &Tensor, axes: &[i32]) -> Result<Lanes> {
    let mut lanes = Lanes::new(x, axes)?;
    if x.dtype.is_float() {
        lanes.values = unary::float(&lanes.values, |value| f32::from(value.to_bits() != 0));
    }
    lanes.values = lanes.values.cast(DType::Bool);
    Ok(lanes)
}

pub fn any(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    Ok(truth_lanes(x, axes)?.ints(keepdims, DType::Bool, 0, i64::max))
}

pub fn all(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    Ok(truth_lanes(x, axes)?.ints(keepdims, DType::Bool, 1, i64::min))
}

/// Multiplies the sum by a reciprocal that is rounded to the dtype.
pub fn mean(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let share = Tensor::scalar(x.dtype.or_float(), 1.0 / Lanes::new(x, axes)?.len as f32);
    binary::multiply(&sum(x, axes, keepdims)?, &share)
}

pub fn variance(x: &Tensor, axes: &[i32], keepdims: bool, ddof: i32) -> Result<Tensor> {
    let squares = unary::square(&binary::subtract(x, &mean(x, axes, true)?)?);
    if ddof == 0 {
        return mean(&squares, axes, keepdims);
    }
    let count = round_to(squares.dtype, Lanes::new(x, axes)?.len as f32);
    let freedom = Tensor::scalar(squares.dtype, (count - ddof as f32).max(0.0));
    binary::divide(&sum(&squares, axes, keepdims)?, &freedom)
}

pub fn deviation(x: &Tensor, axes: &[i32], keepdims: bool, ddof: i32) -> Result<Tensor> {
    Ok(unary::float(&variance(x, axes, keepdims, ddof)?, f32::sqrt))
}

/// No axes means none. Only along the last axis do halves add up in float32.
pub fn log_sum_exp(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let (lanes, dtype) = (Lanes::of_nonempty(x, axes)?, x.dtype.or_float());
    let Some(&last) = axes.last() else { return Ok(x.cast(dtype)) };
    let last = axis_of(last, x.rank())?;
    let fused = last + 1 == x.rank() && lanes.len == x.shape()[last];
    ensure!(
        !fused || keepdims || axes.len() == 1,
        unsupported!("runtimes differ on dropping the size-1 axes among {axes:?}; set keepdims")
    );
    let working = if fused { DType::F32 } else { dtype };
    let round = |value| round_to(working, value);
    Ok(lanes.floats(keepdims, dtype, &|lane| {
        let peak = lane.iter().copied().fold(lane[0], greater_of);
        let step = |sum: f32, value: &f32| round(sum + round(round(value - peak).exp()));
        if peak.is_infinite() { peak } else { round(lane.iter().fold(0.0, step).ln()) + peak }
    }))
}

/// How a running total goes along its axis.
#[derive(Clone, Copy)]
pub struct Direction {
    pub reverse: bool,
    pub inclusive: bool,
}

fn run_along<T: Copy>(
    mut values: Vec<T>,
    lanes: &Lanes,
    direction: Direction,
    start: T,
    step: &dyn Fn(T, T) -> T,
) -> Vec<T> {
    for lane in lanes.ranges() {
        let mut total = start;
        for i in 0..lane.len() {
            let at = if direction.reverse { lane.end - 1 - i } else { lane.start + i };
            let next = step(total, values[at]);
            values[at] = if direction.inclusive { next } else { total };
            total = next;
        }
    }
    values
}

fn running(
    x: &Tensor,
    axis: i32,
    direction: Direction,
    on_floats: (f32, &dyn Fn(f32, f32) -> f32),
    on_ints: (i64, &dyn Fn(i64, i64) -> i64),
) -> Result<Tensor> {
    let lanes = Lanes::new(&x.contiguous(), &[axis])?;
    let x = &lanes.values;
    Ok(lanes.restore(&if x.dtype.is_float() {
        let totals = run_along(x.floats().into(), &lanes, direction, on_floats.0, on_floats.1);
        Tensor::from_floats(x.dtype, x.shape(), totals)
    } else {
        let totals = run_along(x.ints().into(), &lanes, direction, on_ints.0, on_ints.1);
        Tensor::from_ints(x.dtype, x.shape(), totals)
    }))
}

/// Keeps every dtype but bool, so narrow integers wrap.
pub fn cumsum(x: &Tensor, axis: i32, direction: Direction) -> Result<Tensor> {
    let x = x.cast(if x.dtype == DType::Bool { DType::I32 } else { x.dtype });
    running(&x, axis, direction, (0.0, &|a, b| round_to(x.dtype, a + b)), (0, &i64::wrapping_add))
}

/// MLX 0.32 drops NaN.
pub fn cummax(x: &Tensor, axis: i32) -> Result<Tensor> {
    let forward = Direction { reverse: false, inclusive: true };
    running(x, axis, forward, (f32::NEG_INFINITY, &f32::max), (i64::MIN, &i64::max))
}
