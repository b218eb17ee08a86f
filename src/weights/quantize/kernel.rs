//! Turns floats into packed codes, in plain loops that the compiler vectorises.
//!
//! Every step is a correctly rounded operation in a fixed order, so all CPUs give the same bytes.
//! Helpers are always inlined, which compiles them for the instruction set of their caller.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::affine::{Columns, affine};
use super::floating::{E2M1, E4M3, e4m3_scales, e8m0_scales, floating};
use crate::base::quantization::Codes;

/// Weights handled at a time: whole groups of any size, which stay in the nearest cache.
pub(super) const TILE: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Float {
    F32,
    F16,
    BF16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    pub codes: Codes,
    pub group: usize,
    pub input: Float,
    /// The type of affine scales and biases.
    pub output: Float,
}

/// The bytes of the codes, the scales and the biases.
pub(super) type Parts = [Vec<u8>; 3];

/// Quantises whole groups. Gives `None` if a weight is not finite, or too large for the format.
#[multiversion::multiversion(targets("x86_64+avx+avx2"))]
pub(super) fn quantize(recipe: Recipe, input: &[u8], mut columns: Columns) -> Option<Parts> {
    let columns = &mut columns;
    let count = input.len() / recipe.input.size();
    let per_group = |bytes: usize| Vec::with_capacity(count / recipe.group * bytes);
    let (mut scales, mut biases) = match recipe.codes {
        Codes::Affine(_) => (per_group(recipe.output.size()), per_group(recipe.output.size())),
        _ => (per_group(1), Vec::new()),
    };
    let bits = recipe.codes.bits();
    let mut packed = vec![0; count / 8 * bits];
    let (mut values, mut codes) = ([0.0; TILE], [0; TILE]);
    let tiles = input.chunks(TILE * recipe.input.size());
    for (tile, packed) in tiles.zip(packed.chunks_mut(TILE / 8 * bits)) {
        let len = tile.len() / recipe.input.size();
        let (values, codes) = (&mut values[..len], &mut codes[..len]);
        recipe.input.widen(tile, values);
        match (recipe.codes, recipe.group) {
            (Codes::Affine(_), 32) => {
                affine::<32>(recipe, values, columns, codes, [&mut scales, &mut biases])
            }
            (Codes::Affine(_), 64) => {
                affine::<64>(recipe, values, columns, codes, [&mut scales, &mut biases])
            }
            (Codes::Affine(_), _) => {
                affine::<128>(recipe, values, columns, codes, [&mut scales, &mut biases])
            }
            (Codes::NvFp4, _) => floating::<16>(E2M1, e4m3_scales, values, codes, &mut scales),
            (Codes::MxFp4, _) => floating::<32>(E2M1, e8m0_scales, values, codes, &mut scales),
            (Codes::MxFp8, _) => floating::<32>(E4M3, e8m0_scales, values, codes, &mut scales),
        }?;
        pack(bits, codes, packed);
    }
    Some([packed, scales, biases])
}

impl Float {
    #[inline(always)]
    pub fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    #[inline(always)]
    pub fn widen(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::F32 => map(bytes.as_chunks().0, values, f32::from_le_bytes),
            Self::BF16 => map(bytes.as_chunks().0, values, |bytes| {
                f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
            }),
            Self::F16 => {
                let halves = &mut [f16::ZERO; TILE][..values.len()];
                map(bytes.as_chunks().0, halves, f16::from_le_bytes);
                halves.convert_to_f32_slice(values);
            }
        }
    }

    /// Appends the nearest value of this type, and returns it.
    #[inline(always)]
    pub fn store(self, value: f32, out: &mut Vec<u8>) -> f32 {
        match self {
            Self::F32 => {
                out.extend_from_slice(&value.to_le_bytes());
                value
            }
            Self::F16 => {
                let half = f16::from_f32(value);
                out.extend_from_slice(&half.to_le_bytes());
                half.to_f32()
            }
            Self::BF16 => {
                let half = bf16::from_f32(value);
                out.extend_from_slice(&half.to_le_bytes());
                half.to_f32()
            }
        }
    }
}

/// Indexing vectorises as well as iterators do, and is several times faster in a debug build.
#[inline(always)]
pub(super) fn map<A: Copy, B>(from: &[A], to: &mut [B], convert: impl Fn(A) -> B) {
    let (len, mut i) = (from.len().min(to.len()), 0);
    while i < len {
        to[i] = convert(from[i]);
        i += 1;
    }
}

/// The least and the greatest value, if all are finite. It compares integers that are ordered as
/// the floats are, because a reduction of floats does not vectorise.
#[inline(always)]
pub(super) fn range(values: &[f32]) -> Option<(f32, f32)> {
    let flip = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let (mut low, mut high, mut i) = (i32::MAX, i32::MIN, 0);
    while i < values.len() {
        let key = flip(values[i].to_bits() as i32);
        low = if key < low { key } else { low };
        high = if key > high { key } else { high };
        i += 1;
    }
    let (low, high) = (f32::from_bits(flip(low) as u32), f32::from_bits(flip(high) as u32));
    (high - low).is_finite().then_some((low, high))
}

/// Joins codes into one stream, least significant bit first.
#[inline(always)]
pub(in crate::weights) fn pack(bits: usize, codes: &[u8], packed: &mut [u8]) {
    match bits {
        2 => pack_eights::<2>(codes, packed),
        3 => pack_eights::<3>(codes, packed),
        4 => map(codes.as_chunks().0, packed, |pair| {
            let pair = u16::from_le_bytes(pair);
            (pair | pair >> 4) as u8
        }),
        5 => pack_eights::<5>(codes, packed),
        6 => pack_eights::<6>(codes, packed),
        _ => packed.copy_from_slice(codes),
    }
}

/// Eight codes fill `BITS` bytes. The gaps close between neighbours, then pairs, then fours.
#[inline(always)]
fn pack_eights<const BITS: usize>(codes: &[u8], packed: &mut [u8]) {
    let close = |word: u64, low: u64, gap: usize| word & low | (word & !low) >> gap;
    for (eight, bytes) in codes.as_chunks().0.iter().zip(packed.as_chunks_mut::<BITS>().0) {
        let pairs = close(u64::from_le_bytes(*eight), 0x00ff_00ff_00ff_00ff, 8 - BITS);
        let fours = close(pairs, 0x0000_ffff_0000_ffff, 2 * (8 - BITS));
        bytes.copy_from_slice(&close(fours, 0xffff_ffff, 4 * (8 - BITS)).to_le_bytes()[..BITS]);
    }
}
