//! The table of models, and a file for each decoder's family. `docs/reference/contributing.md` shows how to add one.

mod gemma;
mod gemma2;
mod gemma3;
mod gemma4;
mod gpt2;
mod gpt_oss;
mod granite;
mod granite4;
mod lfm2;
mod lfm2_moe;
mod llama;
mod mistral;
mod mixtral;
mod olmo2;
mod phi3;
mod phimoe;
mod qwen2;
mod qwen2_moe;
mod qwen3;
mod qwen3_5;
mod smollm3;
mod stablelm;

use self::prelude::*;
use super::{Model, parakeet, whisper};
use crate::Error;
use crate::base::error::unsupported;
use crate::front::checkpoint::Checkpoint;

pub(super) const DECODERS: &[Family] = &[
    gemma::FAMILY,
    gemma2::FAMILY,
    gemma3::FAMILY,
    gemma4::FAMILY,
    gemma4::UNIFIED,
    gpt2::FAMILY,
    gpt_oss::FAMILY,
    granite::FAMILY,
    granite4::FAMILY,
    lfm2::FAMILY,
    lfm2_moe::FAMILY,
    llama::FAMILY,
    mistral::FAMILY,
    mistral::MINISTRAL3,
    mixtral::FAMILY,
    olmo2::FAMILY,
    olmo2::OLMO3,
    phi3::FAMILY,
    phimoe::FAMILY,
    qwen2::FAMILY,
    qwen2::VL,
    qwen2_moe::FAMILY,
    qwen3::FAMILY,
    qwen3::MIXTURE,
    qwen3::VL,
    qwen3::VL_MIXTURE,
    qwen3_5::FAMILY,
    qwen3_5::MIXTURE,
    smollm3::FAMILY,
    stablelm::FAMILY,
];

type Read = fn(Checkpoint) -> Result<Box<dyn Model>>;

/// The models that are more than a decoder, by `model_type`.
pub(super) const OTHERS: &[(&str, Read)] = &[
    ("parakeet_ctc", parakeet::read),
    ("parakeet_tdt", parakeet::read),
    ("whisper", whisper::read),
];

pub(super) struct Family {
    /// The values of `model_type` that name it.
    pub types: &'static [&'static str],
    /// Those of the multimodal models that run it as it is on text, unless they name another.
    pub wrappers: &'static [&'static str],
    /// Pairs `other=usual`, of settings, or between dots of parts of the tensors' names.
    pub spellings: &'static str,
    /// What transformers takes for the settings that are left out, as JSON.
    pub defaults: &'static str,
    pub load: super::Load,
    pub gguf: Gguf,
}

pub(super) fn unknown(kind: &str) -> Error {
    let known = DECODERS.iter().map(|family| family.types[0]).chain(OTHERS.iter().map(|it| it.0));
    let known = known.chain(super::encoders::FAMILIES.iter().map(|family| family.types[0]));
    unsupported!(
        "the model type {kind:?} is none of {}; {}",
        Vec::from_iter(known).join(", "),
        super::BY_EXPORT
    )
    .with(crate::Reason::UnknownFamily(kind.into()))
}

mod prelude {
    pub(super) use serde_json::json;

    pub(super) use super::Family;
    pub(super) use crate::base::error::{ensure, invalid, unsupported};
    pub(super) use crate::front::checkpoint::{Config, Packing, Parameter, Settings};
    pub(super) use crate::models::gguf::{Gguf, Names, Translation, regroup};
    pub(super) use crate::nn::decoder::{Decoder, FULL, PROJECTIONS, Reader, SLIDING};
    pub(super) use crate::nn::*;
    pub(super) use crate::{DType, Ops, Result, Size, Tensor};
}
