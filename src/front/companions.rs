//! The small files that go with a language model: its tokenizer, chat template and settings.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::checkpoint::gguf;
use crate::Result;
use crate::base::error::{Within, ensure, invalid};

/// Those that ExecuTorch's runners read, and those that transformers reads to load a tokenizer.
pub(crate) const NAMES: [&str; 13] = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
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
];

const VOCABULARIES: [&str; 4] = ["tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json"];

/// Each file's name and contents.
pub(crate) type Companions = Vec<(&'static str, Vec<u8>)>;

/// Reads those that a folder or a GGUF file has. Another file is taken for a `tokenizer.json`.
pub(crate) fn read(folder: &Path) -> Result<Companions> {
    if !folder.is_dir() && gguf::is_at(folder) {
        return gguf::companions(folder).within(|| folder.display());
    }
    if !folder.is_dir() {
        return Ok(vec![("tokenizer.json", fs::read(folder).within(|| folder.display())?)]);
    }
    let mut files = Vec::new();
    for name in NAMES {
        let path = folder.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
            outcome => outcome.within(|| format!("cannot read {}", path.display()))?,
        };
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            invalid!("{} is a Git LFS pointer; fetch the file with `git lfs pull`", path.display())
        );
        files.push((name, bytes));
    }
    Ok(files)
}

pub(crate) fn find<'a>(files: &'a Companions, name: &str) -> Option<&'a [u8]> {
    files.iter().find(|(known, _)| *known == name).map(|(_, bytes)| &bytes[..])
}

pub(crate) fn has_tokenizer(files: &Companions) -> bool {
    files.iter().any(|(name, _)| VOCABULARIES.contains(name))
}
