//! Parakeet's front end: samples to a log-mel spectrogram, with each band normalised.

use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::{Checkpoint, Config};
use crate::front::companions::{IMAGE_SETTINGS, JOINT_SETTINGS};
use crate::nn::Mel;
use crate::{DType, Ops, Result, Tensor};

const MAX_FRAME: usize = 4096;
/// A band's deviation needs two.
pub(super) const FEWEST_FRAMES: usize = 2;

pub(super) struct Features {
    pub mel: Mel,
    /// The share of the sample before that is taken from each.
    preemphasis: f64,
}

impl Features {
    pub fn read(checkpoint: &Checkpoint, bins: usize) -> Result<Self> {
        let joint =
            Config::new(checkpoint.settings_in(JOINT_SETTINGS)?).opt("feature_extractor")?;
        let mut settings = joint.map_or_else(|| checkpoint.settings_in(IMAGE_SETTINGS), Ok)?;
        // Null turns it off.
        settings.entry("preemphasis").or_insert(0.97.into());
        let config = Config::new(settings);
        config.ignore("_* processor_class padding_* return_attention_mask");
        config.expect("feature_extractor_type", "ParakeetFeatureExtractor")?;
        config.expect("feature_size", bins)?;
        config.expect("sampling_rate", 16_000)?;
        let length = |key, default| config.opt_size(key).map(|it| it.unwrap_or(default));
        let (size, window, hop) =
            (length("n_fft", 512)?, length("win_length", 400)?, length("hop_length", 160)?);
        ensure!(
            size % 2 == 0 && size.max(hop).max(bins) <= MAX_FRAME && (2..=size).contains(&window),
            invalid!(
                "n_fft must be even, win_length from 2 to n_fft, and no size over {MAX_FRAME}"
            )
        );
        let preemphasis = config.or("preemphasis", 0.0)?;
        if let Some(key) = config.first_unread(|_| false) {
            return Err(unsupported!(
                "the feature extractor's setting {key:?} is unknown, and could change the result"
            ));
        }
        let mel = Mel { rate: 16_000, size, window, period: window - 1, hop, bins };
        Ok(Self { mel, preemphasis })
    }

    /// Gives `[1, frames, bins]`, with a frame for each whole hop.
    pub fn forward(&self, b: &Ops, samples: Tensor) -> Result<Tensor> {
        let length = b.size(samples, 0)?;
        let frames = length.floor_div(self.mel.hop);
        let delayed = b.cat(&[b.full(&shape![1], 0, DType::F32)?, samples], 0)?;
        let x = b.sub(samples, b.scale(b.narrow(delayed, 0, 0, length)?, self.preemphasis)?)?;
        let energy = self.mel.energy(b, x, self.mel.window.div_ceil(2), &frames)?;
        let level = b.log(b.add(energy, 0.5_f64.powi(24))?)?;
        let centred = b.sub(level, b.mean(level, &[1], true)?)?;
        let variance = b.div(b.sum(b.mul(centred, centred)?, &[1], true)?, frames - 1)?;
        b.div(centred, b.add(b.sqrt(variance)?, 1e-5)?)
    }
}
