//! Models that read a whole text or image at once, a file for each family.

mod bert;
mod clip;
mod decoders;
mod modernbert;
mod nomic;
mod reader;
mod vit;

pub(super) use self::clip::{CLIP_VISION, ClipTower};
pub(super) use self::decoders::read as of_decoder;
use self::reader::Reader;
pub(super) use self::reader::{Stack, activation, leading_token, with_defaults};
use super::Constants;
use super::tasks::Task;
use crate::front::checkpoint::{Checkpoint, Settings};
use crate::nn::Layers;
use crate::{DType, Result};

pub(super) const FAMILIES: &[Family] = &[
    bert::BERT,
    bert::DISTILBERT,
    bert::MPNET,
    bert::ROBERTA,
    clip::CLIP,
    clip::SIGLIP,
    modernbert::FAMILY,
    nomic::FAMILY,
    vit::DINOV2,
    vit::VIT,
];

pub(super) struct Family {
    /// The values of `model_type` that name it.
    pub types: &'static [&'static str],
    /// What a checkpoint with a head puts before the names of the rest.
    prefix: &'static str,
    /// What transformers takes for the settings that are left out, as JSON.
    defaults: &'static str,
    /// Other names of settings, as `other=usual`.
    aliases: &'static str,
    load: fn(&Reader) -> Result<Vec<Tower>>,
}

pub(super) struct Encoder {
    pub towers: Vec<Tower>,
    pub stored: DType,
    pub constants: Constants,
}

/// The layers from an input to the task's result. A text embedder's may end before the pooling.
pub(super) struct Tower {
    pub input: Input,
    pub layers: Layers,
    /// The features of each token, if it has not pooled them.
    pub token_width: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Input {
    Text {
        longest: usize,
        has_types: bool,
    },
    /// Channels, height and width.
    Image([usize; 3]),
}

impl Family {
    pub fn named(config: &Settings) -> Option<&'static Self> {
        let kind = config.get("model_type")?.as_str()?;
        FAMILIES.iter().find(|family| family.types.contains(&kind))
    }

    /// Takes the checkpoint's tensors.
    pub fn read(&self, checkpoint: &mut Checkpoint, task: Task) -> Result<Encoder> {
        let reader = Reader::new(self, checkpoint, task)?;
        let towers = (self.load)(&reader)?;
        reader.config.refuse_unread()?;
        Ok(Encoder { towers, stored: reader.finish()?, constants: reader.constants.take() })
    }
}

mod prelude {
    pub(super) use super::reader::{Reader, Stack};
    pub(super) use super::{Family, Input, Tower};
    pub(super) use crate::base::error::{ensure, invalid, unsupported};
    pub(super) use crate::front::checkpoint::{Config, Parameter, Settings};
    pub(super) use crate::models::tasks::Task;
    pub(super) use crate::nn::*;
    pub(super) use crate::{DType, Result, Size};
}
