//! Reads a WAV file as one channel at the rate that speech models take.

use std::f64::consts::PI;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use hound::{SampleFormat, WavReader};

use crate::Result;
use crate::base::error::{ensure, invalid, over_limit, reading};

pub(super) const RATE: u32 = 16_000;
const MAX_SECONDS: u32 = 3600;
/// How many zero crossings the resampling filter has on each side.
const REACH: f64 = 16.0;

pub(super) fn read(path: &Path) -> Result<Vec<f32>> {
    let fault = |error| match error {
        hound::Error::IoError(error) if !path.is_file() => error.into(),
        other => invalid!(
            "it is not a whole WAV file of integers or floats ({other}); convert it with ffmpeg"
        ),
    };
    let mut reader = WavReader::new(BufReader::new(reading(path, File::open)?)).map_err(fault)?;
    let spec = reader.spec();
    ensure!(
        (1_000..=768_000).contains(&spec.sample_rate) && (1..=32).contains(&spec.bits_per_sample),
        invalid!(
            "it claims {} samples of {} bits in a second",
            spec.sample_rate,
            spec.bits_per_sample
        )
    );
    ensure!(
        reader.duration() / spec.sample_rate <= MAX_SECONDS,
        over_limit!("it claims over {MAX_SECONDS} seconds; cut it into parts")
    );
    let full = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Result<Vec<f32>, _> = match spec.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => {
            reader.samples::<i32>().map(|sample| Ok(sample? as f32 / full)).collect()
        }
    };
    let mix = |frame: &[f32]| frame.iter().sum::<f32>() / frame.len() as f32;
    let mono = Vec::from_iter(samples.map_err(fault)?.chunks(spec.channels.into()).map(mix));
    ensure!(!mono.is_empty(), invalid!("it holds no sound"));
    Ok(if spec.sample_rate == RATE { mono } else { resampled(&mono, spec.sample_rate) })
}

/// Through a sinc under a Hann window, cut off at half the lower rate.
fn resampled(samples: &[f32], rate: u32) -> Vec<f32> {
    let step = f64::from(rate) / f64::from(RATE);
    let stretch = step.max(1.0);
    let at = |index: usize| {
        let centre = index as f64 * step;
        let first = (centre - REACH * stretch).ceil() as usize;
        let last = ((centre + REACH * stretch) as usize).min(samples.len() - 1);
        let share = |source: usize| match PI * (source as f64 - centre) / stretch {
            0.0 => 1.0,
            phase => phase.sin() / phase * (1.0 + (phase / REACH).cos()) / 2.0,
        };
        ((first..=last).map(|source| f64::from(samples[source]) * share(source)).sum::<f64>()
            / stretch) as f32
    };
    (0..(samples.len() as f64 / step).ceil() as usize).map(at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resampling_keeps_a_low_tone_and_drops_one_that_would_alias() {
        let tone = |hertz: f64, rate: u32| {
            Vec::from_iter(
                (0..rate / 10)
                    .map(|at| (2.0 * PI * hertz * f64::from(at) / f64::from(rate)).sin() as f32),
            )
        };
        for (hertz, rate, kept) in
            [(440.0, 44_100, 1.0), (440.0, 8_000, 1.0), (12_000.0, 48_000, 0.0)]
        {
            let (given, wanted) = (resampled(&tone(hertz, rate), rate), tone(hertz, RATE));
            assert!((100..1500).all(|at| (given[at] - kept * wanted[at]).abs() < 0.005), "{rate}");
        }
    }
}
