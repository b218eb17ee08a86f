//! Whisper's front end: samples at 16 kHz to a log-mel spectrogram.

use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::{Checkpoint, Config};
use crate::front::companions::JOINT_SETTINGS;
use crate::nn;
use crate::{DType, Ops, Result, Size, Tensor};

const SETTINGS: &str = "preprocessor_config.json";
/// Hosts record at this rate, and ask for no other.
const RATE: f64 = 16_000.0;
const MAX_WINDOW: usize = 4096;

pub(super) struct Mel {
    pub bins: usize,
    pub frames: usize,
    /// How many samples it hears at once, and what fills them up.
    pub samples: usize,
    padding: f64,
    /// The samples in a frame, and those between two frames.
    window: usize,
    hop: usize,
}

impl Mel {
    /// For an encoder that takes so many bins and frames.
    pub fn read(checkpoint: &Checkpoint, shape: [usize; 2]) -> Result<Self> {
        let joint = Config::new(checkpoint.settings_in(JOINT_SETTINGS)?);
        let (file, settings) = match joint.opt("feature_extractor").within(|| JOINT_SETTINGS)? {
            Some(settings) => (JOINT_SETTINGS, settings),
            None => (SETTINGS, checkpoint.settings_in(SETTINGS)?),
        };
        Self::new(&Config::new(settings), shape).within(|| file)
    }

    fn new(config: &Config, [bins, frames]: [usize; 2]) -> Result<Self> {
        config.expect("sampling_rate", RATE)?;
        config.expect("dither", 0.0)?;
        let given = config.or("feature_size", bins)?;
        ensure!(
            given == bins,
            invalid!("the setting \"feature_size\" is {given}, but the encoder takes {bins} bins")
        );
        let window = config.opt_size("n_fft")?.unwrap_or(400);
        let hop = config.opt_size("hop_length")?.unwrap_or(160);
        let seconds = config.opt_positive("chunk_length")?;
        let samples = seconds.map_or(frames * hop, |seconds| (seconds * RATE) as usize);
        ensure!(
            hop <= MAX_WINDOW,
            unsupported!("the setting \"hop_length\" is {hop}; only up to {MAX_WINDOW} is built")
        );
        ensure!(
            samples / hop == frames,
            invalid!(
                "the settings \"chunk_length\" and \"hop_length\" give {} frames, but the encoder \
                 takes {frames}",
                samples / hop
            )
        );
        let widest = MAX_WINDOW.min(2 * samples - 2);
        ensure!(
            window % 2 == 0 && window <= widest,
            unsupported!(
                "the setting \"n_fft\" is {window}; only even ones up to {widest} are built"
            )
        );
        Ok(Self { bins, frames, samples, padding: config.or("padding_value", 0.0)?, window, hop })
    }

    /// From float32 samples to `[1, bins, frames]`.
    pub fn spectrogram(&self, b: &Ops, samples: Tensor) -> Result<Tensor> {
        let Self { bins, frames, samples: whole, padding, window, hop } = *self;
        let half = window / 2;
        let x =
            b.overwrite(b.full(&shape![whole], padding, DType::F32)?, samples, 0, &Size::ZERO)?;
        // Frames are centred, on a signal that is mirrored at its ends.
        let mirrored = |from: usize| {
            let places = Vec::from_iter((from..from + half).rev().map(|at| at as i32));
            b.rows(x, b.table(&[half], &places)?)
        };
        let x = b.cat(&[mirrored(1)?, x, mirrored(whole - 1 - half)?], 0)?;
        let bands =
            nn::Mel { rate: RATE as usize, size: window, window, period: window, hop, bins };
        let energy = b.transpose(bands.energy(b, x, 0, &frames.into())?, 1, 2)?;
        let energy = b.clamp(energy, Some(1e-10), None)?;
        let level = b.call("aten.log10", [("self", energy.into())])?;
        let floor = b.sub(b.call("aten.amax", [("self", level.into())])?, 8.0)?;
        let level = b.call("aten.maximum", [("self", level.into()), ("other", floor.into())])?;
        b.add(b.mul(level, 0.25)?, 1.0)
    }
}
