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
        for child in weight.0.source.causes() {
            self.of(child)?.hash(&mut hasher);
        }
        Ok(hasher.finalize())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use super::*;
    use crate::DType;

    #[test]
    fn a_recorded_checksum_and_the_transforms_decide_without_a_read() {
        // The file is empty, so a read would fail.
        let stored = |crc32| {
            let file = Arc::new(tempfile::tempfile().unwrap());
            Weight::dense(Storage::in_file(file, 0, 16, crc32, "w"), DType::F32, &[2, 2]).unwrap()
        };
        let digest = |weight: &Weight| Digests::default().of(weight);
        let weight = stored(Some(1));
        assert_eq!(digest(&weight).unwrap(), digest(&stored(Some(1))).unwrap());
        let others = [
            Ok(weight.clone()),
            Ok(stored(Some(2))),
            weight.permute(&[1, 0]),
            weight.slice(0, 0, 1),
            weight.slice(0, 1, 1),
            weight.cast(DType::F16),
            weight.cast(DType::BF16),
        ];
        let digests = others.map(|other| digest(&other.unwrap()).unwrap());
        assert_eq!(HashSet::from(digests).len(), digests.len());
        assert!(digest(&stored(None)).is_err());
    }
}
