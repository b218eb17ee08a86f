//! Reads a recording piece by piece, as one channel at the rate that speech models take.

use std::fs::File;
use std::io::{self, ErrorKind::UnexpectedEof};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use symphonia::core::codecs::audio::well_known as codec;
use symphonia::core::codecs::audio::{AudioCodecId, AudioDecoder};
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::well_known::{FORMAT_ID_AIFF, FORMAT_ID_WAVE};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::default::{get_codecs, get_probe};

use crate::base::error::{Within, ensure, internal, invalid, reading, unsupported};
use crate::{Error, Result};

pub(crate) const RATE: u32 = 16_000;
const CONVERT: &str = "convert it with `ffmpeg -i FILE out.flac`";
/// A writer to a pipe cannot go back to its header, so it claims at least this many bytes.
const ENDLESS: u64 = 0x7e00_0000;

/// An audio file, or the standard input for `-`. Errors name it.
pub(crate) struct Recording {
    path: PathBuf,
    reader: Box<dyn FormatReader>,
    track: Track,
    converter: Converter,
    has_ended: bool,
}

struct Track {
    id: u32,
    decoder: Box<dyn AudioDecoder>,
    seconds: Option<f64>,
    /// How many frames are yet to come, by an exact count in the header.
    owed: u64,
    /// Whether only the end of the file tells where it ends.
    is_endless: bool,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let (reader, track) = guarded(path, || {
            let source: Box<dyn MediaSource> = match path.to_str() {
                Some("-") => Box::new(ReadOnlySource::new(io::stdin())),
                _ => Box::new(reading(path, File::open)?),
            };
            ensure!(!path.is_dir(), invalid!("it is a folder, not a recording"));
            ensure!(source.byte_len() != Some(0) || !source.is_seekable(), invalid!("it is empty"));
            let hint = if source.is_seekable() { "" } else { " that can be read from a pipe" };
            let stream = MediaSourceStream::new(source, Default::default());
            let reader = get_probe()
                .probe(&Default::default(), stream, Default::default(), Default::default())
                .map_err(|fault| match fault {
                    Fault::IoError(_) => damaged(fault),
                    _ => invalid!(
                        "it is not a whole WAV, FLAC, MP3, M4A, Ogg, CAF or AIFF file{hint} \
                         ({fault}); {CONVERT}"
                    ),
                })?;
            Track::of(&*reader).map(|track| (reader, track))
        })?;
        let converter = Converter::new(RATE)?;
        Ok(Self { path: path.into(), reader, track, converter, has_ended: false })
    }

    /// The length, if the file tells it. It may be an estimate.
    pub fn seconds(&self) -> Option<f64> {
        self.track.seconds
    }

    /// Appends samples until there are at least `wanted`, or the recording ends.
    pub fn fill(&mut self, samples: &mut Vec<f32>, wanted: usize) -> Result<()> {
        guarded(&self.path.clone(), || {
            while samples.len() < wanted && !self.has_ended {
                self.advance(samples)?;
            }
            Ok(())
        })
    }

    fn advance(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        let mut packet = match self.reader.next_packet() {
            Ok(Some(packet)) if packet.track_id == self.track.id => packet,
            Ok(Some(_)) => return Ok(()),
            Ok(None) => return self.end(samples),
            Err(Fault::IoError(error))
                if error.kind() == UnexpectedEof && self.track.is_endless =>
            {
                return self.end(samples);
            }
            // Ogg files may be joined end to end.
            Err(Fault::ResetRequired) => {
                self.track.check_whole()?;
                self.track = Track::of(&*self.reader)?;
                return Ok(());
            }
            Err(fault) => return Err(damaged(fault)),
        };
        // All that follows the length would be dropped, though it is a guess, or the first part's.
        if self.track.decoder.codec_params().codec == codec::CODEC_ID_MP3 {
            packet.trim_end = Default::default();
        }
        let decoded = self.track.decoder.decode(&packet).map_err(damaged)?;
        let (rate, channels) = (decoded.spec().rate(), decoded.num_planes());
        let mut frames = Vec::<f32>::new();
        decoded.copy_to_vec_interleaved(&mut frames);
        ensure!(frames.iter().all(|it| it.is_finite()), invalid!("a sample is not a number"));
        self.track.owed = self.track.owed.saturating_sub(decoded.frames() as u64);
        if rate != self.converter.rate {
            self.converter.finish(samples)?;
            self.converter = Converter::new(rate)?;
        }
        let mix = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        self.converter.push(frames.chunks(channels).map(mix), samples)
    }

    fn end(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        self.track.check_whole()?;
        ensure!(self.converter.taken > 0, invalid!("it holds no sound"));
        self.has_ended = true;
        self.converter.finish(samples)
    }
}

