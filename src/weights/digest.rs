//! A digest of a weight that is the same in every run, for naming it in a file.

use std::collections::HashMap;
use std::hash::Hash;

use crc32fast::Hasher;

use super::{Storage, Weight};
use crate::Result;

/// Remembers the checksums of sources, since several weights may come from one.
#[derive(Default)]
pub(crate) struct Digests(HashMap<Storage, (u32, u64)>);

impl Digests {
    /// Covers the transforms and the sources' content. Only a source that has no recorded
    /// checksum is read.
    pub(crate) fn of(&mut self, weight: &Weight) -> Result<u32> {
        let mut hasher = Hasher::new();
        (weight.dtype(), weight.shape()).hash(&mut hasher);
        weight.hash_transform(&mut hasher);
        if let Some(storage) = weight.storage() {
            if !self.0.contains_key(storage) {
                self.0.insert(storage.clone(), storage.checksum()?);
            }
            self.0[storage].hash(&mut hasher);
        }
        for child in weight.0.source.children() {
            self.of(child)?.hash(&mut hasher);
        }
        Ok(hasher.finalize())
    }
}
