//! Finds a checkpoint's family, and the text model within a multimodal one.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::families::{FAMILIES, Family};
use crate::Result;
use crate::base::error::{invalid, unsupported};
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
        let rename = |(name, tensor): (String, Parameter)| {
            let head =
                name.strip_prefix("language_model.").filter(|rest| rest.starts_with("lm_head."));
            let is_outside = wrapper.is_some() && !name.starts_with("lm_head.");
            let short = head.or(name.strip_prefix(prefix)).or((!is_outside).then_some(&name))?;
            Some((short.to_owned(), tensor))
        };
        Ok(Self {
            family,
            settings,
            tensors: tensors.into_iter().filter_map(rename).collect(),
            prefix,
        })
    }
}
