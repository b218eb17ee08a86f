//! The weights of a package under their keys, each distinct one stored once.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::Result;
use crate::weights::Weight;

#[derive(Default)]
pub(super) struct NamedData {
    /// In order of first use.
    pub entries: IndexMap<String, Weight, RandomState>,
    by_identity: HashMap<Weight, usize>,
    by_fingerprint: HashMap<u64, usize>,
}

impl NamedData {
    /// Stores a weight unless one with the same bytes is there, and returns its key.
    pub(super) fn add(&mut self, method: &str, name: &str, weight: &Weight) -> Result<String> {
        let index = match self.by_identity.get(weight) {
            Some(&index) => index,
            None => {
                let next = self.entries.len();
                let twin = *self.by_fingerprint.entry(weight.fingerprint()).or_insert(next);
                let is_copy = twin != next && self.entries[twin].same_bytes(weight)?;
                if !is_copy {
                    self.entries.insert(self.unused_key(method, name), weight.clone());
                }
                *self.by_identity.entry(weight.clone()).or_insert(if is_copy { twin } else { next })
            }
        };
        Ok(self.entries.keys()[index].clone())
    }

    fn unused_key(&self, method: &str, name: &str) -> String {
        // The runtime looks keys up as C strings.
        let mut key = format!("{method}/{name}").replace('\0', "\u{fffd}");
        while self.entries.contains_key(&key) {
            key = format!("{key}#{}", self.entries.len());
        }
        key
    }
}
