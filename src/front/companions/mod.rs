//! The small files that go with a model: its tokenizer, chat template and settings.

pub(super) mod bpe;
pub(crate) mod json;
mod pairs;
mod runners;
mod settings;
#[cfg(feature = "generate")]
mod template;
#[cfg(feature = "generate")]
mod to_json;
pub(super) mod tokens;
mod word_pieces;

use std::fs;
use std::path::Path;

pub(crate) use self::runners::{Media, for_export, for_runners};
pub(crate) use self::tokens::Tokens;
#[cfg(feature = "generate")]
pub(crate) use self::{
    settings::{parsed, special_tokens},
    template::ChatTemplate,
};
use super::checkpoint::gguf;
use crate::base::error::{Within, ensure, invalid, reading};
use crate::{Reason, Result};

/// Those that ExecuTorch's runners read, and those that transformers reads to load a tokenizer.
pub(crate) const NAMES: [&str; 16] = [
    "config.json",
    "generation_config.json",
    IMAGE_SETTINGS,
    "tokenizer.json",
    "tokenizer.model",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "vocab.txt",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
];

pub(crate) const IMAGE_SETTINGS: &str = "preprocessor_config.json";
/// Where transformers 5 puts the image settings of a model that takes texts too.
pub(crate) const JOINT_SETTINGS: &str = "processor_config.json";
const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

/// Each file's name and contents.
pub(crate) type Companions = Vec<(&'static str, Vec<u8>)>;

/// Reads those that a folder or a GGUF file has. Another file is taken for a `tokenizer.json`.
pub(crate) fn read(folder: &Path) -> Result<Companions> {
    if !folder.is_dir() && gguf::is_at(folder) {
        return gguf::companions(folder).within(|| folder.display());
    }
    if !folder.is_dir() {
        let bytes = reading(folder, fs::read).within(|| folder.display())?;
        return Ok(vec![(TOKENIZER, json::standard(&bytes))]);
    }
    let files = NAMES.iter().filter_map(|name| read_file(folder, name).transpose());
    completed(files.collect::<Result<_>>()?).within(|| folder.display())
}

/// A program needs no tokenizer, so a file that cannot be read is no error here.
pub(crate) fn tokens_in(folder: &Path, adapter: Option<&Path>) -> Tokens {
    let readable =
        |folder| completed(NAMES.iter().filter_map(|name| read_file(folder, name).ok()?).collect());
    let files = readable(folder).and_then(|files| match adapter {
        Some(adapter) => Ok(overlaid(files, readable(adapter)?)),
        None => Ok(files),
    });
    files.and_then(|files| Tokens::of(&files)).unwrap_or_default()
}

/// An adapter's tokenizer takes the place of its base's, and so does its chat template.
fn overlaid(mut base: Companions, own: Companions) -> Companions {
    let has_template = settings::chat_template(&own).is_ok_and(|it| it.is_some());
    let inherited = settings::chat_template(&base).ok().flatten().filter(|_| !has_template);
    let is_replaced = |name: &str| {
        find(&own, name).is_some() || has_template && name.starts_with("chat_template")
    };
    let loses_template =
        find(&own, SETTINGS).is_some() && !base.iter().any(|it| it.0.starts_with("chat_template"));
    base.retain(|(name, _)| !is_replaced(name));
    base.extend(
        inherited.filter(|_| loses_template).map(|it| ("chat_template.jinja", it.into_bytes())),
    );
    [base, own].concat()
}

fn read_file(folder: &Path, name: &'static str) -> Result<Option<(&'static str, Vec<u8>)>> {
    let path = folder.join(name);
    let place = || format!("cannot read {}", path.display());
    let metadata = match reading(&path, Path::metadata) {
        Err(error)
            if matches!(error.reason(), Some(Reason::MissingFile(_))) && !path.is_symlink() =>
        {
            return Ok(None);
        }
        outcome => outcome.within(place)?,
    };
    ensure!(metadata.is_file(), invalid!("{} is not a file", path.display()));
    let bytes = fs::read(&path).within(place)?;
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        invalid!("{} is a Git LFS pointer; fetch the file with `git lfs pull`", path.display())
    );
    let is_json = name.ends_with(".json");
    Ok(Some((
        name,
        if is_json { json::standard(&bytes) } else { json::without_mark(&bytes).into() },
    )))
}

fn completed(mut files: Companions) -> Result<Companions> {
    for make in [pairs::tokenizer, word_pieces::tokenizer] {
        if find(&files, TOKENIZER).is_none() {
            files.extend(make(&files)?.map(|json| (TOKENIZER, json)));
        }
    }
    Ok(files)
}

pub(crate) fn find<'a>(files: &'a Companions, name: &str) -> Option<&'a [u8]> {
    files.iter().find(|(known, _)| *known == name).map(|(_, bytes)| &bytes[..])
}
