//! An archive's entries laid end to end, so that no length or checksum stands in a mutation's way.

use indexmap::IndexMap;

#[allow(dead_code)]
#[path = "../../../src/front/pt2/tests/zip_writer.rs"]
mod zip_writer;
use zip_writer::Style;

const SEPARATOR: &[u8] = b"\n==== ";

/// `outer!inner` names an entry of the nested zip `outer`.
#[derive(Clone, Default)]
pub struct Entries(pub IndexMap<String, Vec<u8>>);

impl Entries {
    /// Any bytes are a bundle.
    pub fn from_bundle(mut bundle: &[u8]) -> Self {
        let mut entries = Self::default();
        while let Some((name, rest)) = split_once(bundle, b"\n") {
            let (bytes, next) = split_once(rest, SEPARATOR).unwrap_or((rest, &[]));
            let name = String::from_utf8_lossy(&name[..name.len().min(200)]);
            entries.0.insert(name.into(), bytes.into());
            bundle = next;
        }
        entries
    }

    pub fn bundle(&self) -> Vec<u8> {
        let parts = self.0.iter().map(|(name, bytes)| [name.as_bytes(), b"\n", bytes].concat());
        parts.collect::<Vec<_>>().join(SEPARATOR)
    }

    pub fn with(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), bytes.into());
        self
    }

    pub fn zip(&self) -> Vec<u8> {
        self.zip_as(Style::Stored)
    }

    pub fn zips_of_every_style(&self) -> [Vec<u8>; 3] {
        [Style::Stored, Style::Deflated, Style::Zip64].map(|style| self.zip_as(style))
    }

    fn zip_as(&self, style: Style) -> Vec<u8> {
        let (mut outer, mut nested) = (Self::default(), IndexMap::<&str, Self>::new());
        for (name, bytes) in &self.0 {
            let (entries, name) = match name.split_once('!') {
                Some((zip, name)) => (nested.entry(zip).or_default(), name),
                None => (&mut outer, name.as_str()),
            };
            entries.0.insert(name.into(), bytes.clone());
        }
        for (name, entries) in nested {
            outer.0.insert(name.into(), zip_writer::write(&entries, style));
        }
        zip_writer::write(&outer, style)
    }
}

pub fn split_once<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(mark.len()).position(|found| found[0] == mark[0] && found == mark)?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}
