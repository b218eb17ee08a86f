//! Floating-point codes, with a one-byte scale for each group.

use super::kernel::{map, range};

/// A float of a few bits, with subnormals and no infinity.
#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    mantissa_bits: u32,
    sign_bit: u32,
    least_normal: f32,
    greatest: f32,
}

pub(super) const E2M1: Minifloat =
    Minifloat { mantissa_bits: 1, sign_bit: 3, least_normal: 1.0, greatest: 6.0 };
pub(super) const E4M3: Minifloat =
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

    /// The code and the value nearest to a number.
    #[inline(always)]
    pub fn round(self, value: f32) -> (u8, f32) {
        let (code, magnitude) = self.nearest(value.abs());
        ((value.to_bits() >> 31 << self.sign_bit | code) as u8, magnitude.copysign(value))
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
pub(super) fn e8m0_scales(ideal: f32) -> Neighbours {
    let above = ideal.to_bits().div_ceil(1 << 23).clamp(2, 253);
    Some([above - 1, above].map(|code| (code as u8, f32::from_bits(code << 23))))
}

#[inline(always)]
pub(super) fn e4m3_scales(ideal: f32) -> Neighbours {
    let (code, value) = E4M3.nearest(ideal);
    let above = (code + u32::from(value < ideal)).max(2);
    (ideal <= E4M3.greatest).then(|| [above - 1, above].map(|code| (code as u8, e4m3_value(code))))
}

/// Of the two scales around the one that just fits a group, takes the one with less error.
#[inline(always)]
pub(super) fn floating<const GROUP: usize>(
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
        map(group, codes, |value| format.round(value * inverse).0);
    }
    Some(())
}

#[inline(always)]
pub(super) fn e4m3_value(code: u32) -> f32 {
    match code {
        0..8 => code as f32 / 512.0,
        _ => f32::from_bits((code << 20) + (120 << 23)),
    }
}
