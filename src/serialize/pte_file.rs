//! Reads a `.pte` file: the program at once, and its segments on demand.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use super::header::{self, FILE_HEADER_LEN, FileLayout};
use super::{BACKEND_ID, ptd};
use crate::Result;
use crate::base::error::{Within, ensure, invalid, reading, unsupported};
use crate::weights::Storage;
use crate::wire::delegate::MLXGraph;
use crate::wire::program::{BackendDelegate, DataLocation, Program};

/// A `.pte` file from this crate or from ExecuTorch's exporter.
#[derive(Debug)]
pub(crate) struct PteFile {
    program: Program,
    segments: Vec<Storage>,
    /// The segment of each key.
    named_data: HashMap<String, Storage>,
    /// The same for the `.ptd` file, if one is open.
    external: Option<HashMap<String, Storage>>,
    byte_len: u64,
}

impl PteFile {
    /// Errors start with the path.
    pub(crate) fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        open(path, "the .pte file").and_then(|file| Self::parse(&file)).within(|| path.display())
    }

    /// Opens a program with the `.ptd` file that holds its weights.
    pub(crate) fn open_split(program: &Path, weights: &Path) -> Result<Self> {
        let mut file = Self::open(program)?;
        let external = open(weights, "the .ptd file").and_then(|file| ptd::read(&file));
        let external = external.within(|| weights.display())?;
        // The runtime refuses this too.
        if let Some(key) = external.keys().filter(|key| file.named_data.contains_key(*key)).min() {
            let error = invalid!("the program has {key:?} already, so it needs no weights file");
            return Err(error.within(weights.display()));
        }
        file.external = Some(external);
        Ok(file)
    }

    /// The size of each entry of the `.ptd` file, if one is open.
    pub(crate) fn external_lens(&self) -> Option<impl ExactSizeIterator<Item = u64>> {
        Some(self.external.as_ref()?.values().map(Storage::len))
    }

    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::parse(&Storage::in_memory(bytes))
    }

    fn parse(file: &Storage) -> Result<Self> {
        let byte_len = file.len();
        let head = file.slice(0, byte_len.min(FILE_HEADER_LEN as u64))?.read_all()?;
        let layout = FileLayout::parse(&head, byte_len)?;
        let program = Program::decode(&read_flatbuffer(&file.slice(0, layout.program_len)?)?)?;

        let (mut segments, mut total) = (Vec::new(), 0);
        for (index, segment) in program.segments.iter().enumerate() {
            // Nothing is read from an empty segment, and one may lie past the end.
            let start = match segment.size {
                0 => 0,
                _ => layout.segment_base.saturating_add(segment.offset),
            };
            segments.push(file.slice(start, segment.size).map_err(|_| {
                invalid!("the file is truncated: segment {index} ends past its {byte_len} bytes")
            })?);
            total += segment.size;
            ensure!(total <= byte_len, invalid!("the file's segments overlap"));
        }
        let mut named_data = HashMap::new();
        for entry in &program.named_data {
            let key = entry.key.clone().unwrap_or_default();
            let segment = segments.get(entry.segment_index as usize);
            let segment = segment.ok_or_else(|| invalid!("named data {key:?} has no segment"))?;
            // The runtime takes the first entry of a key.
            named_data.entry(key).or_insert_with(|| segment.clone());
        }
        Ok(Self { program, segments, named_data, external: None, byte_len })
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    /// The size of the whole file.
    pub(crate) fn byte_len(&self) -> u64 {
        self.byte_len
    }

    /// Decodes the blob of an MLX delegate.
    pub(crate) fn delegate(&self, delegate: &BackendDelegate) -> Result<MLXGraph> {
        let id = delegate.id.as_deref().unwrap_or_default();
        ensure!(id == BACKEND_ID, unsupported!("the delegate {id:?} is not {BACKEND_ID}"));
        let decode = |blob: &[u8]| header::unwrap_graph(blob).and_then(MLXGraph::decode);
        let decoded = delegate.processed.as_ref().and_then(|reference| {
            let index = reference.index as usize;
            Some(match reference.location {
                DataLocation::Inline => {
                    decode(&self.program.backend_delegate_data.get(index)?.data)
                }
                DataLocation::Segment => {
                    read_flatbuffer(self.segments.get(index)?).and_then(|blob| decode(&blob))
                }
            })
        });
        decoded.unwrap_or_else(|| Err(invalid!("its blob is missing"))).within(|| "MLX delegate")
    }

    /// The first `len` bytes of a constant that lies outside any delegate.
    pub(crate) fn constant(&self, index: u32, len: u64) -> Result<Vec<u8>> {
        let data = self.constant_storage(index, len);
        data.ok_or_else(|| invalid!("the file lacks constant {index}"))?.read_all()
    }

    /// Whether the file holds that many bytes of it, in a segment or as older exporters stored it.
    pub(crate) fn has_constant(&self, index: u32, len: u64) -> bool {
        let inline = self.program.constant_buffer.get(index as usize);
        inline.is_some_and(|buffer| buffer.storage.len() as u64 >= len)
            || self.constant_storage(index, len).is_some()
    }

    fn constant_storage(&self, index: u32, len: u64) -> Option<Storage> {
        let table = self.program.constant_segment.as_ref()?;
        let segment = self.segments.get(table.segment_index as usize)?;
        segment.slice(*table.offsets.get(index as usize)?, len).ok()
    }

    pub(crate) fn named_data(&self, key: &str) -> Result<Vec<u8>> {
        self.named_storage(key)?.read_all()
    }

    pub(crate) fn named_data_len(&self, key: &str) -> Result<u64> {
        Ok(self.named_storage(key)?.len())
    }

    fn named_storage(&self, key: &str) -> Result<&Storage> {
        let found = self.named_data.get(key).or_else(|| self.external.as_ref()?.get(key));
        found.ok_or_else(|| match self.external {
            Some(_) => invalid!(
                "the .ptd file lacks {key:?}; it belongs to another program, or to another compile"
            ),
            None => invalid!(
                "the file has no named data {key:?}; if its weights are in a separate .ptd file, \
                 give that with Interpreter::open_split"
            ),
        })
    }
}

fn open(path: &Path, name: &str) -> Result<Storage> {
    let metadata = reading(path, fs::metadata)?;
    ensure!(metadata.is_file(), invalid!("this is not a regular file"));
    Ok(Storage::in_file(Arc::new(File::open(path)?), 0, metadata.len(), None, name))
}

pub(super) fn read_flatbuffer(storage: &Storage) -> Result<Vec<u8>> {
    let len = storage.len();
    ensure!(i32::try_from(len).is_ok(), invalid!("{len} bytes are more than a FlatBuffer holds"));
    storage.read_all()
}
