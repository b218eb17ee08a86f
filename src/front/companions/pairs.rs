//! Joins `vocab.json` and `merges.txt` into the `tokenizer.json` that transformers makes of them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::bpe::{self, File, Model};
use super::settings::{parsed, special_tokens, spelling, tokenizer_class};
use super::{Companions, SETTINGS, find};
use crate::Result;
use crate::base::error::invalid;

/// What these classes take for a special token that is not named.
const USUAL: &str = "<|endoftext|>";

/// `None` without both files, or for a class of tokenizer whose way to cut a text is not known.
pub(super) fn tokenizer(files: &Companions) -> Result<Option<Vec<u8>>> {
    let (Some(vocab), Some(merges)) = (find(files, "vocab.json"), find(files, "merges.txt")) else {
        return Ok(None);
    };
    let (settings, class): (Json, _) = (parsed(files, SETTINGS)?, tokenizer_class(files)?);
    let (splitting, normalizer) = match &class {
        class if class.starts_with("qwen3_5") => ("qwen35", json!({"type": "NFC"})),
        class if class.starts_with("qwen") => ("qwen2", json!({"type": "NFC"})),
        class if class.starts_with("gpt2") || class.starts_with("whisper") => ("gpt-2", Json::Null),
        _ => return Ok(None),
    };
    let vocab: IndexMap<String, usize> = serde_json::from_slice(vocab)
        .map_err(|error| invalid!("vocab.json is malformed").because(error))?;
    let merges = str::from_utf8(merges).map_err(|_| invalid!("merges.txt is not UTF-8"))?;
    let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
    let merges = merges.map(|line| {
        line.split_once(' ').ok_or_else(|| invalid!("merges.txt has {line:?}, not two tokens"))
    });
    let named = special_tokens(files)?;
    let usual = ["bos_token", "eos_token", "unk_token"].map(|role| (role, USUAL));
    let added = added_tokens(files, &settings, &named, &vocab, &usual)?;
    let first = named.get("bos_token").filter(|_| settings["add_bos_token"] == true);
    let first = added.iter().find(|(_, token)| first.is_some_and(|it| token["content"] == **it));
    let first = first.map(|(id, token)| bpe::starting_with(*id, spelling(token).unwrap_or(USUAL)));
    let mut steps = bpe::no_steps(added.into_values().collect());
    (steps["normalizer"], steps["post_processor"]) = (normalizer, first.into());
    (steps["pre_tokenizer"], steps["decoder"]) =
        (bpe::splitting(splitting)?.0, bpe::byte_level(true));
    if settings["add_prefix_space"] == true {
        let place = if splitting == "gpt-2" { "" } else { "/pretokenizers/1" };
        if let Some(bytes) = steps["pre_tokenizer"].pointer_mut(place) {
            bytes["add_prefix_space"] = true.into();
        }
    }
    let vocab = vocab.iter().map(|(token, id)| (token.as_str(), *id)).collect();
    let model = Model { vocab, merges: merges.collect::<Result<_>>()?, ..Model::default() };
    File { steps, model }.bytes().map(Some)
}

/// Those that are listed with ids, and then the special ones, which get new ids if they have none.
/// `usual` has the token for each role that the settings may leave out.
pub(super) fn added_tokens(
    files: &Companions,
    settings: &Json,
    named: &BTreeMap<String, String>,
    vocab: &IndexMap<String, usize>,
    usual: &[(&str, &str)],
) -> Result<BTreeMap<usize, Json>> {
    let map: Json = parsed(files, "special_tokens_map.json")?;
    let lists = [settings, &map].into_iter().flat_map(|source| {
        ["additional_special_tokens", "extra_special_tokens"].map(|key| source[key].as_array())
    });
    let roles = usual.iter().filter_map(|&(role, usual)| {
        named.get(role).map(String::as_str).or(settings.get(role).is_none().then_some(usual))
    });
    let special = roles.chain(named.values().map(String::as_str));
    let special = Vec::from_iter(special.chain(lists.flatten().flatten().filter_map(spelling)));
    let mut added = BTreeMap::new();
    for (text, id) in parsed::<BTreeMap<String, usize>>(files, "added_tokens.json")? {
        added.insert(id, bpe::added_token(id, &text, special.contains(&&*text)));
    }
    for (id, given) in settings["added_tokens_decoder"].as_object().into_iter().flatten() {
        let (id, text) = id.parse().ok().zip(spelling(given)).ok_or_else(|| {
            invalid!("{SETTINGS}: the entry {id:?} of added_tokens_decoder is not valid")
        })?;
        let mut token = bpe::added_token(id, text, special.contains(&text));
        for key in ["special", "single_word", "lstrip", "rstrip", "normalized"] {
            token[key] = (token[key] == true || given[key] == true).into();
        }
        added.insert(id, token);
    }
    for text in special {
        if !added.values().any(|token| token["content"] == text) {
            let next = vocab.len() + added.range(vocab.len()..).count();
            let id = vocab.get(text).copied().unwrap_or(next);
            added.insert(id, bpe::added_token(id, text, true));
        }
    }
    Ok(added)
}
