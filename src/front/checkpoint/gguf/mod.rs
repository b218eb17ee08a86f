//! A GGUF file's metadata, tensors and vocabulary.

mod file;
#[cfg(test)]
mod tests;
mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::file::{GgufFile, MAGIC, Stored};
use super::{Checkpoint, Parameter, Settings};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};
use crate::base::text::bytes;
use crate::front::companions::Companions;
use crate::weights::Block;

/// The content decides. Failing that the name does, so that an error speaks of the right format.
pub(crate) fn is_at(path: &Path) -> bool {
    let mut start = [0; 4];
    let is_read =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    match &start {
        _ if is_read && start == MAGIC => true,
        b"PK\x03\x04" => false,
        _ => path.extension().is_some_and(|end| end == "gguf"),
    }
}

pub(crate) fn companions(path: &Path) -> Result<Companions> {
    tokenizer::files(&GgufFile::open(&parts(path)[0])?.metadata)
}

pub(super) fn read(path: &Path) -> Result<Checkpoint> {
    let files = parts(path);
    let GgufFile { metadata, tensors } = open_all(&files)?;
    ensure!(
        metadata.get("general.type").is_none_or(|kind| kind == "model"),
        invalid!("it is an adapter or a projector; give the model's own file")
    );
    let notes = Vec::from_iter(requantizing_note(&tensors)?);
    let parameter = |(name, stored): (String, Stored)| {
        let tensor = unblocked(&name, stored).within(|| format!("tensor {name:?}"))?;
        Ok((name, tensor))
    };
    Ok(Checkpoint {
        generation: tokenizer::special_ids(&metadata),
        tokens: tokenizer::tokens(&metadata),
        // The vocabulary is most of it.
        config: metadata.into_iter().filter(|(key, _)| !key.starts_with("tokenizer.")).collect(),
        tensors: tensors.into_iter().map(parameter).collect::<Result<_>>()?,
        modules: Vec::new(),
        folder: None,
        adapter: None,
        is_gguf: true,
        notes,
        files: files.into_iter().map(Arc::from).collect(),
    })
}

/// All the files of a model, given any one of `NAME-00001-of-00003.gguf` and so on.
pub(crate) fn parts(path: &Path) -> Vec<PathBuf> {
    let siblings = || {
        let (front, count) =
            path.file_name()?.to_str()?.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, index) = front.rsplit_once('-')?;
        let number = |text: &str| text.parse::<u16>().ok().filter(|&n| n > 0 && text.len() == 5);
        let count = number(index).and(number(count))?;
        let name = |index| path.with_file_name(format!("{stem}-{index:05}-of-{count:05}.gguf"));
        Some((1..=count).map(name).collect())
    };
    siblings().unwrap_or_else(|| vec![path.into()])
}

fn open_all(files: &[PathBuf]) -> Result<GgufFile> {
    let open = |path: &PathBuf| match files.len() {
        1 => GgufFile::open(path),
        _ => GgufFile::open(path).within(|| format!("its part {}", path.display())),
    };
    let mut whole = open(&files[0])?;
    let count = |metadata: &Settings, key| metadata.get(key).and_then(|count| count.as_u64());
    let expected = count(&whole.metadata, "split.count").unwrap_or(1).max(1);
    ensure!(
        expected == files.len() as u64,
        invalid!(
            "it is one of {expected} parts, which must be named as NAME-00001-of-{expected:05}.gguf is"
        )
    );
    for path in &files[1..] {
        for (name, stored) in open(path)?.tensors {
            ensure!(!whole.tensors.contains_key(&name), invalid!("{name:?} is in two parts"));
            whole.tensors.insert(name, stored);
        }
    }
    Ok(whole)
}

fn unblocked(name: &str, Stored { data, block }: Stored) -> Result<Parameter> {
    let Some(block) = block else { return Ok(Parameter::new(name, data)) };
    Ok(Parameter::packed(name, data.unblock(name, block)?, block.format()))
}

/// Q6_K is in most files, and gains next to no error in 8 bits, so it goes unmentioned.
fn requantizing_note(tensors: &BTreeMap<String, Stored>) -> Result<Option<String>> {
    let (mut kinds, mut sums, mut added) = (BTreeSet::new(), [0.0; 2], 0);
    for (name, Stored { data, block }) in tensors {
        let Some(block) = block.filter(|block| !block.keeps_codes() && *block != Block::Q6_K)
        else {
            continue;
        };
        let [error, size] = data.requantizing_error(block).within(|| format!("tensor {name:?}"))?;
        sums = [sums[0] + error, sums[1] + size];
        let (weights, len) = block.sizes();
        let with_half_scales = weights * (block.format().codes.bits() + 1) / 8;
        added += data.byte_len() / len * (with_half_scales - len);
        kinds.insert(block);
    }
    let kinds =
        Vec::from_iter(kinds.iter().map(|block| format!("{block:?} becomes {}", block.format())));
    Ok((!kinds.is_empty()).then(|| {
        format!(
            "MLX lacks some of its types, so {}: this adds {:.1}% RMS error to those weights and at least \
             {} to the file; a Q4_K_M file keeps its codes",
            kinds.join(" and "),
            100.0 * (sums[0] / sums[1].max(f64::MIN_POSITIVE)).sqrt(),
            bytes(added as u64)
        )
    }))
}
