//! Moves weights that are quantised already into MLX's layout. No code changes its meaning.

use super::blocks::{self, Block, Part};
use super::view::{Base, View};
use super::{Source, Weight};
use crate::base::error::{ensure, invalid};
use crate::{DType, Result};

/// This many codes fill whole words at every width.
const RUN: usize = 32;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Repack {
    pub sources: Vec<Weight>,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    /// The source's bytes as they are, then zeros.
    Bytes,
    /// Each byte-sized integer plus `offset`, in a stream of `bits` each, lowest bit first.
    Codes {
        bits: usize,
        offset: i32,
    },
    /// `-scale * (zero point + offset)`, from float32 scales and zero points.
    BiasFromZeroPoint {
        offset: i32,
    },
    /// `bias - scale * offset`, from float32 scales and biases.
    ShiftedBias {
        offset: i32,
    },
    Blocks(Block, Part),
}

impl Weight {
    pub(super) fn repacked(
        dtype: DType,
        shape: &[usize],
        step: Step,
        sources: Vec<Self>,
    ) -> Result<Self> {
        Self::new(dtype, shape, Source::Repack(Repack { sources, step }))
    }

    /// The stored weight, if this one is a cast of it.
    pub(crate) fn uncast(&self) -> &Self {
        match &self.0.source {
            Source::Cast(stored) => stored,
            _ => self,
        }
    }

    /// The same bytes as a vector of a type that is no narrower, with zeros up to `len` elements.
    pub(crate) fn reinterpret(&self, dtype: DType, len: usize) -> Result<Self> {
        ensure!(
            self.dtype().size() <= dtype.size() && self.byte_len().div_ceil(dtype.size()) <= len,
            invalid!("cannot read {} weights {:?} as {len} of {dtype}", self.dtype(), self.shape())
        );
        Self::repacked(dtype, &[len], Step::Bytes, vec![self.clone()])
    }

    /// Packs int8 or uint8 codes, each plus `offset`, into a vector of words. Zeros fill the last
    /// run of 32 codes. Reading fails on a code that does not fit.
    pub(crate) fn pack_codes(&self, bits: usize, offset: i32) -> Result<Self> {
        ensure!(
            matches!(self.dtype(), DType::I8 | DType::U8) && (1..=8).contains(&bits),
            invalid!("cannot pack {} codes into {bits} bits", self.dtype())
        );
        let words = self.byte_len().div_ceil(RUN) * bits;
        Self::repacked(DType::U32, &[words], Step::Codes { bits, offset }, vec![self.clone()])
    }

    /// The float32 biases that go with these scales, for codes that were raised by `offset`.
    pub(crate) fn biases_from_zero_points(&self, zero_points: &Self, offset: i32) -> Result<Self> {
        self.biases(zero_points, Step::BiasFromZeroPoint { offset })
    }

    /// As [`Weight::biases_from_zero_points`], from the biases of the codes as they were.
    pub(crate) fn shifted_biases(&self, biases: &Self, offset: i32) -> Result<Self> {
        self.biases(biases, Step::ShiftedBias { offset })
    }

    fn biases(&self, other: &Self, step: Step) -> Result<Self> {
        let sources = vec![self.cast(DType::F32)?, other.reshape(self.shape())?.cast(DType::F32)?];
        Self::repacked(DType::F32, self.shape(), step, sources)
    }

    /// Repeats each position of `axis`, as `repeat_interleave` does.
    pub(crate) fn repeat_each(&self, axis: usize, count: usize) -> Result<Self> {
        if count == 1 {
            return Ok(self.clone());
        }
        let (mut spread, mut merged) = (self.shape().to_vec(), self.shape().to_vec());
        let mut strides = View::dense(Base::Weight(self.clone()), &spread, 0).strides;
        spread.insert(axis + 1, count);
        strides.insert(axis + 1, 0);
        merged[axis] = merged[axis].saturating_mul(count);
        let view = View::new(Base::Weight(self.clone()), &spread, strides, 0);
        Self::new(self.dtype(), &spread, Source::View(view))?.reshape(&merged)
    }
}

