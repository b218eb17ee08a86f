//! The special tokens that a checkpoint's settings name.

use indexmap::IndexSet;

use crate::Result;
use crate::front::checkpoint::{Config, Settings};

/// The ids that any of the configurations gives, since each often names only some.
pub(super) fn token_ids(sources: &[&Settings], key: &str, more: &[i64]) -> Result<Vec<i64>> {
    let mut ids = IndexSet::<i64>::new();
    for source in sources.iter().map(|&it| Config::new(it.clone())) {
        let given =
            source.opt::<Vec<i64>>(key).or_else(|_| source.get(key).map(|id| Some(vec![id])));
        ids.extend(given?.unwrap_or_default());
    }
    ids.extend(more);
    Ok(ids.into_iter().collect())
}
