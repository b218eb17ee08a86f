//! Normalisations.

use super::reduce::{self, Lanes, precise_sum};
use super::{binary, unary};
use crate::base::error::{ensure, invalid};
use crate::interpret::layout::axis_of;
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

/// Unless `precise`, halves add up in half precision. Integers give floats on the last axis only.
pub fn softmax(x: &Tensor, axis: i32, precise: bool) -> Result<Tensor> {
    let is_last = axis_of(axis, x.rank())? + 1 == x.rank();
    if x.len() == 0 {
        return Ok(x.clone());
    }
    let dtype = if is_last { x.dtype.or_float() } else { x.dtype };
    let x = x.cast(if precise { DType::F32 } else { dtype }).contiguous();
    let powers = unary::float(&binary::subtract(&x, &reduce::max(&x, &[axis], true)?)?, f32::exp);
    Ok(binary::divide(&powers, &reduce::sum(&powers, &[axis], true)?)?.cast(dtype))
}

/// Normalises the last axis in float32, then scales and shifts in the promoted dtype.
fn normalize(
    x: &Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    eps: f32,
    centered: bool,
) -> Result<Tensor> {
    let lanes = Lanes::new(&x.contiguous(), &[-1])?;
    let mut dtype = x.dtype;
    for parameter in [weight, bias].into_iter().flatten() {
        ensure!(
            parameter.shape() == [lanes.len],
            invalid!("a parameter of shape {:?} does not fit {:?}", parameter.shape(), x.shape())
        );
        dtype = dtype.promote(parameter.dtype);
    }
    ensure!(dtype.is_float(), invalid!("needs floating operands, not {dtype}"));
    let mut values = lanes.values.floats().into_owned();
    for lane in lanes.ranges() {
        let (lane, count) = (&mut values[lane], lanes.len as f32);
        let mean = if centered { precise_sum(lane) / count } else { 0.0 };
        let squares: f64 =
            lane.iter().map(|value| f64::from((value - mean) * (value - mean))).sum();
        let scale = (squares as f32 / count + eps).sqrt().recip();
        lane.iter_mut().for_each(|value| *value = (*value - mean) * scale);
    }
    let mut result = Tensor::from_floats(dtype, x.shape(), values);
    if let Some(weight) = weight {
        result = binary::multiply(&result, weight)?;
    }
    if let Some(bias) = bias {
        result = binary::add(&result, bias)?;
    }
    Ok(result)
}

pub fn rms_norm(x: &Tensor, weight: Option<&Tensor>, eps: f32) -> Result<Tensor> {
    normalize(x, [weight, None], eps, false)
}

pub fn layer_norm(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
) -> Result<Tensor> {
    normalize(x, [weight, bias], eps, true)
}