impl Repack {
    pub(super) fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let source = &self.sources[0];
        match self.step {
            Step::Bytes => {
                let stored = source.byte_len().saturating_sub(start).min(out.len());
                out[stored..].fill(0);
                if stored == 0 { Ok(()) } else { source.read_block(start, &mut out[..stored]) }
            }
            Step::Blocks(block, part) => blocks::read(source, block, part, start, out),
            Step::Codes { bits, offset } => read_codes(source, bits, offset, start, out),
            Step::BiasFromZeroPoint { offset } => {
                self.combine(start, out, |scale, zero_point| -scale * (zero_point + offset as f32))
            }
            Step::ShiftedBias { offset } => {
                self.combine(start, out, |scale, bias| bias - scale * offset as f32)
            }
        }
    }

    fn combine(&self, start: usize, out: &mut [u8], rule: impl Fn(f32, f32) -> f32) -> Result<()> {
        let mut others = vec![0; out.len()];
        self.sources[0].read_block(start, out)?;
        self.sources[1].read_block(start, &mut others)?;
        for (first, second) in out.as_chunks_mut().0.iter_mut().zip(others.as_chunks().0) {
            *first = rule(f32::from_le_bytes(*first), f32::from_le_bytes(*second)).to_le_bytes();
        }
        Ok(())
    }
}

/// Eight codes make `bits` bytes, so this packs the eights that the block touches.
fn read_codes(
    codes: &Weight,
    bits: usize,
    offset: i32,
    start: usize,
    out: &mut [u8],
) -> Result<()> {
    let (first, end) = (start / bits * 8, (start + out.len()).div_ceil(bits) * 8);
    let mut bytes = vec![0; end - first];
    let present = &mut bytes[..codes.byte_len().clamp(first, end) - first];
    codes.read_block(first.min(codes.byte_len()), present)?;
    let is_signed = codes.dtype() == DType::I8;
    let mut seen = 0;
    for byte in present {
        let code = offset + if is_signed { i32::from(*byte as i8) } else { i32::from(*byte) };
        seen |= code;
        *byte = code as u8;
    }
    ensure!(
        seen >> bits == 0,
        invalid!("a quantised weight {:?} has codes that do not fit {bits} bits", codes.shape())
    );
    let mut packed = Vec::with_capacity(bytes.len() / 8 * bits);
    for eight in bytes.as_chunks::<8>().0 {
        let stream = eight.iter().rfold(0u64, |stream, &code| stream << bits | u64::from(code));
        packed.extend_from_slice(&stream.to_le_bytes()[..bits]);
    }
    out.copy_from_slice(&packed[start % bits..][..out.len()]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(codes: impl Iterator<Item = i32>) -> Weight {
        let bytes: Vec<u8> = codes.map(|code| code as u8).collect();
        Weight::from_bytes(DType::I8, &[bytes.len()], bytes).unwrap()
    }

    #[test]
    fn every_word_holds_its_part_of_the_bit_stream() {
        for bits in 1..=8 {
            let (offset, code) = (1 << (bits - 1), |index: usize| (index * 37 + 5) % (1 << bits));
            let codes = signed((0..70).map(|index| code(index) as i32 - offset));
            let packed = codes.pack_codes(bits, offset).unwrap();
            for word in 0..packed.shape()[0] {
                let mut bytes = [0; 4];
                packed.read_block(word * 4, &mut bytes).unwrap();
                let bit = |at: usize| at / bits < 70 && code(at / bits) >> (at % bits) & 1 == 1;
                let expected: u32 = (0..32).map(|at| u32::from(bit(word * 32 + at)) << at).sum();
                assert_eq!(u32::from_le_bytes(bytes), expected, "word {word} at {bits} bits");
            }
        }
    }

    #[test]
    fn a_code_out_of_range_is_an_error() {
        for code in [-9, 8] {
            let error = signed([0, code].into_iter()).pack_codes(4, 8).unwrap().read().unwrap_err();
            assert!(error.to_string().contains("do not fit 4 bits"), "{error}");
        }
    }
}
