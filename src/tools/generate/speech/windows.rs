//! Moves a model's window along a recording, and holds no more of the recording than that.

use std::ops::Range;
use std::path::Path;

use crate::Result;
use crate::front::audio::{RATE, Recording};

/// A phrase, and the samples in which it is said.
pub(super) struct Segment {
    pub span: Range<usize>,
    pub text: String,
}

/// What a model made of a window. Samples count from the window's start.
pub(super) struct Heard {
    pub segments: Vec<Segment>,
    /// How many samples it is done with: one at least. The next window starts after them.
    pub done: usize,
}

pub(super) struct Windows {
    recording: Recording,
    length: usize,
    samples: Vec<f32>,
}

impl Windows {
    pub fn open(path: &Path, length: usize) -> Result<Self> {
        let mut windows = Self { recording: Recording::open(path)?, length, samples: Vec::new() };
        windows.fill()?;
        Ok(windows)
    }

    /// One sample more than a window shows whether another follows.
    fn fill(&mut self) -> Result<()> {
        self.recording.fill(&mut self.samples, self.length + 1)
    }

    pub fn are_several(&self) -> bool {
        self.samples.len() > self.length
    }

    /// `on_segment` gets samples that count from the recording's start.
    pub fn listen(
        mut self,
        mut hear: impl FnMut(&[f32]) -> Result<Heard>,
        mut on_segment: impl FnMut(Segment) -> Result<()>,
        progress: impl Fn(f64, Option<f64>),
    ) -> Result<()> {
        let mut start = 0;
        loop {
            progress(start as f64 / f64::from(RATE), self.recording.seconds());
            let window = &self.samples[..self.length.min(self.samples.len())];
            if window.is_empty() {
                return Ok(());
            }
            let Heard { segments, done } = hear(window)?;
            for Segment { span, text } in segments {
                on_segment(Segment { span: start + span.start..start + span.end, text })?;
            }
            self.samples.drain(..done);
            start += done;
            self.fill()?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_starts_where_the_last_was_done() {
        let file = tempfile::NamedTempFile::with_suffix(".wav").unwrap();
        let sample_format = hound::SampleFormat::Int;
        let spec =
            hound::WavSpec { channels: 1, sample_rate: RATE, bits_per_sample: 16, sample_format };
        let mut writer = hound::WavWriter::create(&file, spec).unwrap();
        (0..250i16).for_each(|sample| writer.write_sample(sample).unwrap());
        writer.finalize().unwrap();

        let open = |length| Windows::open(file.path(), length).unwrap();
        assert!(open(249).are_several() && !open(250).are_several());
        let hear = |samples: &[f32]| {
            let text = format!("{} from {}", samples.len(), (samples[0] * 32768.0).round());
            let done = samples.len().min(90);
            Ok(Heard { segments: vec![Segment { span: 1..done, text }], done })
        };
        let mut seen = Vec::new();
        let on_segment = |Segment { span, text }| {
            seen.push(format!("{span:?}: {text}"));
            Ok(())
        };
        open(100).listen(hear, on_segment, |_, _| {}).unwrap();
        assert_eq!(seen, ["1..90: 100 from 0", "91..180: 100 from 90", "181..250: 70 from 180"]);
    }
}
