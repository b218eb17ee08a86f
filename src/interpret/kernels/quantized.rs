//! Quantised weights, which stay packed until a node needs their values.

use rayon::prelude::*;

use super::join::concatenate;
use super::matmul::{Pairing, matmul, matrices};
use crate::base::error::{ensure, invalid, unsupported};
use crate::interpret::layout::element_count;
use crate::interpret::tensor::{Tensor, round_all};
use crate::{DType, Result};

/// How many rows of weights a thread unpacks at a time.
const BLOCK: usize = 192;
/// An nvfp4 global scale is divided by the greatest E4M3 scale times the greatest E2M1 code.
const NVFP4_RANGE: f32 = 448.0 * 6.0;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Affine,
    MxFp4,
    MxFp8,
    NvFp4,
}

#[derive(Clone, Copy)]
pub struct Format {
    mode: Mode,
    bits: usize,
    group: usize,
}

impl Format {
    pub fn new(mode: &str, bits: i32, group: i32) -> Result<Self> {
        let mode = match (mode, bits, group) {
            ("affine", 2..=6 | 8, 16 | 32 | 64 | 128) => Mode::Affine,
            ("mxfp4", 4, 32) => Mode::MxFp4,
            ("mxfp8", 8, 32) => Mode::MxFp8,
            ("nvfp4", 4, 16) => Mode::NvFp4,
            _ => {
                return Err(unsupported!(
                    "MLX has no {mode:?} of {bits} bits in groups of {group}"
                ));
            }
        };
        Ok(Self { mode, bits: bits as usize, group: group as usize })
    }

    fn code_value(self, code: u8) -> f32 {
        match self.mode {
            Mode::Affine => code.into(),
            Mode::MxFp4 | Mode::NvFp4 => small_float(code, 2, 1),
            Mode::MxFp8 => small_float(code, 4, 3),
        }
    }

    fn scale_value(self, stored: f32) -> f32 {
        match self.mode {
            Mode::Affine => stored,
            Mode::MxFp4 | Mode::MxFp8 => (stored - 127.0).exp2(),
            Mode::NvFp4 => small_float(stored as u8, 4, 3),
        }
    }
}

/// Decodes a sign, an exponent and a mantissa, in a format with subnormals and no infinities.
fn small_float(code: u8, exponent_bits: u32, mantissa_bits: u32) -> f32 {
    let code = i32::from(code);
    let exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
    let fraction = (code & ((1 << mantissa_bits) - 1)) as f32 / (1 << mantissa_bits) as f32;
    let bias = (1 << (exponent_bits - 1)) - 1;
    let magnitude = (fraction + f32::from(exponent > 0)) * 2f32.powi(exponent.max(1) - bias);
    if code >> (exponent_bits + mantissa_bits) & 1 == 1 { -magnitude } else { magnitude }
}

/// A stream of codes, least significant bit first, as the numbers that they are.
#[multiversion::multiversion(targets("x86_64+avx+avx2"))]
fn spread(bits: usize, packed: &[u8], codes: &mut [f32]) {
    #[inline(always)]
    fn eights<const BITS: usize>(packed: &[u8], codes: &mut [f32]) {
        for (bytes, codes) in packed.as_chunks::<BITS>().0.iter().zip(codes.as_chunks_mut::<8>().0)
        {
            let mut word = [0; 8];
            word[..BITS].copy_from_slice(bytes);
            let word = u64::from_le_bytes(word);
            let halves = [word as u32, (word >> (4 * BITS)) as u32];
            for (i, code) in codes.iter_mut().enumerate() {
                *code = (halves[i / 4] >> (i % 4 * BITS) & ((1 << BITS) - 1)) as i32 as f32;
            }
        }
    }
    match bits {
        2 => eights::<2>(packed, codes),
        3 => eights::<3>(packed, codes),
        4 => eights::<4>(packed, codes),
        5 => eights::<5>(packed, codes),
        6 => eights::<6>(packed, codes),
        _ => eights::<8>(packed, codes),
    }
}

/// Rows of packed codes, with a scale and perhaps a bias for each group.
pub struct Quantized {
    format: Format,
    words: Tensor,
    scales: Tensor,
    biases: Option<Tensor>,
}

impl Quantized {
    pub fn new(
        format: Format,
        words: &Tensor,
        scales: &Tensor,
        biases: Option<&Tensor>,
    ) -> Result<Self> {
        ensure!(words.dtype == DType::U32, invalid!("packed weights are {}", words.dtype));
        let fits = match (words.shape(), scales.shape()) {
            ([rows @ .., word_count], [scale_rows @ .., groups]) if !rows.is_empty() => {
                rows == scale_rows && word_count * 32 == groups * format.group * format.bits
            }
            _ => false,
        };
        ensure!(
            fits,
            invalid!("scales {:?} do not fit weights {:?}", scales.shape(), words.shape())
        );
        if format.mode == Mode::Affine {
            ensure!(
                scales.dtype.is_float() && biases.is_some_and(|b| b.shape() == scales.shape()),
                invalid!("affine weights need floating scales, and biases of the same shape")
            );
        } else {
            ensure!(
                scales.dtype == DType::U8 && biases.is_none(),
                invalid!("floating-point codes need uint8 scales and no biases")
            );
        }
        Ok(Self { format, words: words.clone(), scales: scales.clone(), biases: biases.cloned() })
    }

