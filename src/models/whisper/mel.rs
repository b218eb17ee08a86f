//! Whisper's front end: samples at 16 kHz to a log-mel spectrogram.

use std::f64::consts::TAU;

use crate::base::size::shape;
use crate::nn::split;
use crate::{DType, Ops, Result, Size, Tensor};

const RATE: f64 = 16_000.0;
/// The samples in a frame, those between two frames, and the frequencies that a frame has.
const WINDOW: usize = 400;
pub(super) const HOP: usize = 160;
const FREQUENCIES: usize = WINDOW / 2 + 1;

/// Takes up to `frames` hops of float32 samples, which silence fills up, and gives `[1, bins, frames]`.
pub(super) fn spectrogram(b: &Ops, samples: Tensor, [bins, frames]: [usize; 2]) -> Result<Tensor> {
    let (whole, half) = (frames * HOP, WINDOW / 2);
    let x = b.overwrite(b.full(&shape![whole], 0, DType::F32)?, samples, 0, &Size::ZERO)?;
    // Frames are centred, on a signal that is mirrored at its ends.
    let mirrored = |from: usize| {
        let places = Vec::from_iter((from..from + half).rev().map(|at| at as i32));
        b.rows(x, b.table(&[half], &places)?)
    };
    let x = b.reshape(b.cat(&[mirrored(1)?, x, mirrored(whole - 1 - half)?], 0)?, [1, -1, 1])?;
    let waves = b.table(&[2 * FREQUENCIES, WINDOW, 1], &waves())?;
    let parts = b.narrow(b.convolve(x, waves, HOP as i32, 0, 1)?, 1, 0, frames)?;
    let [real, imaginary] = split(b, b.mul(parts, parts)?, [FREQUENCIES; 2])?;
    let (filters, power) =
        (b.table(&[bins, FREQUENCIES], &filters(bins))?, b.add(real, imaginary)?);
    let energy = b.clamp(b.matmul(filters, b.transpose(power, 1, 2)?)?, Some(1e-10), None)?;
    let level = b.call("aten.log10", [("self", energy.into())])?;
    let floor = b.sub(b.call("aten.amax", [("self", level.into())])?, 8.0)?;
    let level = b.call("aten.maximum", [("self", level.into()), ("other", floor.into())])?;
    b.add(b.mul(level, 0.25)?, 1.0)
}

/// The cosine of each frequency and then each sine, under a Hann window.
fn waves() -> Vec<f32> {
    let wave = |shape: fn(f64) -> f64, frequency: usize| {
        let angle = |at: usize| TAU * (at % WINDOW) as f64 / WINDOW as f64;
        (0..WINDOW).map(move |at| {
            ((1.0 - libm::cos(angle(at))) / 2.0 * shape(angle(at * frequency))) as f32
        })
    };
    let all = |shape| (0..FREQUENCIES).flat_map(move |frequency| wave(shape, frequency));
    all(libm::cos).chain(all(libm::sin)).collect()
}

/// Triangles of unit area, evenly spaced on Slaney's scale: linear up to 1 kHz, then logarithmic.
fn filters(bins: usize) -> Vec<f32> {
    let growth = libm::log(6.4) / 27.0;
    let top = 15.0 + libm::log(RATE / 2.0 / 1000.0) / growth;
    let corner = |index: usize| match top * index as f64 / (bins + 1) as f64 {
        mel @ ..15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * libm::exp((mel - 15.0) * growth),
    };
    let triangle = |bin: usize| {
        let [low, peak, high] = [bin, bin + 1, bin + 2].map(corner);
        (0..FREQUENCIES).map(move |frequency| {
            let hertz = frequency as f64 * RATE / WINDOW as f64;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    (0..bins).flat_map(triangle).collect()
}
