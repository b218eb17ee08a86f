//! Tells which of a folder's files hold its model's weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path};

use super::folder::{CONFIG, read_json};
use super::{Config, Settings};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const PICKLED: &str = "pytorch_model.bin";
pub(crate) const PICKLED_INDEX: &str = "pytorch_model.bin.index.json";

type Names = BTreeSet<String>;

/// Those of a folder on this machine.
pub(crate) fn shards(folder: &Path) -> Result<Names> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let listed = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let has = |name: &str| folder.join(name).exists();
    choose(folder, &listed.filter(|name| has(name)).collect(), has)
}

/// The weights' file or index, where the configuration names one.
pub(crate) fn named_weights(folder: &Path) -> Result<Option<String>> {
    let config: Settings = read_json(folder, CONFIG)?.unwrap_or_default();
    let name: Option<String> = Config::new(config).opt("transformers_weights")?;
    name.iter().try_for_each(|name| check_name(CONFIG, name.trim_end_matches(".index.json")))?;
    Ok(name)
}

/// Those of a model whose top level holds `listed`, and that `has` files at any depth. Only its
/// configuration and index need be in `folder` yet.
pub(crate) fn choose(folder: &Path, listed: &Names, has: impl Fn(&str) -> bool) -> Result<Names> {
    let whole = |source: &str, names: Names| match names.iter().find(|name| !has(name)) {
        Some(name) => {
            Err(invalid!("{source} names {name:?}, which is missing; download or copy it again")
                .missing(folder.join(name)))
        }
        None => Ok(names),
    };
    match named_weights(folder)? {
        Some(index) if index.ends_with(".json") => return whole(&index, indexed(folder, &index)?),
        Some(file) => return whole(CONFIG, [file].into()),
        None => {}
    }
    let named = if has(INDEX) { indexed(folder, INDEX)? } else { Names::new() };
    if let Some(shard) = named.iter().find(|name| has(name)) {
        // transformers would take the one file, and mlx-lm a mix of both.
        ensure!(
            !has(WEIGHTS) || named.contains(WEIGHTS),
            invalid!(
                "it has both {WEIGHTS} and shards such as {shard:?}, which may be different models; \
                 move away the one or the others"
            )
        );
        return whole(INDEX, named);
    }
    // Converters copy the index of their source, and then write other files.
    match series(listed) {
        _ if has(WEIGHTS) => Ok([WEIGHTS.into()].into()),
        Some(series) => Ok(series),
        None if has(PICKLED) => Ok([PICKLED.into()].into()),
        None if has(PICKLED_INDEX) => whole(PICKLED_INDEX, indexed(folder, PICKLED_INDEX)?),
        None if named.is_empty() => Err(no_weights(folder)),
        None => whole(INDEX, named),
    }
}

/// The files that an index names.
pub(crate) fn indexed(folder: &Path, index: &str) -> Result<Names> {
    let settings = read_json(folder, index)?
        .ok_or_else(|| invalid!("{index} is missing").missing(folder.join(index)))?;
    let places: BTreeMap<String, String> =
        Config::new(settings).get("weight_map").within(|| index)?;
    let shards: Names = places.into_values().collect();
    shards.iter().try_for_each(|shard| check_name(index, shard))?;
    Ok(shards)
}

fn check_name(source: &str, name: &str) -> Result<()> {
    ensure!(
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_))),
        invalid!("{source} names {name:?}, which is outside its folder")
    );
    ensure!(
        name.ends_with(if source == PICKLED_INDEX { ".bin" } else { ".safetensors" }),
        invalid!("{source} names {name:?}, which is not a file of its kind")
    );
    Ok(())
}

/// The numbered shards, if they are one whole set.
fn series(listed: &Names) -> Option<Names> {
    let is_shard = |name: &&String| name.starts_with("model-") && name.ends_with(".safetensors");
    let found: Names = listed.iter().filter(is_shard).cloned().collect();
    let count = found.len();
    let expected = (1..=count).map(|at| format!("model-{at:05}-of-{count:05}.safetensors"));
    (count > 0 && expected.collect::<Names>() == found).then_some(found)
}

fn no_weights(folder: &Path) -> crate::Error {
    invalid!("the folder has none of {WEIGHTS}, {INDEX} and {PICKLED}")
        .missing(folder.join(WEIGHTS))
}
