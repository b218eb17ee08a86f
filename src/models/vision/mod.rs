//! The towers of chat models that see, a file for each family.

mod gemma3;
mod gemma4;
mod grid;
mod idefics3;
mod lfm2;
mod llava;
mod mistral3;
mod qwen;
mod reader;

pub(super) use self::reader::Reader;
use crate::Result;
use crate::base::error::unsupported;
use crate::front::checkpoint::Settings;
use crate::nn::{Image, Layers};

const FAMILIES: &[Family] = &[
    gemma3::FAMILY,
    gemma4::FAMILY,
    idefics3::FAMILY,
    lfm2::FAMILY,
    llava::FAMILY,
    mistral3::FAMILY,
    qwen::QWEN2_5,
    qwen::QWEN3,
    qwen::QWEN3_5,
];

const SIGLIP: &str = r#"{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 12, "image_size": 224, "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-06}"#;
const CLIP_SCALING: &str = r#"{"image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711]}"#;

pub(super) struct Family {
    /// The values of `model_type` that name it.
    types: &'static [&'static str],
    /// What transformers takes for the settings that are left out, as JSON: those around the text
    /// model's, the tower's, and the image processor's.
    defaults: [&'static str; 3],
    load: fn(&Reader) -> Result<Sight>,
}

/// What a family makes of an image.
pub(super) struct Sight {
    /// Its height and width.
    pub size: [usize; 2],
    /// From normalised float32 pixels `[1, 3, height, width]` to `[1, features, depths * hidden]`.
    pub tower: Layers,
    /// How many of the decoder's layers get features, the embedding included.
    pub depths: usize,
    pub image: Image,
    /// What the chat template writes for an image.
    pub placeholder: &'static str,
    /// The text that the processor puts on both sides of it, which joins the text around.
    pub separator: &'static str,
}

impl Sight {
    fn new(size: [usize; 2], tower: Layers, image: Image, placeholder: &'static str) -> Self {
        Self { size, tower, depths: 1, image, placeholder, separator: "" }
    }
}

impl Family {
    pub fn named(config: &Settings) -> Result<&'static Self> {
        let kind = config.get("model_type").and_then(|kind| kind.as_str()).unwrap_or_default();
        FAMILIES.iter().find(|family| family.types.contains(&kind)).ok_or_else(|| {
            let known = FAMILIES.iter().flat_map(|family| family.types).copied();
            unsupported!(
                "Compiler::vision is for the model types {}, not {kind:?}",
                Vec::from_iter(known).join(", ")
            )
        })
    }
}

mod prelude {
    pub(super) use super::grid::{Grid, rope_base};
    pub(super) use super::{CLIP_SCALING, Family, Reader, SIGLIP, Sight};
    pub(super) use crate::base::error::{ensure, invalid, unsupported};
    pub(super) use crate::base::size::shape;
    pub(super) use crate::models::encoders::{Stack, activation, with_defaults};
    pub(super) use crate::nn::settings::epsilon;
    pub(super) use crate::nn::*;
    pub(super) use crate::{DType, Ops, Result, Tensor};
}
