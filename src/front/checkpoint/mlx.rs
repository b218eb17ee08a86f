//! The quantised tensors that mlx-lm saves.

use super::{Packing, Parameter};
use crate::base::error::{ensure, invalid};
use crate::{DType, Result};

/// Joins codes to their scales and biases. The shapes give the format, as they do in mlx-lm, once
/// the `width` of a row is known.
pub(crate) fn packed(
    codes: Parameter,
    [scales, biases]: [Option<Parameter>; 2],
    width: usize,
) -> Result<Parameter> {
    let name = &codes.name;
    let scales =
        scales.ok_or_else(|| invalid!("the tensor {name:?} is packed, but has no scales"))?.data;
    let misfit = || {
        invalid!(
            "the tensor {name:?} and its scales, {:?} and {:?}, are in none of MLX's formats for rows \
             of {width}; check that config.json belongs to these weights",
            codes.data.shape(),
            scales.shape()
        )
    };
    let (Some((&words, rows)), Some((&groups, scale_rows))) =
        (codes.data.shape().split_last(), scales.shape().split_last())
    else {
        return Err(misfit());
    };
    let divides = groups > 0 && width.is_multiple_of(groups) && (words * 32).is_multiple_of(width);
    ensure!(rows == scale_rows && divides, misfit());
    let (bits, group_size, biases) = (words * 32 / width, width / groups, biases.map(|it| it.data));
    let mode = match (scales.dtype(), bits, group_size, &biases) {
        (DType::U8, 4, 16, None) => "nvfp4",
        (DType::U8, 4, 32, None) => "mxfp4",
        (DType::U8, 8, 32, None) => "mxfp8",
        (dtype, 2..=6 | 8, 32 | 64 | 128, Some(biases))
            if dtype.is_float() && (biases.dtype(), biases.shape()) == (dtype, scales.shape()) =>
        {
            "affine"
        }
        _ => return Err(misfit()),
    };
    Ok(Parameter { packing: Some(Packing { scales, biases, mode, bits, group_size }), ..codes })
}
