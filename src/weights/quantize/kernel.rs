//! Turns floats into packed codes, in plain loops that the compiler vectorises.
//!
//! Every step is a correctly rounded operation in a fixed order, so all CPUs give the same bytes.
//! Helpers are always inlined, which compiles them for the instruction set of their caller.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::base::quantization::Codes;

/// Weights handled at a time: whole groups of any size, which stay in the nearest cache.
const TILE: usize = 2048;
/// Adding this to a small number leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = (1 << 23) as f32;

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
pub(super) fn quantize(recipe: Recipe, input: &[u8]) -> Option<Parts> {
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
            (Codes::Affine(_), 32) => affine::<32>(recipe, values, codes, &mut scales, &mut biases),
            (Codes::Affine(_), 64) => affine::<64>(recipe, values, codes, &mut scales, &mut biases),
            (Codes::Affine(_), _) => affine::<128>(recipe, values, codes, &mut scales, &mut biases),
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
    fn widen(self, bytes: &[u8], values: &mut [f32]) {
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
    fn store(self, value: f32, out: &mut Vec<u8>) -> f32 {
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
fn map<A: Copy, B>(from: &[A], to: &mut [B], convert: impl Fn(A) -> B) {
    let (len, mut i) = (from.len().min(to.len()), 0);
    while i < len {
        to[i] = convert(from[i]);
        i += 1;
    }
}

/// The least and the greatest value, if all are finite. It compares integers that are ordered as
/// the floats are, because a reduction of floats does not vectorise.
#[inline(always)]
fn range(values: &[f32]) -> Option<(f32, f32)> {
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

/// The weight furthest from zero gets code 0, and the step is adjusted so that zero is a level.
/// Codes are chosen for the scale and bias as they are stored, after rounding.
#[inline(always)]
fn affine<const GROUP: usize>(
    recipe: Recipe,
    values: &[f32],
    codes: &mut [u8],
    scales: &mut Vec<u8>,
    biases: &mut Vec<u8>,
) -> Option<()> {
    let top = ((1 << recipe.codes.bits()) - 1) as f32;
    let groups = values.as_chunks::<GROUP>().0;
    // Loops of their own let the CPU overlap the divisions of successive groups.
    let (mut ranges, mut grids) = ([(0.0, 0.0); TILE / 32], [(0.0, 0.0); TILE / 32]);
    for (found, group) in ranges.iter_mut().zip(groups) {
        *found = range(group)?;
    }
    for (grid, &(low, high)) in grids.iter_mut().zip(&ranges[..groups.len()]) {
        let edge = if -low > high { low } else { high };
        let steps_to_zero = (edge.abs() / (high - low) * top + ROUNDER) - ROUNDER;
        let step = if high > low { -edge / steps_to_zero } else { 0.0 };
        let (scale, bias) = (recipe.output.store(step, scales), recipe.output.store(edge, biases));
        if !(scale.is_finite() && bias.is_finite()) {
            return None;
        }
        *grid = (bias, if scale.is_normal() { 1.0 / scale } else { 0.0 });
    }
    let outputs = codes.as_chunks_mut::<GROUP>().0;
    for ((group, codes), &(bias, inverse)) in groups.iter().zip(outputs).zip(&grids) {
        map(group, codes, |value| {
            let level = (value - bias) * inverse;
            let level = if level > 0.0 { level } else { 0.0 };
            (if level < top { level } else { top } + ROUNDER).to_bits() as u8
        });
    }
    Some(())
}

/// A float of a few bits, with subnormals and no infinity.
#[derive(Clone, Copy)]
struct Minifloat {
    mantissa_bits: u32,
    sign_bit: u32,
    least_normal: f32,
    greatest: f32,
}

const E2M1: Minifloat =
    Minifloat { mantissa_bits: 1, sign_bit: 3, least_normal: 1.0, greatest: 6.0 };
const E4M3: Minifloat =
    Minifloat { mantissa_bits: 3, sign_bit: 7, least_normal: 1.0 / 64.0, greatest: 448.0 };

impl Minifloat {
    /// The code and the value nearest to a magnitude, with ties to even.
    #[inline(always)]
    fn nearest(self, magnitude: f32) -> (u32, f32) {
        let magnitude = if magnitude < self.greatest { magnitude } else { self.greatest };
        let normal = if magnitude > self.least_normal { magnitude } else { self.least_normal };
        let (exponent, dropped) = (normal.to_bits() >> 23, 23 - self.mantissa_bits);
        // The last bit of this power of two is worth one step of the small format.
        let rounder = f32::from_bits((exponent + dropped) << 23);
        let sum = magnitude + rounder;
        let binades = exponent - (self.least_normal.to_bits() >> 23);
        ((binades << self.mantissa_bits) + (sum.to_bits() - rounder.to_bits()), sum - rounder)
    }

    #[inline(always)]
    fn squared_error<const GROUP: usize>(self, group: &[f32; GROUP], scale: f32) -> f32 {
        let (mut errors, inverse) = ([0.0; GROUP], 1.0 / scale);
        map(group, &mut errors, |value| {
            let error = self.nearest(value.abs() * inverse).1 * scale - value.abs();
            error * error
        });
        let mut lanes = [0.0; 8];
        for errors in errors.as_chunks::<8>().0 {
            lanes = std::array::from_fn(|lane| lanes[lane] + errors[lane]);
        }
        lanes.iter().sum()
    }
}

/// The code and value of the storable scale just below an ideal one, then of the one just above.
type Neighbours = Option<[(u8, f32); 2]>;

#[inline(always)]
fn e8m0_scales(ideal: f32) -> Neighbours {
    let above = ideal.to_bits().div_ceil(1 << 23).clamp(2, 253);
    Some([above - 1, above].map(|code| (code as u8, f32::from_bits(code << 23))))
}

#[inline(always)]
fn e4m3_scales(ideal: f32) -> Neighbours {
    let (code, value) = E4M3.nearest(ideal);
    let above = (code + u32::from(value < ideal)).max(2);
    let decode = |code: u32| match code {
        0..8 => code as f32 / 512.0,
        _ => f32::from_bits((code << 20) + (120 << 23)),
    };
    (ideal <= E4M3.greatest).then(|| [above - 1, above].map(|code| (code as u8, decode(code))))
}

/// Of the two scales around the one that just fits a group, takes the one with less error.
#[inline(always)]
fn floating<const GROUP: usize>(
    format: Minifloat,
    neighbours: impl Fn(f32) -> Neighbours,
    values: &[f32],
    codes: &mut [u8],
    scales: &mut Vec<u8>,
) -> Option<()> {
    let outputs = codes.as_chunks_mut::<GROUP>().0;
    for (group, codes) in values.as_chunks::<GROUP>().0.iter().zip(outputs) {
        let (low, high) = range(group)?;
        let [below, above] = neighbours(high.abs().max(low.abs()) / format.greatest)?;
        let clips = format.squared_error(group, below.1) < format.squared_error(group, above.1);
        let (code, scale) = if clips { below } else { above };
        scales.push(code);
        let inverse = 1.0 / scale;
        map(group, codes, |value| {
            let sign = value.to_bits() >> 31 << format.sign_bit;
            (sign | format.nearest(value.abs() * inverse).0) as u8
        });
    }
    Some(())
}

/// Joins codes into one stream, least significant bit first.
#[inline(always)]
fn pack(bits: usize, codes: &[u8], packed: &mut [u8]) {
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
