//! Makes sure that the files which go into an output folder work there.

use std::path::Path;

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::settings::{chat_template, parsed};
use super::{Companions, IMAGE_SETTINGS, JOINT_SETTINGS, TOKENIZER, Tokens, find, read, read_file};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};

/// What a model takes, and so what its folder must be able to prepare.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Media {
    #[default]
    Texts,
    Images,
    Both,
    /// Texts, and images whose scaling is in the program.
    Conversations,
}

/// A checkpoint's companions, as an output folder holds them.
pub(crate) fn for_runners(
    checkpoint: &Path,
    adapter: Option<&Path>,
    media: Media,
) -> Result<Companions> {
    let mut files = read(checkpoint)?;
    if let Some(adapter) = adapter {
        files = super::overlaid(files, read(adapter)?);
    }
    if media != Media::Texts && find(&files, IMAGE_SETTINGS).is_none() {
        match image_settings(checkpoint).within(|| checkpoint.display()) {
            Err(_) if media == Media::Conversations => {}
            settings => files.push((IMAGE_SETTINGS, settings?)),
        }
    }
    check(&files, media).within(|| checkpoint.display())?;
    if let Some((_, json)) = files.iter_mut().find(|(name, _)| *name == TOKENIZER) {
        keep_spaces(json).map_err(|error| invalid!("{TOKENIZER} is damaged").because(error))?;
    }
    Ok(files)
}

/// For a checkpoint that has no file of them alone.
fn image_settings(checkpoint: &Path) -> Result<Vec<u8>> {
    let joint: Json =
        parsed(&Vec::from_iter(read_file(checkpoint, JOINT_SETTINGS)?), JOINT_SETTINGS)?;
    let settings = &joint["image_processor"];
    ensure!(
        settings.is_object(),
        invalid!(
            "it has no image settings; add its {IMAGE_SETTINGS}, or name a .pte file as the output"
        )
    );
    Ok(format!("{settings:#}\n").into_bytes())
}

fn check(files: &Companions, media: Media) -> Result<()> {
    ensure!(
        media == Media::Images || Tokens::of(files)?.count > 0,
        invalid!(
            "it has no tokenizer that runners read; add its {TOKENIZER}, or name a .pte file as the \
             output"
        )
    );
    for (name, _) in files.iter().filter(|(name, _)| name.ends_with(".json")) {
        parsed::<IgnoredAny>(files, name)?;
    }
    #[cfg(feature = "generate")]
    if find(files, TOKENIZER).is_some() {
        crate::front::vocabulary::Vocabulary::in_folder(Path::new(""), files)?;
    }
    chat_template(files).map(drop)
}

/// Those of an export, which may take images or sound, and so have no tokenizer.
pub(crate) fn for_export(settings: &Path) -> Result<Companions> {
    if settings.join(TOKENIZER).exists() {
        for_runners(settings, None, Media::Texts)
    } else {
        read(settings)
    }
}

/// SentencePiece's decoder drops a text's first space. `TextLLMRunner` decodes each token as a text
/// of its own, so it would drop them all.
fn keep_spaces(json: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut parts: IndexMap<String, &RawValue> = serde_json::from_slice(json)?;
    let Some(given) = parts.get("decoder") else { return Ok(()) };
    let given: Json = serde_json::from_str(given.get())?;
    let decoder = without_strips(given.clone());
    if decoder != given {
        let decoder = to_raw_value(&decoder)?;
        parts.insert("decoder".into(), &decoder);
        *json = serde_json::to_vec(&parts)?;
    }
    Ok(())
}

fn without_strips(mut decoder: Json) -> Json {
    if let Some(steps) = decoder.get_mut("decoders").and_then(Json::as_array_mut) {
        steps.retain(|step| !(step["type"] == "Strip" && step["content"] == " "));
        *steps = steps.drain(..).map(without_strips).collect();
    }
    decoder
}
