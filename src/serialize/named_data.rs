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
    by_fingerprint: HashMap<u64, usize>,
    /// Those that have the fingerprint of another, so that none is read twice.
    compared: HashMap<Weight, usize>,
}

impl NamedData {
    pub(super) fn reserve(&mut self, weights: usize) {
        self.entries.reserve(weights);
        self.by_fingerprint.reserve(weights);
    }

    /// Stores a weight unless one with the same bytes is there, and returns its key.
    pub(super) fn add(&mut self, method: &str, name: &str, weight: &Weight) -> Result<String> {
        let next = self.entries.len();
        let candidate = *self.by_fingerprint.entry(weight.fingerprint()).or_insert(next);
        let index = if candidate == next || self.entries[candidate] == *weight {
            candidate
        } else if let Some(&index) = self.compared.get(weight) {
            index
        } else {
            let index = if self.entries[candidate].same_bytes(weight)? { candidate } else { next };
            *self.compared.entry(weight.clone()).or_insert(index)
        };
        if index == next {
            self.entries.insert(self.unused_key(method, name), weight.clone());
        }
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
