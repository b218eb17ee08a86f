//! Makes sure that the files which go into an output folder work there.

use std::path::Path;

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::{RawValue, to_raw_value};

use super::settings::{chat_template, parsed, special_tokens, spelling};
use super::{
    Companions, IMAGE_SETTINGS, JOINT_SETTINGS, SETTINGS, TOKENIZER, Tokens, find, read, read_file,
};
use crate::Result;
use crate::base::error::{Within, ensure, internal, invalid};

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

/// A checkpoint's companions, as an output folder holds them. `is_own` says that this is the
/// checkpoint's folder, whose settings stay as they are.
pub(crate) fn for_runners(
    checkpoint: &Path,
    adapter: Option<&Path>,
    media: Media,
    is_own: bool,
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
        keep_spaces(json)
            .and_then(|()| if is_own { Ok(()) } else { keep_lengths(json) })
            .map_err(|error| invalid!("{TOKENIZER} is damaged").because(error))?;
    }
    if !is_own {
        embed_template(&mut files).within(|| checkpoint.display())?;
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
pub(crate) fn for_export(
    settings: &Path,
    needs_tokenizer: bool,
    is_own: bool,
) -> Result<Companions> {
    if needs_tokenizer || !settings.is_dir() || settings.join(TOKENIZER).exists() {
        for_runners(settings, None, Media::Texts, is_own)
    } else {
        read(settings)
    }
}

/// React Native reads the chat template and the end token from the tokenizer's settings alone.
fn embed_template(files: &mut Companions) -> Result<()> {
    let (Some(template), tokens) = (chat_template(files)?, special_tokens(files)?) else {
        return Ok(());
    };
    let Some(end) = tokens.get("eos_token") else { return Ok(()) };
    // It gives a template no special tokens. Jinja drops the newline after a tag.
    let is_used = |name: &str| {
        template.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
    };
    let defaults = tokens.iter().filter(|(name, _)| is_used(name)).map(|(name, text)| {
        format!("{{% set {name} = {name} if {name} is defined else {} %}}\n", Json::from(&**text))
    });
    let template = Json::from(String::from_iter(defaults) + &template);

    let given: IndexMap<String, Json> = parsed(files, SETTINGS)?;
    let mut settings = given.clone();
    let own = settings.entry("chat_template".into()).or_default();
    let mut named = own.as_array_mut().into_iter().flatten();
    match named.find(|entry| entry["name"] == "default") {
        Some(entry) => entry["template"] = template,
        None => *own = template,
    }
    let own = settings.entry("eos_token".into()).or_default();
    if spelling(own).is_none() {
        *own = Json::from(&**end);
    }
    if settings != given {
        let json = serde_json::to_string_pretty(&settings).map_err(|error| internal!("{error}"))?;
        files.retain(|(name, _)| *name != SETTINGS);
        files.push((SETTINGS, (json + "\n").into_bytes()));
    }
    Ok(())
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

/// transformers overrules the padding and truncation that a tokenizer was saved with. React Native
/// applies them, and does not mask the padding.
fn keep_lengths(json: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut parts: IndexMap<String, &RawValue> = serde_json::from_slice(json)?;
    let mut is_changed = false;
    for (_, part) in parts.iter_mut().filter(|it| ["padding", "truncation"].contains(&&**it.0)) {
        is_changed |= std::mem::replace(part, RawValue::NULL).get() != "null";
    }
    if is_changed {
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