    /// The dtype of affine scales and biases.
    fn affine_dtype(&self) -> Option<DType> {
        self.biases.as_ref().map(|biases| self.scales.dtype.promote(biases.dtype))
    }

    fn shape(&self) -> Vec<usize> {
        let mut shape = self.scales.shape().to_vec();
        shape[self.scales.rank() - 1] *= self.format.group;
        shape
    }

    /// The values, with every step rounded to `dtype`.
    fn unpack(&self, dtype: DType, factor: f32) -> Result<Tensor> {
        let Format { bits, group, .. } = self.format;
        let shape = self.shape();
        let mut values = vec![0.0; element_count(&shape)?];
        // Rows end on a word, so all of them are one stream.
        spread(bits, &self.words.bytes(), &mut values);
        if self.format.mode != Mode::Affine {
            let table: [f32; 256] = std::array::from_fn(|code| self.format.code_value(code as u8));
            values.iter_mut().for_each(|code| *code = table[*code as usize]);
        }
        let (scales, biases) = (self.scales.floats(), self.biases.as_ref().map(Tensor::floats));
        for (i, values) in values.chunks_exact_mut(group).enumerate() {
            let scale = self.format.scale_value(scales[i]) * factor;
            let bias = biases.as_ref().map_or(-0.0, |biases| biases[i]);
            values.iter_mut().for_each(|value| *value *= scale);
            round_all(dtype, values);
            values.iter_mut().for_each(|value| *value += bias);
        }
        Ok(Tensor::from_floats(dtype, &shape, values))
    }

    pub fn dequantize(
        &self,
        global_scale: Option<&Tensor>,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        let dtype = dtype.or(self.affine_dtype()).unwrap_or(DType::BF16);
        ensure!(dtype.is_float(), invalid!("cannot dequantise to {dtype}"));
        let mut factor = 1.0;
        if let Some(scale) = global_scale {
            ensure!(
                self.format.mode == Mode::NvFp4 && scale.dtype == DType::F32 && scale.len() == 1,
                invalid!("a global scale is one float32, and only for nvfp4")
            );
            factor = scale.floats()[0] / NVFP4_RANGE;
        }
        Ok(self.unpack(self.affine_dtype().unwrap_or(dtype), factor)?.cast(dtype))
    }

    fn product_dtype(&self, x: &Tensor) -> Result<DType> {
        ensure!(
            self.format.mode != Mode::Affine || self.format.group >= 32,
            unsupported!("MLX multiplies only by affine groups of at least 32")
        );
        let dtype = x.dtype.promote(self.affine_dtype().unwrap_or(x.dtype));
        ensure!(dtype.is_float(), invalid!("needs a floating operand, not {dtype}"));
        Ok(dtype)
    }

    /// `x` times the weights, or times their transpose.
    pub fn multiply(&self, x: &Tensor, transpose: bool) -> Result<Tensor> {
        let dtype = self.product_dtype(x)?;
        let x = x.cast(dtype);
        if !transpose {
            return Ok(matmul(&x, &self.unpack(DType::F32, 1.0)?)?.cast(dtype));
        }
        let (shape, axis) = (self.shape(), self.words.rank() - 2);
        let order: Vec<_> = (0..axis).chain([axis + 1, axis]).collect();
        let block = |index: usize| {
            let start = index * BLOCK;
            let rows = |of: &Tensor| of.narrow(axis, start, BLOCK.min(shape[axis] - start));
            let (words, scales) = (rows(&self.words), rows(&self.scales));
            let part = Self { words, scales, biases: self.biases.as_ref().map(rows), ..*self };
            matmul(&x, &part.unpack(DType::F32, 1.0)?.permute(&order))
        };
        let blocks = (0..shape[axis].div_ceil(BLOCK).max(1)).into_par_iter();
        let columns: Vec<_> = blocks.map(block).collect::<Result<_>>()?;
        Ok(concatenate(&columns, -1)?.cast(dtype))
    }

    pub fn gather_multiply(
        &self,
        x: &Tensor,
        transpose: bool,
        pairing: &Pairing,
    ) -> Result<Tensor> {
        if pairing.left.is_none() && pairing.right.is_none() {
            return self.multiply(x, transpose);
        }
        let (words, scales) = (matrices(&self.words)?, matrices(&self.scales)?);
        let biases = self.biases.as_ref().map(matrices).transpose()?;
        let columns = self.shape()[self.words.rank() - 1 - usize::from(transpose)];
        pairing.products((x, &self.words), columns, self.product_dtype(x)?, &|x, i| {
            let biases = biases.as_ref().map(|biases| biases[i].clone());
            let (words, scales) = (words[i].clone(), scales[i].clone());
            Self { words, scales, biases, ..*self }.multiply(x, transpose)
        })
    }
}
