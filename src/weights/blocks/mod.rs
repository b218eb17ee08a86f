//! Moves GGML's quantised blocks into MLX's layout, as they stream.

mod layouts;
#[cfg(test)]
mod tests;

pub(crate) use self::layouts::Block;
use super::quantize::pack;
use super::repack::Step;
use super::{Grids, Inputs, Quantized, Weight};
use crate::base::error::{ensure, invalid};
use crate::base::quantization::Codes;
use crate::{DType, Quantization, Result};

const GROUP: usize = 32;
/// Bytes of blocks that are read at a time, which stay in a core's cache.
const PIECE: usize = 1 << 17;
/// How many weights stand for a tensor when its added error is measured.
const SAMPLE: usize = 1 << 12;

/// What is made of the blocks. All but the codes and an exponent are float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Codes,
    Scales,
    Biases,
    Exponents,
    Values,
}

impl Block {
    /// The format that it becomes.
    pub fn format(self) -> Quantization {
        let codes = match self {
            Self::MXFP4 => Codes::MxFp4,
            Self::Q4_0 | Self::Q4_1 | Self::Q4_K | Self::Q2_K => Codes::Affine(4),
            Self::Q5_0 | Self::Q5_1 | Self::Q5_K | Self::Q3_K => Codes::Affine(5),
            Self::IQ4_NL | Self::IQ4_XS => Codes::Affine(6),
            Self::Q8_0 | Self::Q6_K => Codes::Affine(8),
        };
        Quantization::new(codes, GROUP)
    }

    /// MLX multiplies by neither groups of 16 nor uneven levels.
    pub fn keeps_codes(self) -> bool {
        self.run() == GROUP && !matches!(self, Self::IQ4_NL | Self::IQ4_XS)
    }

    /// The bytes that a part takes for 32 weights.
    fn part_len(self, part: Part) -> usize {
        match part {
            Part::Codes => 4 * self.format().codes.bits(),
            Part::Scales | Part::Biases => 4,
            Part::Exponents => 1,
            Part::Values => 4 * GROUP,
        }
    }
}

impl Weight {
    /// These bytes as rows of blocks, in [`Block::format`].
    pub(crate) fn unblock(&self, name: &str, block: Block) -> Result<Quantized> {
        let part = |part| self.block_part(block, part);
        Ok(match block {
            _ if !block.keeps_codes() => {
                part(Part::Values)?.quantize(name, block.format(), Inputs::unweighted())?
            }
            Block::MXFP4 => Quantized {
                codes: part(Part::Codes)?,
                scales: part(Part::Exponents)?,
                biases: None,
            },
            _ => Quantized {
                codes: part(Part::Codes)?,
                scales: part(Part::Scales)?,
                biases: Some(part(Part::Biases)?),
            },
        })
    }

    /// The sums of squares of what requantising adds to the first weights, and of those weights.
    pub(crate) fn requantizing_error(&self, block: Block) -> Result<[f64; 2]> {
        self.block_part(block, Part::Values)?.rounding_error(block.format(), DType::F32)
    }

    /// The same for float32 weights in this format, with scales of `dtype`.
    pub(crate) fn rounding_error(&self, format: Quantization, dtype: DType) -> Result<[f64; 2]> {
        let (values, group) =
            (self.floats(0..SAMPLE.min(self.byte_len() / 4))?, format.group_size());
        let grids = Grids::fit(format, dtype, &values, &vec![1.0; group])?;
        Ok(values.iter().enumerate().fold([0.0; 2], |[error, size], (at, &value)| {
            let gap = value - grids.round(at / group, value).1;
            [error + f64::from(gap).powi(2), size + f64::from(value).powi(2)]
        }))
    }

    fn block_part(&self, block: Block, part: Part) -> Result<Self> {
        let ((weights, bytes), mut shape) = (block.sizes(), self.shape().to_vec());
        let row = shape.pop().unwrap_or(1);
        ensure!(
            self.dtype() == DType::U8 && row > 0 && row.is_multiple_of(bytes),
            invalid!("{} {:?} is not rows of {block:?} blocks", self.dtype(), self.shape())
        );
        let dtype = match part {
            Part::Codes => DType::U32,
            Part::Exponents => DType::U8,
            _ => DType::F32,
        };
        shape.push(
            (row / bytes).saturating_mul(weights / GROUP * block.part_len(part) / dtype.size()),
        );
        Self::repacked(dtype, &shape, Step::Blocks(block, part), vec![self.clone()])
    }
}

pub(super) fn read(
    source: &Weight,
    block: Block,
    part: Part,
    mut start: usize,
    mut out: &mut [u8],
) -> Result<()> {
    let (weights, bytes) = block.sizes();
    let made = weights / GROUP * block.part_len(part);
    let (mut blocks, mut converted) = (Vec::new(), Vec::new());
    while !out.is_empty() {
        let (first, within) = (start / made, start % made);
        let count = (within + out.len()).div_ceil(made).min(PIECE / bytes);
        blocks.resize(count * bytes, 0);
        converted.resize(count * made, 0);
        source.read_block(first * bytes, &mut blocks)?;
        convert(block, part, &blocks, &mut converted);
        let (piece, rest) = out.split_at_mut(out.len().min(converted.len() - within));
        piece.copy_from_slice(&converted[within..][..piece.len()]);
        (start, out) = (start + piece.len(), rest);
    }
    Ok(())
}

/// Each type gets a loop of its own, in which its layout is a constant.
#[multiversion::multiversion(targets("x86_64+avx+avx2"))]
fn convert(block: Block, part: Part, blocks: &[u8], out: &mut [u8]) {
    macro_rules! each {
        ($($name:ident)*) => {
            match block { $(Block::$name => convert_as(Block::$name, part, blocks, out),)* }
        };
    }
    each!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4)
}

#[inline(always)]
fn convert_as(kind: Block, part: Part, blocks: &[u8], out: &mut [u8]) {
    let ((weights, bytes), len) = (kind.sizes(), kind.part_len(part));
    for (block, out) in blocks.chunks_exact(bytes).zip(out.chunks_exact_mut(weights / GROUP * len))
    {
        for index in 0..weights / GROUP {
            let out = &mut out[index * len..][..len];
            match part {
                Part::Codes => pack(kind.format().codes.bits(), &kind.codes(block, index), out),
                Part::Scales => out[..4].copy_from_slice(&kind.grid(block, index).0.to_le_bytes()),
                Part::Biases => out[..4].copy_from_slice(&kind.grid(block, index).1.to_le_bytes()),
                Part::Exponents => out[0] = block[0],
                Part::Values => {
                    let (codes, values) =
                        (kind.codes(block, index), &mut out.as_chunks_mut::<4>().0[..GROUP]);
                    for start in [0, 16] {
                        let (scale, bias) = kind.grid(block, (index * GROUP + start) / kind.run());
                        for at in start..start + 16 {
                            values[at] = (f32::from(codes[at]) * scale + bias).to_le_bytes();
                        }
                    }
                }
            }
        }
    }
}
