//! Where each of GGML's block types keeps its codes and scales.
//!
//! Every type comes down to unsigned codes, and a scale and a bias for each run of weights.

use std::array::from_fn;

use half::f16;

/// The levels that IQ4's codes name.
const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Block {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    #[allow(clippy::upper_case_acronyms)]
    MXFP4,
}

use Block::*;

impl Block {
    /// The weights in a block, and its bytes.
    pub fn sizes(self) -> (usize, usize) {
        match self {
            MXFP4 => (32, 17),
            Q4_0 | IQ4_NL => (32, 18),
            Q4_1 => (32, 20),
            Q5_0 => (32, 22),
            Q5_1 => (32, 24),
            Q8_0 => (32, 34),
            Q2_K => (256, 84),
            Q3_K => (256, 110),
            IQ4_XS => (256, 136),
            Q4_K => (256, 144),
            Q5_K => (256, 176),
            Q6_K => (256, 210),
        }
    }

    /// The weights that share a scale.
    pub(super) fn run(self) -> usize {
        if matches!(self, Q2_K | Q3_K | Q6_K) { 16 } else { 32 }
    }

    /// The codes of a block's weights from `32 * index` on.
    #[inline(always)]
    pub(super) fn codes(self, block: &[u8], index: usize) -> [u8; 32] {
        // A field of each of 32 bytes.
        let plane = |at: usize, shift: usize, mask: u8| -> [u8; 32] {
            let bytes = &block[at..at + 32];
            from_fn(|i| bytes[i] >> shift & mask)
        };
        // The low halves of 16 bytes, then the high ones.
        let halves = |at: usize| -> [u8; 32] {
            let (bytes, mut codes) = (&block[at..at + 16], [0; 32]);
            for i in 0..16 {
                (codes[i], codes[i + 16]) = (bytes[i] & 15, bytes[i] >> 4);
            }
            codes
        };
        let join = |low: [u8; 32], high: [u8; 32], shift| from_fn(|i| low[i] | high[i] << shift);
        let flags = |at: usize| -> [u8; 32] {
            let word = u32::from_le_bytes(from_fn(|i| block[at + i]));
            from_fn(|i| (word >> i & 1) as u8)
        };
        let named = |codes: [u8; 32]| codes.map(|code| LEVELS[usize::from(code)] as u8 ^ 0x80);
        let (half, quarter) = (index / 4, index % 4);
        match self {
            MXFP4 => halves(1),
            Q4_0 => halves(2),
            Q4_1 => halves(4),
            Q5_0 => join(halves(6), flags(2), 4),
            Q5_1 => join(halves(8), flags(4), 4),
            Q8_0 => plane(2, 0, 255).map(|code| code ^ 0x80),
            IQ4_NL => named(halves(2)),
            IQ4_XS => named(halves(8 + 16 * index)),
            Q2_K => plane(16 + 32 * half, 2 * quarter, 3),
            Q3_K => join(plane(32 + 32 * half, 2 * quarter, 3), plane(0, index, 1), 2),
            Q4_K => plane(16 + index / 2 * 32, index % 2 * 4, 15),
            Q5_K => join(plane(48 + index / 2 * 32, index % 2 * 4, 15), plane(16, index, 1), 4),
            Q6_K => {
                let low = plane(64 * half + quarter % 2 * 32, quarter / 2 * 4, 15);
                join(low, plane(128 + 32 * half, 2 * quarter, 3), 4)
            }
        }
    }

    /// The scale and the bias of a block's run. MXFP4 has neither, but an exponent in its first byte.
    #[inline(always)]
    pub(super) fn grid(self, block: &[u8], run: usize) -> (f32, f32) {
        let float = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const();
        let centred = |scale: f32, zero: f32| (scale, -zero * scale);
        let signed = |low: u8, high: u8| f32::from(low & 15 | (high & 3) << 4) - 32.0;
        match self {
            MXFP4 => (0.0, 0.0),
            Q4_0 => centred(float(0), 8.0),
            Q5_0 => centred(float(0), 16.0),
            Q8_0 | IQ4_NL => centred(float(0), 128.0),
            Q4_1 | Q5_1 => (float(0), float(2)),
            Q2_K => {
                (float(80) * f32::from(block[run] & 15), -float(82) * f32::from(block[run] >> 4))
            }
            Q3_K => {
                let (low, high) = (block[96 + run % 8] >> (run / 8 * 4), block[104 + run % 4]);
                centred(float(108) * signed(low, high >> (run / 4 * 2)), 4.0)
            }
            Q4_K | Q5_K => {
                let (scale, least, rest) =
                    (block[4 + run % 4], block[8 + run % 4], block[12 + run % 4]);
                let (scale, least) = match run {
                    0..4 => (scale & 63, least & 63),
                    _ => (rest & 15 | scale >> 6 << 4, rest >> 4 | least >> 6 << 4),
                };
                (float(0) * f32::from(scale), -float(2) * f32::from(least))
            }
            Q6_K => centred(float(208) * f32::from(block[192 + run] as i8), 32.0),
            IQ4_XS => {
                let (low, high) = (block[4 + run / 2] >> (run % 2 * 4), block[2 + run / 4]);
                centred(float(0) * signed(low, high >> (run % 4 * 2)), 128.0)
            }
        }
    }
}
