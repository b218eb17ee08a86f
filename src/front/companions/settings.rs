//! A tokenizer's settings, wherever transformers puts them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{Companions, SETTINGS, find};
use crate::Result;
use crate::base::error::invalid;

/// A file's JSON, or the default if there is no such file.
pub(crate) fn parsed<T: DeserializeOwned + Default>(files: &Companions, name: &str) -> Result<T> {
    find(files, name).map_or(Ok(T::default()), |bytes| {
        serde_json::from_slice(bytes)
            .map_err(|error| invalid!("{name} is malformed").because(error))
    })
}

/// In lower case. The type of the model stands for its usual one.
pub(super) fn tokenizer_class(files: &Companions) -> Result<String> {
    let (settings, config): (Json, Json) =
        (parsed(files, SETTINGS)?, parsed(files, "config.json")?);
    let class = [&settings["tokenizer_class"], &config["tokenizer_class"], &config["model_type"]];
    Ok(class.into_iter().find_map(Json::as_str).unwrap_or_default().to_lowercase())
}

/// A token is given as its text, or with its flags.
pub(super) fn spelling(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

pub(super) fn chat_template(files: &Companions) -> Result<Option<String>> {
    template_among(files, [SETTINGS, "chat_template.json"])
}

/// That of the processor, which may know images where the tokenizer's does not.
#[cfg(feature = "generate")]
pub(super) fn processor_template(files: &Companions) -> Result<Option<String>> {
    template_among(files, ["chat_template.json", SETTINGS])
}

fn template_among(files: &Companions, names: [&str; 2]) -> Result<Option<String>> {
    if let Some(bytes) = find(files, "chat_template.jinja") {
        let text = String::from_utf8(bytes.to_vec());
        return text.map(Some).map_err(|_| invalid!("chat_template.jinja is not UTF-8"));
    }
    for name in names {
        let settings: Json = parsed(files, name)?;
        let template = match &settings["chat_template"] {
            Json::Null => continue,
            Json::Array(named) => named
                .iter()
                .find(|entry| entry["name"] == "default")
                .map(|entry| &entry["template"]),
            template => Some(template),
        };
        return template.and_then(Json::as_str).map(|text| Some(text.into())).ok_or_else(|| {
            invalid!("{name}: chat_template is neither text nor a list with one named \"default\"")
        });
    }
    Ok(None)
}

/// The text of `bos_token`, `eos_token` and the like.
pub(crate) fn special_tokens(files: &Companions) -> Result<BTreeMap<String, String>> {
    let mut tokens = BTreeMap::new();
    for name in ["special_tokens_map.json", SETTINGS] {
        let settings: Json = parsed(files, name)?;
        let groups = [&settings, &settings["extra_special_tokens"]];
        for (key, token) in groups.into_iter().filter_map(Json::as_object).flatten() {
            if key.ends_with("_token")
                && let Some(text) = spelling(token)
            {
                tokens.insert(key.clone(), text.into());
            }
        }
    }
    Ok(tokens)
}
