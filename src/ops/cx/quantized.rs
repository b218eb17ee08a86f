//! Weights in MLX's packed formats.

use crate::ops::prelude::*;

/// Rows of codes in uint32 words, and what turns each group of codes into values.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub codes: Tensor,
    /// Floats for `affine`, else uint8.
    pub scales: Tensor,
    /// Present for `affine` alone, with the type of the scales.
    pub biases: Option<Tensor>,
    /// `affine`, `nvfp4`, `mxfp4` or `mxfp8`.
    pub mode: &'a str,
    pub bits: i32,
    pub group_size: i32,
}

impl Cx {
    /// The values of packed weights. A later pass spares products and lookups from computing them.
    pub fn dequantize(&self, packed: Packed, dtype: DType) -> Result<Tensor> {
        let Packed { codes, scales, biases, mode, bits, group_size } = packed;
        ensure!(dtype.is_float(), invalid!("weights cannot be dequantised to {dtype}"));
        let last = self.rank_at_least(codes, 2)? - 1;
        let (row_bits, group_bits) = (self.size(codes, last) * 32, bits * group_size);
        let groups = self.resized(codes, last, row_bits.floor_div(group_bits));
        for shape in [scales].into_iter().chain(biases).map(|x| self.shape(x)) {
            ensure!(
                shape == groups && row_bits.modulo(group_bits) == 0,
                invalid!(
                    "scales {shape:?} do not fit weights in {groups:?} groups of {group_size}"
                )
            );
        }
        let (mode, dtype) = (mode.into(), Some(dtype.code()?));
        self.emit(node!(DequantizeNode { w: codes, scales, biases, group_size, bits, mode, dtype }))
    }

    /// As [`Cx::dequantize`], times one float32 `factor` for the whole tensor.
    pub fn dequantize_scaled(
        &self,
        packed: Packed,
        factor: Tensor,
        dtype: DType,
    ) -> Result<Tensor> {
        let factor = self.reshape(factor, &[])?;
        self.cast(self.mul(self.dequantize(packed, DType::F32)?, factor)?, dtype)
    }
}
