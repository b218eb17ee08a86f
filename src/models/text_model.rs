//! Finds a checkpoint's decoder, which may lie within a multimodal model or a GGUF file, and loads it.

use serde_json::Value as Json;

use super::Load;
use super::families::{DECODERS, Family, unknown};
use crate::base::error::{ensure, internal, invalid, unsupported};
use crate::front::checkpoint::{Checkpoint, Config, Settings};
use crate::nn::decoder::{Decoder, Reader};
use crate::nn::settings::HARMLESS;
use crate::nn::{Tensors, Weights, left_over};
use crate::{DType, Result};

/// A multimodal model's settings for pictures and sound, and sizes that its tensors show anyway.
const OTHER_SETTINGS: &str = "*vision* *image* video_* audio_* mm_* *projector* spatial_merge_size \
    downsample_factor encoder_patch_size max_num_patches max_pixels_tolerance *_tiles tile_size \
    scale_factor use_thumbnail ignore_index language_model_only vocab_size hidden_size tie_word_embeddings";

/// How the names of the parts begin that only an image passes through.
pub(super) const VISION_PARTS: &[&str] = &[
    "vision_",
    "visual.",
    "embed_vision.",
    "multi_modal_projector.",
    "connector.",
    "image_newline",
];

/// The parts that text does not pass through, and what the user is told. `mtp` only drafts tokens.
const OTHER_PARTS: [(&[&str], Option<&str>); 3] = [
    (
        VISION_PARTS,
        Some("its vision tower is left out, so it takes only text; Compiler::vision keeps it"),
    ),
    (&["audio_", "embed_audio."], Some("its audio tower is not built, so it takes no sound")),
    (&["mtp."], None),
];

/// Where the layers may lie, the most particular place first.
const PREFIXES: &[&str] = &[
    "model.language_model.",
    "model.text_model.",
    "language_model.model.",
    "language_model.",
    "model.",
    "",
];
const EMBEDDING: &str = "embed_tokens.weight";
const TIED: &str = "tie_word_embeddings";

pub(super) struct TextModel {
    pub decoder: Decoder,
    pub settings: Settings,
    pub stored: DType,
    pub trained_length: usize,
    /// The length past which positions are encoded in another way.
    pub length_limit: Option<usize>,
    /// A warning for each part of the checkpoint that it does without.
    pub left_out: Vec<&'static str>,
}

impl TextModel {
    /// Takes the checkpoint's tensors. Unless it `gives_logits`, it needs no head.
    pub fn read(checkpoint: &mut Checkpoint, gives_logits: bool) -> Result<Self> {
        let (config, tensors) = (&checkpoint.config, std::mem::take(&mut checkpoint.tensors));
        let (family, mut settings, tensors, is_wrapped) = if checkpoint.is_gguf {
            let family = family_in_gguf(config)?;
            let (settings, tensors) = family.gguf.read(config, tensors)?;
            (family, settings, tensors, false)
        } else {
            let (family, settings, is_wrapped) = family_in_folder(config)?;
            (family, settings, tensors, is_wrapped)
        };
        let tensors = respelled(family.spellings, &mut settings, tensors)?;
        if !gives_logits {
            settings.insert(TIED.into(), true.into());
        }
        let defaults = serde_json::from_str(family.defaults)
            .map_err(|error| internal!("the defaults of {}", family.types[0]).because(error))?;
        Self::load(family.load, [settings, defaults], tensors, is_wrapped, checkpoint.is_gguf)
    }

    /// With a function of the user's, whatever family the checkpoint names.
    pub fn own(checkpoint: &mut Checkpoint, load: Load) -> Result<Self> {
        let tensors = std::mem::take(&mut checkpoint.tensors);
        let defaults = Settings::from_iter([("rope_theta".into(), 10000.0.into())]);
        Self::load(load, [checkpoint.config.clone(), defaults], tensors, false, false)
    }

    fn load(
        load: Load,
        [settings, defaults]: [Settings; 2],
        tensors: Tensors,
        is_wrapped: bool,
        is_gguf: bool,
    ) -> Result<Self> {
        let has = |parts: &[&str]| tensors.keys().any(|name| is_wrapped && is_of(name, parts));
        let left_out =
            OTHER_PARTS.iter().filter(|(parts, _)| has(parts)).filter_map(|it| it.1).collect();
        // llama.cpp's converter adds to the norms' weights what a family would.
        let reader =
            Reader::new(settings.clone(), defaults, weights(tensors, is_wrapped)?, is_gguf)?;
        let decoder = load(&reader)?;
        reader.refuse_unread_settings()?;
        let trained_length = reader.config.get("max_position_embeddings")?;
        Ok(Self {
            decoder,
            settings,
            stored: reader.finish()?,
            trained_length,
            left_out,
            length_limit: reader.length_limit.get(),
        })
    }
}

