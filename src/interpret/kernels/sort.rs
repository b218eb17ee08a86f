//! Nodes that order elements. Indices are uint32.

use super::index::{out_of_range, take_along_axis};
use super::reduce::Lanes;
use crate::base::error::{ensure, unsupported};
use crate::interpret::layout::wrap_index;
use crate::interpret::tensor::{Tensor, round_to};
use crate::{DType, Result};

const NAN_KEY: i64 = 1 << 32;

/// An integer that sorts as the float does, with NaN last and both zeros equal.
fn float_key(value: f32) -> i64 {
    let magnitude = i64::from(value.abs().to_bits());
    match value {
        _ if value.is_nan() => NAN_KEY,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

fn keys(x: &Tensor) -> Vec<i64> {
    if x.dtype.is_float() {
        x.floats().iter().copied().map(float_key).collect()
    } else {
        x.ints().into_owned()
    }
}

/// The first index of each lane's greatest or least element. NaN is skipped.
pub fn arg_extreme(x: &Tensor, axis: i32, keepdims: bool, greatest: bool) -> Result<Tensor> {
    let lanes = Lanes::of_nonempty(&x.contiguous(), &[axis])?;
    let keys = keys(&lanes.values);
    let best = |lane: &[i64]| {
        let numbers = (0..lane.len()).filter(|&i| !x.dtype.is_float() || lane[i] != NAN_KEY);
        numbers.min_by_key(|&i| if greatest { !lane[i] } else { lane[i] }).unwrap_or(0) as i64
    };
    let indices = lanes.ranges().map(|lane| best(&keys[lane])).collect();
    Ok(Tensor::from_ints(DType::U32, lanes.shape(keepdims), indices))
}

/// Stable and ascending, with NaN last.
///
/// With a pivot this is a partition, whose sides are in no promised order. Both are reversed, so
/// that a program which counts on their order gives wrong results here too.
pub fn argsort(x: &Tensor, axis: i32, pivot: Option<i32>) -> Result<Tensor> {
    ensure!(x.dtype != DType::Bool, unsupported!("Metal has no kernel that sorts bool"));
    let lanes = Lanes::new(x, &[axis])?;
    ensure!(lanes.len > 0, unsupported!("sorting an empty axis kills the process on the CPU"));
    let place = |k: i32| wrap_index(k.into(), lanes.len).ok_or(out_of_range(k.into(), lanes.len));
    let pivot = pivot.map(place).transpose()?;
    let keys = keys(&lanes.values);
    let mut indices = Vec::with_capacity(keys.len());
    for lane in lanes.ranges() {
        indices.extend(0..lane.len() as i64);
        let (order, keys) = (&mut indices[lane.clone()], &keys[lane]);
        order.sort_by_key(|&i| keys[i as usize]);
        if let Some(pivot) = pivot {
            order[..pivot].reverse();
            order[pivot + 1..].reverse();
        }
    }
    Ok(lanes.restore(&Tensor::from_ints(DType::U32, lanes.values.shape(), indices)))
}

pub fn sort(x: &Tensor, axis: i32, pivot: Option<i32>) -> Result<Tensor> {
    take_along_axis(x, &argsort(x, axis, pivot)?, axis)
}

/// Averages the two middle values. MLX 0.32 sorts NaN last and does not propagate it.
pub fn median(x: &Tensor, axes: &[i32], keepdims: bool) -> Result<Tensor> {
    let mut lanes = Lanes::of_nonempty(x, axes)?;
    let (dtype, len) = (x.dtype.or_float(), lanes.len);
    lanes.values = sort(&lanes.values.reshape(&[x.len() / len, len])?, -1, None)?;
    Ok(lanes.floats(keepdims, dtype, &|lane| match len % 2 {
        1 => lane[len / 2],
        _ => round_to(dtype, lane[len / 2 - 1] + lane[len / 2]) * 0.5,
    }))
}
