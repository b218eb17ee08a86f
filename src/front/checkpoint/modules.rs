//! The modules that sentence-transformers runs after a model, each in a folder of its own.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::Deserialize;

use super::folder::{CONFIG, read_json};
use super::shards::WEIGHTS;
use super::{Parameter, SafetensorsFile, Settings};
use crate::Result;
use crate::base::error::{Within, ensure, invalid, unsupported};

pub(crate) const MODULES: &str = "modules.json";

#[derive(Clone, Debug)]
pub(crate) struct Module {
    /// The name of its class, such as `Pooling`.
    pub kind: String,
    pub settings: Settings,
    pub tensors: BTreeMap<String, Parameter>,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// Those after the first, which is the model itself.
fn entries(folder: &Path) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = read_json(folder, MODULES)?.unwrap_or_default();
    for Entry { path, .. } in &entries {
        ensure!(
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_))),
            invalid!("{MODULES} names {path:?}, which is outside its folder")
        );
    }
    ensure!(
        entries.first().is_none_or(|first| first.path.is_empty()),
        unsupported!(
            "its first module lies in {:?}; move those files up beside {MODULES}",
            entries[0].path
        )
    );
    Ok(entries.split_off(entries.len().min(1)))
}

/// The files that the modules may have, by their paths within the checkpoint.
#[cfg(feature = "hub")]
pub(crate) fn files(folder: &Path) -> Result<Vec<String>> {
    let names = |entry: &Entry| [CONFIG, WEIGHTS].map(|name| format!("{}/{name}", entry.path));
    Ok(entries(folder)?.iter().flat_map(names).collect())
}

/// Adds what it reads to `files`.
pub(super) fn read(folder: &Path, files: &mut Vec<Arc<Path>>) -> Result<Vec<Module>> {
    let mut module = |Entry { path, class }: &Entry| -> Result<_> {
        let (own, mut tensors) = (folder.join(path), BTreeMap::new());
        files.extend([CONFIG, WEIGHTS].map(|name| own.join(name).into()));
        if own.join(WEIGHTS).exists() {
            let file = SafetensorsFile::open(&own.join(WEIGHTS))?;
            for name in file.names() {
                tensors.insert(
                    name.into(),
                    Parameter::new(&format!("{path}.{name}"), file.get(name)?),
                );
            }
        }
        // A class of another package is a checkpoint's own code, and keeps its whole name.
        let known =
            class.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
        let settings = read_json(&own, CONFIG)?.unwrap_or_default();
        Ok(Module { kind: known.unwrap_or(class).into(), settings, tensors })
    };
    entries(folder)?.iter().map(|entry| module(entry).within(|| &entry.path)).collect()
}
