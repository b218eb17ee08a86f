//! Models that are built from a checkpoint, with no PyTorch.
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
mod whisper;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use self::description::{Steps, weight_types};
use self::reader::Reader;
use self::text_model::TextModel;
pub(crate) use self::whisper::Whisper;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::{Checkpoint, Config, Parameter};
use crate::ops::Cx;
use crate::{DType, Result};

const DEFAULT_CONTEXT: usize = 4096;

/// What a checkpoint holds.
#[derive(Debug)]
pub(crate) enum Model {
    Language(Box<Decoder>),
    Speech(Box<Whisper>),
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        match checkpoint.config.get("model_type") {
            Some(kind) if kind == "whisper" => {
                Whisper::read(checkpoint).map(Box::new).map(Self::Speech)
            }
            _ => Decoder::read(path, checkpoint).map(Box::new).map(Self::Language),
        }
    }
}

/// A checkpoint whose settings and tensors have all found their places.
#[derive(Debug)]
pub(crate) struct Decoder {
    /// From the tokens to the logits.
    steps: Steps,
    stored: DType,
    pub is_float64: bool,
    /// Whether that type is wider than the weights need.
    is_widened: bool,
    notes: Vec<String>,
    trained_length: usize,
    /// The length past which positions are encoded in another way.
    length_limit: Option<usize>,
    pub start_token: Option<i64>,
    pub end_tokens: IndexSet<i64>,
    /// How many tokens it has rows for.
    pub vocabulary: usize,
    tokenizer_size: usize,
    /// Its folder or file.
    pub path: PathBuf,
    files: Vec<Arc<Path>>,
}

impl Decoder {
    fn read(path: &Path, checkpoint: Checkpoint) -> Result<Self> {
        let Checkpoint {
            config,
            generation,
            tokens,
            tensors,
            has_whole_norms,
            dtype,
            notes,
            files,
        } = checkpoint;
        let text = TextModel::find(&config, tensors)?;
        let sources = [generation, config, text.settings.clone()].map(Config::new);
        let (family, any_type) = (text.family, text.tensors.values().find_map(Parameter::dtype));
        let reader = Reader::new(text, has_whole_norms)?;
        let steps = (family.describe)(&reader)?;
        reader.refuse_unread()?;
        // Floating-point codes have no type of their own, so the norms give it.
        let widest = weight_types(&steps).into_iter().reduce(DType::promote).or(any_type);
        Ok(Self {
            steps,
            stored: dtype.or(widest.filter(|dtype| dtype.is_half())).unwrap_or(DType::F32),
            is_float64: widest == Some(DType::F64),
            is_widened: dtype.is_some(),
            notes,
            trained_length: reader.config.get("max_position_embeddings")?,
            length_limit: reader.length_limit.get(),
            start_token: token_ids(&sources, "bos_token_id")?.first().copied(),
            end_tokens: token_ids(&sources, "eos_token_id")?
                .into_iter()
                .chain(tokens.ends)
                .collect(),
            vocabulary: reader.embedding.shape()[0],
            tokenizer_size: tokens.count,
            path: path.into(),
            files,
        })
    }

    /// Builds it into an empty program that is declared a language model.
    ///
    /// `TextLLMRunner` reads a logit for each of the tokenizer's tokens, so there are that many.
    pub fn emit(&self, cx: &Cx, context: Option<usize>, dtype: Option<DType>) -> Result<()> {
        self.emit_padded(cx, context, dtype, self.tokenizer_size)
    }

    /// The same with its own logits alone, which are all finite.
    pub fn emit_to_measure(&self, cx: &Cx, window: usize, dtype: Option<DType>) -> Result<()> {
        let longest = self.trained_length.min(self.length_limit.unwrap_or(usize::MAX));
        self.emit_padded(cx, Some(longest.min(window)), dtype, 0)
    }

    fn emit_padded(
        &self,
        cx: &Cx,
        context: Option<usize>,
        dtype: Option<DType>,
        width: usize,
    ) -> Result<()> {
        self.notes.iter().for_each(|note| cx.warn(note));
        if self.is_widened && dtype.is_none() {
            cx.warn(
                "it computes in float32, as llama.cpp does; --dtype f16, or bf16 for a model that \
                 overflows, makes a smaller file and cache",
            );
        }
        let (dtype, limit) =
            (built_type(dtype, self.stored)?, self.length_limit.unwrap_or(usize::MAX));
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
        emit::decoder(cx, &self.steps, context, dtype, (logits, width))
    }
}

fn built_type(asked: Option<DType>, stored: DType) -> Result<DType> {
    let dtype = asked.unwrap_or(stored);
    ensure!(
        dtype.is_half() || dtype == DType::F32,
        invalid!("a checkpoint can be built in float32, float16 or bfloat16, not {dtype}")
    );
    Ok(dtype)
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
