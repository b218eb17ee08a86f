//! Language models that are built from a checkpoint, with no PyTorch.
//!
//! A family turns a configuration and its tensors into a [`description`], and [`emit`] builds any
//! description with the tools that the op handlers use.

mod description;
mod emit;
mod families;
mod layers;
mod reader;
mod rope;
mod text_model;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use self::description::Steps;
use self::reader::Reader;
use self::text_model::TextModel;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::{Checkpoint, Config};
use crate::ops::Cx;
use crate::{DType, Result};

const DEFAULT_CONTEXT: usize = 4096;

/// A checkpoint whose settings and tensors have all found their places.
#[derive(Debug)]
pub(crate) struct Decoder {
    /// From the tokens to the logits.
    steps: Steps,
    stored: DType,
    trained_length: usize,
    /// The length past which positions are encoded in another way.
    length_limit: Option<usize>,
    pub start_token: Option<i64>,
    pub end_tokens: IndexSet<i64>,
    files: Vec<Arc<Path>>,
}

impl Decoder {
    pub fn read(checkpoint: Checkpoint) -> Result<Self> {
        let Checkpoint { config, generation, end_of_turn, tensors, files } = checkpoint;
        let text = TextModel::find(&config, tensors)?;
        let sources = [generation, config, text.settings.clone()].map(Config::new);
        let family = text.family;
        let reader = Reader::new(text)?;
        let steps = (family.describe)(&reader)?;
        reader.refuse_unread()?;
        Ok(Self {
            steps,
            stored: reader.stored_dtype(),
            trained_length: reader.config.get("max_position_embeddings")?,
            length_limit: reader.length_limit.get(),
            start_token: token_ids(&sources, "bos_token_id")?.first().copied(),
            end_tokens: token_ids(&sources, "eos_token_id")?
                .into_iter()
                .chain(end_of_turn)
                .collect(),
            files,
        })
    }

    /// Builds it into an empty program that is declared a language model.
    pub fn emit(&self, cx: &Cx, context: Option<usize>, dtype: Option<DType>) -> Result<()> {
        let (dtype, limit) =
            (dtype.unwrap_or(self.stored), self.length_limit.unwrap_or(usize::MAX));
        ensure!(
            dtype.is_half() || dtype == DType::F32,
            invalid!("a checkpoint can be built in float32, float16 or bfloat16, not {dtype}")
        );
        let context = context.unwrap_or(DEFAULT_CONTEXT.min(limit));
        ensure!(
            context <= limit,
            unsupported!(
                "past {limit} tokens it encodes positions in another way, which is not built; pass \
                 --context {limit} or less"
            )
        );
        if context > self.trained_length {
            cx.warn(format!(
                "the context of {context} tokens is longer than the {} that the model is made for",
                self.trained_length
            ));
        }
        cx.program_mut().files.extend(self.files.iter().cloned());
        let logits = if dtype == DType::F32 { dtype } else { self.stored };
        emit::decoder(cx, &self.steps, context, dtype, logits)
    }
}

/// The ids that any of the configurations gives, since each often names only some.
fn token_ids(sources: &[Config], key: &str) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    for source in sources {
        ids.extend(
            source
                .opt::<Vec<i64>>(key)
                .or_else(|_| source.get(key).map(|id| Some(vec![id])))?
                .unwrap_or_default(),
        );
    }
    Ok(ids)
}
