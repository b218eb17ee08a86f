//! Finds a checkpoint's family, and the text model within a multimodal one.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::families::{FAMILIES, Family};
use super::reader::{HARMLESS, left_over};
use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::{Config, Parameter, Settings};

/// Multimodal models that run their text model as it is on text alone, and its type if they name
/// none.
const WRAPPERS: &[(&str, &str)] = &[
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("lfm2_vl", "lfm2"),
    ("llava", "llama"),
    ("mistral3", "mistral"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
];

/// A multimodal model's settings for pictures and sound, and sizes that its tensors show anyway.
const OTHER_SETTINGS: &str = "*vision* *image* video_* audio_* mm_* *projector* spatial_merge_size \
    downsample_factor encoder_patch_size max_num_patches max_pixels_tolerance *_tiles tile_size \
    use_thumbnail ignore_index language_model_only vocab_size hidden_size tie_word_embeddings";

/// How the names of its parts begin that text does not pass through. `mtp` only drafts tokens.
const OTHER_PARTS: &[&str] = &[
    "vision_",
    "visual.",
    "audio_",
    "embed_vision.",
    "embed_audio.",
    "multi_modal_projector.",
    "mtp.",
];

/// Where the layers may lie, the most particular place first.
const PREFIXES: &[&str] = &["model.language_model.", "language_model.model.", "model.", ""];
const EMBEDDING: &str = "embed_tokens.weight";
const TIED: &str = "tie_word_embeddings";

pub(super) struct TextModel {
    pub family: &'static Family,
    pub settings: Settings,
    /// By their names within the text model, and `lm_head`.
    pub tensors: BTreeMap<String, Parameter>,
    /// What the checkpoint puts before those names.
    pub prefix: &'static str,
}

impl TextModel {
    pub fn find(config: &Settings, tensors: BTreeMap<String, Parameter>) -> Result<Self> {
        let outer = Config::new(config.clone());
        let mut kind: String = outer.get("model_type")?;
        let mut settings = config.clone();
        let wrapper = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == kind);
        if let Some((_, usual)) = wrapper {
            if let Some(text) = outer.opt::<Settings>("text_config")? {
                settings = text;
                settings.extend(
                    config
                        .get(TIED)
                        .filter(|tied| **tied == true)
                        .map(|tied| (TIED.into(), tied.clone())),
                );
                refuse_unknown(&outer, config, &settings)?;
            }
            let own = settings.get("model_type").and_then(Json::as_str).filter(|own| *own != kind);
            kind = own.unwrap_or(usual).into();
        }
        let family = FAMILIES.iter().find(|family| family.types.contains(&&*kind));
        let family = family.ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().map(|family| family.types[0]).collect();
            unsupported!(
                "the model type {kind:?} is none of {}; export it with torch.export, and compile \
                 the .pt2 file with --llm",
                known.join(", ")
            )
        })?;
        let prefix = PREFIXES.iter().find(|at| tensors.contains_key(&format!("{at}{EMBEDDING}")));
        let prefix =
            *prefix.ok_or_else(|| invalid!("the tensor \"model.{EMBEDDING}\" is missing"))?;
        let mut renamed = BTreeMap::new();
        for (name, tensor) in tensors {
            let part = name.strip_prefix("language_model.").or(name.strip_prefix("model."));
            let part = part.unwrap_or(&name);
            if wrapper.is_some() && OTHER_PARTS.iter().any(|other| part.starts_with(other)) {
                continue;
            }
            let short = match name.strip_prefix(prefix) {
                _ if part.starts_with("lm_head.") => part,
                Some(short) => short,
                None if wrapper.is_some() => return Err(left_over(&name)),
                None => &name,
            };
            ensure!(renamed.insert(short.to_owned(), tensor).is_none(), left_over(&name));
        }
        Ok(Self { family, settings, tensors: renamed, prefix })
    }
}

/// Of the settings around the text model's. Some tools repeat those there.
fn refuse_unknown(outer: &Config, all: &Settings, text: &Settings) -> Result<()> {
    outer.ignore(HARMLESS);
    outer.ignore(OTHER_SETTINGS);
    for (key, _) in all.iter().filter(|(key, value)| text.get(*key) == Some(value)) {
        outer.opt::<Json>(key)?;
    }
    outer.refuse_unread()
}
