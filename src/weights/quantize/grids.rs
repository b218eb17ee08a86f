//! The levels of each group, for a caller that chooses the codes itself.

use zerocopy::IntoBytes;

use super::affine::{Columns, nearest};
use super::floating::{E2M1, E4M3, e4m3_value};
use super::importance::relative;
use super::kernel::{self, Float, Recipe, TILE};
use super::{Quantized, float, unfit};
use crate::base::quantization::Codes;
use crate::weights::{Storage, Weight};
use crate::{DType, Quantization, Result};

pub(crate) struct Grids {
    codes: Codes,
    /// The scale and bias of each group, as they are stored.
    levels: Vec<(f32, f32)>,
    stored: [Vec<u8>; 2],
}

impl Grids {
    /// For whole rows of a weight of this type, with an importance for each column.
    pub fn fit(
        format: Quantization,
        dtype: DType,
        rows: &[f32],
        importance: &[f32],
    ) -> Result<Self> {
        let (codes, output) = (format.codes, float(dtype)?);
        let recipe = Recipe { codes, group: format.group_size(), input: Float::F32, output };
        let columns = Columns { importance: &relative(importance.into(), 1e-4), next: 0 };
        let [_, scales, biases] =
            kernel::quantize(recipe, rows.as_bytes(), columns).ok_or_else(|| unfit("it"))?;
        let widen = |bytes: &[u8]| {
            let mut values = vec![0.0; bytes.len() / output.size()];
            let tiles = bytes.chunks(TILE * output.size()).zip(values.chunks_mut(TILE));
            tiles.for_each(|(bytes, values)| output.widen(bytes, values));
            values
        };
        let levels = match codes {
            Codes::Affine(_) => widen(&scales).into_iter().zip(widen(&biases)).collect(),
            Codes::NvFp4 => scales.iter().map(|&code| (e4m3_value(code.into()), 0.0)).collect(),
            _ => scales.iter().map(|&code| (f32::from_bits(u32::from(code) << 23), 0.0)).collect(),
        };
        Ok(Self { codes, levels, stored: [scales, biases] })
    }

    /// The code in a group that is nearest to `value`, and what it stands for.
    #[inline]
    pub fn round(&self, group: usize, value: f32) -> (u8, f32) {
        let (scale, bias) = self.levels[group];
        let level = if scale.is_normal() { (value - bias) / scale } else { 0.0 };
        let (code, level) = match self.codes {
            Codes::Affine(bits) => nearest(level, ((1 << bits) - 1) as f32),
            Codes::MxFp8 => E4M3.round(level),
            Codes::MxFp4 | Codes::NvFp4 => E2M1.round(level),
        };
        (code, level * scale + bias)
    }

    /// The bytes of the packed codes, the scales and the biases.
    pub fn pack(self, codes: &[u8]) -> [Vec<u8>; 3] {
        let mut packed = vec![0; codes.len() / 8 * self.codes.bits()];
        kernel::pack(self.codes.bits(), codes, &mut packed);
        let [scales, biases] = self.stored;
        [packed, scales, biases]
    }
}

impl Quantized {
    /// `weight` as it was quantised elsewhere, into the three parts of [`Grids::pack`].
    pub(crate) fn stored(
        weight: &Weight,
        format: Quantization,
        parts: [Storage; 3],
    ) -> Result<Self> {
        Self::of_parts(weight, format, |index, dtype, shape| {
            Weight::dense(parts[index].clone(), dtype, shape)
        })
    }
}