fn respelled(spellings: &str, settings: &mut Settings, tensors: Tensors) -> Result<Tensors> {
    let pairs = spellings.split_whitespace().filter_map(|pair| pair.split_once('='));
    for (other, usual) in pairs.clone() {
        if let Some(value) = settings.remove(other) {
            settings.entry(usual).or_insert(value);
        }
    }
    let mut renamed = Tensors::new();
    for (name, tensor) in tensors {
        let parts = pairs.clone().filter(|(other, _)| other.starts_with('.'));
        let new = parts.fold(format!(".{name}"), |name, (other, usual)| name.replace(other, usual));
        ensure!(renamed.insert(new[1..].into(), tensor).is_none(), left_over(&name));
    }
    Ok(renamed)
}

fn family_in_gguf(metadata: &Settings) -> Result<&'static Family> {
    let name = metadata.get("general.architecture").and_then(Json::as_str).unwrap_or_default();
    let has = |mark| metadata.get(&format!("{name}.{mark}")).is_some_and(|value| *value != 0);
    let all = DECODERS.iter().filter(|family| !family.gguf.architecture.is_empty());
    let fitting =
        all.clone().filter(|it| it.gguf.architecture == name && it.gguf.mark.is_none_or(has));
    fitting.max_by_key(|family| family.gguf.mark).ok_or_else(|| {
        let known = all.filter(|it| it.gguf.mark.is_none()).map(|it| it.gguf.architecture);
        unsupported!("the architecture {name:?} is none of {}", Vec::from_iter(known).join(", "))
            .with(crate::Reason::UnknownFamily(name.into()))
    })
}

/// The family, its settings, and whether those lie within a multimodal model's.
fn family_in_folder(config: &Settings) -> Result<(&'static Family, Settings, bool)> {
    let (outer, mut settings) = (Config::new(config.clone()), config.clone());
    let mut kind: String = outer.get("model_type")?;
    let usual = DECODERS.iter().find(|family| family.wrappers.contains(&&*kind));
    if let Some(usual) = usual {
        if let Some(text) = outer.opt::<Settings>("text_config")? {
            settings = text;
            let tied = config.get(TIED).filter(|tied| **tied == true);
            settings.extend(tied.map(|tied| (TIED.into(), tied.clone())));
            refuse_unknown(&outer, config, &settings)?;
        } else {
            settings.remove("vision_config");
        }
        let own = settings.get("model_type").and_then(Json::as_str).filter(|own| *own != kind);
        kind = own.unwrap_or(usual.types[0]).into();
    }
    let family = DECODERS.iter().find(|family| family.types.contains(&&*kind));
    Ok((family.ok_or_else(|| unknown(&kind))?, settings, usual.is_some()))
}

fn within_model(name: &str) -> &str {
    name.strip_prefix("language_model.").or(name.strip_prefix("model.")).unwrap_or(name)
}

fn is_of(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| within_model(name).starts_with(part))
}

/// By their names within the text model, and `lm_head`.
fn weights(tensors: Tensors, is_wrapped: bool) -> Result<Weights> {
    let prefix = PREFIXES.iter().find(|at| tensors.contains_key(&format!("{at}{EMBEDDING}")));
    let prefix = *prefix.ok_or_else(|| invalid!("the tensor \"model.{EMBEDDING}\" is missing"))?;
    let mut renamed = Tensors::new();
    for (name, tensor) in tensors {
        let part = within_model(&name);
        if is_wrapped && OTHER_PARTS.iter().any(|(parts, _)| is_of(&name, parts)) {
            continue;
        }
        let short = match name.strip_prefix(prefix) {
            _ if part.starts_with("lm_head.") => part,
            Some(short) => short,
            None if is_wrapped => return Err(left_over(&name)),
            None => &name,
        };
        ensure!(renamed.insert(short.to_owned(), tensor).is_none(), left_over(&name));
    }
    Ok(Weights::new(renamed, prefix))
}

/// Of the settings around the text model's.
fn refuse_unknown(outer: &Config, all: &Settings, text: &Settings) -> Result<()> {
    outer.ignore(HARMLESS);
    outer.ignore(OTHER_SETTINGS);
    ignore_repeated(outer, all, text)?;
    outer.refuse_unread()
}

/// Some tools repeat the text model's settings around it.
pub(super) fn ignore_repeated(outer: &Config, all: &Settings, text: &Settings) -> Result<()> {
    for (key, _) in all.iter().filter(|(key, value)| text.get(*key) == Some(value)) {
        outer.opt::<Json>(key)?;
    }
    Ok(())
}
