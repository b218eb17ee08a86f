//! The energy of sound in bands of the mel scale.

use std::f64::consts::TAU;

use super::split;
use crate::{Ops, Result, Size, Tensor};

/// All lengths are in samples.
#[derive(Clone, Copy)]
pub(crate) struct Mel {
    pub rate: usize,
    /// The length of the Fourier transform.
    pub size: usize,
    /// The length of a frame, and the period of the Hann window over it.
    pub window: usize,
    pub period: usize,
    /// From one frame to the next.
    pub hop: usize,
    pub bins: usize,
}

impl Mel {
    /// From samples with so many zeros at both ends, to the first frames as `[1, frames, bins]`.
    pub fn energy(&self, b: &Ops, x: Tensor, padding: usize, frames: &Size) -> Result<Tensor> {
        let count = self.frequencies();
        let waves = b.table(&[2 * count, self.window, 1], &self.waves())?;
        let parts =
            b.convolve(b.reshape(x, [1, -1, 1])?, waves, self.hop as i32, padding as i32, 1)?;
        let parts = b.narrow(parts, 1, 0, frames)?;
        let [real, imaginary] = split(b, b.mul(parts, parts)?, [count; 2])?;
        b.linear(b.add(real, imaginary)?, b.table(&[self.bins, count], &self.filters())?, None)
    }

    fn frequencies(&self) -> usize {
        self.size / 2 + 1
    }

    /// The cosine of each frequency and then each sine, under the window.
    fn waves(&self) -> Vec<f32> {
        let angle = |at: usize, period: usize| TAU * (at % period) as f64 / period as f64;
        let wave = |shape: fn(f64) -> f64, frequency: usize| {
            (0..self.window).map(move |at| {
                let height = (1.0 - libm::cos(angle(at, self.period))) / 2.0;
                (height * shape(angle(at * frequency, self.size))) as f32
            })
        };
        let all = |shape| (0..self.frequencies()).flat_map(move |frequency| wave(shape, frequency));
        all(libm::cos).chain(all(libm::sin)).collect()
    }

    /// Triangles of unit area, evenly spaced on Slaney's scale: linear up to 1 kHz, then logarithmic.
    fn filters(&self) -> Vec<f32> {
        let (rate, growth) = (self.rate as f64, libm::log(6.4) / 27.0);
        let top = 15.0 + libm::log(rate / 2.0 / 1000.0) / growth;
        let corner = |index: usize| match top * index as f64 / (self.bins + 1) as f64 {
            mel @ ..15.0 => mel * 200.0 / 3.0,
            mel => 1000.0 * libm::exp((mel - 15.0) * growth),
        };
        let triangle = |bin: usize| {
            let [low, peak, high] = [bin, bin + 1, bin + 2].map(corner);
            (0..self.frequencies()).map(move |frequency| {
                let hertz = frequency as f64 * rate / self.size as f64;
                let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
                (height.max(0.0) * 2.0 / (high - low)) as f32
            })
        };
        (0..self.bins).flat_map(triangle).collect()
    }
}