impl Track {
    fn of(reader: &dyn FormatReader) -> Result<Self> {
        let track = reader.default_track(TrackType::Audio);
        let (track, params) = track
            .and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)))
            .ok_or_else(|| invalid!("it has no sound track of a known kind; {CONVERT}"))?;
        let decoder =
            get_codecs().make_audio_decoder(params, &Default::default()).map_err(|fault| {
                unsupported!("cannot decode {} ({fault}); {CONVERT}", name(params.codec))
            })?;
        let channels = params.channels.as_ref().map_or(1, |it| it.count()) as u64;
        let frame_bytes =
            channels * u64::from(params.bits_per_sample.unwrap_or(8).next_power_of_two() / 8);
        let is_endless = [FORMAT_ID_WAVE, FORMAT_ID_AIFF].contains(&reader.format_info().format)
            && track.num_frames.is_none_or(|frames| frames * frame_bytes >= ENDLESS);
        let is_exact = match params.codec {
            codec::CODEC_ID_MP3 => track.delay.is_some(),
            codec::CODEC_ID_AAC => false,
            _ => !is_endless,
        };
        let time =
            track.time_base.zip(track.duration).and_then(|(base, it)| base.calc_duration(it));
        Ok(Self {
            id: track.id,
            decoder,
            seconds: time.map(|it| it.as_secs_f64()).filter(|&it| it > 0.0 && !is_endless),
            owed: track.num_frames.filter(|_| is_exact).unwrap_or(0),
            is_endless,
        })
    }

    /// Readers pass over a damaged part in silence.
    fn check_whole(&self) -> Result<()> {
        ensure!(
            self.owed == 0,
            invalid!("it is damaged or cut short: {} samples are missing; {CONVERT}", self.owed)
        );
        Ok(())
    }
}

fn name(id: AudioCodecId) -> &'static str {
    match id {
        codec::CODEC_ID_OPUS => "Opus",
        codec::CODEC_ID_SPEEX => "Speex",
        codec::CODEC_ID_AAC => "HE-AAC, or AAC of over two channels",
        codec::CODEC_ID_AC3 | codec::CODEC_ID_EAC3 => "AC-3",
        codec::CODEC_ID_MP1 | codec::CODEC_ID_MP2 => "MP1 or MP2",
        _ => "its sound",
    }
}

fn damaged(fault: Fault) -> Error {
    match fault {
        Fault::IoError(error) if error.raw_os_error().is_some() => error.into(),
        Fault::Unsupported(what) => unsupported!("cannot decode its sound ({what}); {CONVERT}"),
        fault => invalid!("it is damaged or cut short ({fault}); {CONVERT}"),
    }
}

/// The decoders can panic on a damaged file.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read));
    result.unwrap_or_else(|_| Err(invalid!("it is damaged; {CONVERT}"))).within(|| path.display())
}

/// Brings one channel to [`RATE`], with no delay.
struct Converter {
    rate: u32,
    resampler: Option<Fft<f32>>,
    waiting: Vec<f32>,
    /// How many samples it took, and how many the resampler made, its delay included.
    taken: u64,
    made: u64,
}

impl Converter {
    fn new(rate: u32) -> Result<Self> {
        ensure!((1_000..=768_000).contains(&rate), invalid!("it claims {rate} samples a second"));
        // 80 ms are an even count at each usual rate, so the delay is a whole number of samples.
        let chunk = rate as usize * 2 / 25;
        let resampler = (rate != RATE)
            .then(|| Fft::new(rate as usize, RATE as usize, chunk, 1, FixedSync::Both))
            .transpose()
            .map_err(|error| internal!("cannot resample").because(error))?;
        Ok(Self { rate, resampler, waiting: Vec::new(), taken: 0, made: 0 })
    }

    fn push(
        &mut self,
        given: impl ExactSizeIterator<Item = f32>,
        samples: &mut Vec<f32>,
    ) -> Result<()> {
        self.taken += given.len() as u64;
        self.waiting.extend(given);
        self.convert(samples)
    }

    /// Pushes out what the resampler holds back.
    fn finish(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        let chunk = self.resampler.as_ref().map_or(0, Fft::input_frames_next);
        self.waiting.resize(3 * chunk, 0.0);
        self.convert(samples)
    }

    fn convert(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        let Some(resampler) = &mut self.resampler else {
            samples.append(&mut self.waiting);
            return Ok(());
        };
        let (chunk, delay) = (resampler.input_frames_next(), resampler.output_delay() as u64);
        let kept = delay..delay + (self.taken * u64::from(RATE)).div_ceil(self.rate.into());
        for part in self.waiting.chunks_exact(chunk) {
            let part = InterleavedSlice::new(part, 1, chunk).expect("it is one chunk long");
            let made = resampler.process(&part, None);
            for sample in made.map_err(|it| internal!("cannot resample").because(it))?.take_data() {
                samples.extend(kept.contains(&self.made).then_some(sample));
                self.made += 1;
            }
        }
        self.waiting.drain(..self.waiting.len() / chunk * chunk);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
