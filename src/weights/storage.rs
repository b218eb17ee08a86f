//! Runs of bytes in a file or in memory.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use super::checksum::Checksum;
use super::inflate::Deflated;
use super::{BLOCK_LEN, zeroed};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};

/// Storages in memory of up to this many bytes are compared by content.
const LARGEST_COMPARED: usize = 4096;

/// A run of bytes that stays where it is. Cloning is cheap.
///
/// Files are read by position rather than mapped, because mapped pages count as resident memory.
#[derive(Clone)]
pub(crate) struct Storage {
    entry: Arc<Entry>,
    offset: u64,
    len: u64,
}

/// The unit that has a name and a checksum.
struct Entry {
    name: Cow<'static, str>,
    place: Place,
}

enum Place {
    File { file: Arc<File>, offset: u64, checksum: Option<Checksum> },
    Deflated(Box<Deflated>),
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Content(&'a [u8]),
    InFile { file: *const File, offset: u64, len: u64 },
    InEntry { entry: *const Entry, offset: u64, len: u64 },
}

impl Storage {
    fn new(name: Cow<'static, str>, place: Place, len: u64) -> Self {
        Self { entry: Arc::new(Entry { name, place }), offset: 0, len }
    }

    /// `len` bytes of `file` from `offset` on. Errors in reading them start with `name`.
    pub(crate) fn in_file(
        file: Arc<File>,
        offset: u64,
        len: u64,
        crc32: Option<u32>,
        name: impl Into<String>,
    ) -> Self {
        let checksum = crc32.map(|expected| Checksum::new(expected, len));
        Self::new(name.into().into(), Place::File { file, offset, checksum }, len)
    }

    /// The `len` bytes that a raw deflate stream in `file` inflates to.
    pub(crate) fn deflated(
        file: Arc<File>,
        offset: u64,
        compressed_len: u64,
        len: u64,
        crc32: impl Into<Option<u32>>,
        name: impl Into<String>,
    ) -> Self {
        let compressed = Self::in_file(file, offset, compressed_len, None, "compressed data");
        let deflated =
            Deflated { compressed, len, crc32: crc32.into(), inflated: Mutex::default() };
        Self::new(name.into().into(), Place::Deflated(deflated.into()), len)
    }

    pub(crate) fn in_memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let len = bytes.as_ref().len() as u64;
        Self::new("data in memory".into(), Place::Memory(Box::new(bytes)), len)
    }

    /// A part of this storage. The checksum of the whole still guards it.
    pub(crate) fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        self.check_range(offset, len)?;
        Ok(Self { entry: self.entry.clone(), offset: self.offset + offset, len })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn is_in_a_file(&self) -> bool {
        !matches!(self.entry.place, Place::Memory(_))
    }

    pub(super) fn name(&self) -> &str {
        &self.entry.name
    }

    /// Reads every byte, and verifies the checksum.
    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        // A length that a corrupt file merely claims must not be allocated.
        match &self.entry.place {
            Place::Deflated(deflated) if deflated.len == self.len => {
                let mut bytes = Vec::new();
                deflated.inflate(&mut bytes).within(|| self.name())?;
                return Ok(bytes);
            }
            _ if self.len > LARGEST_COMPARED as u64 => self.read_at(self.len - 1, &mut [0])?,
            _ => {}
        }
        let mut bytes = zeroed(self.len).within(|| self.name())?;
        self.read_at(0, &mut bytes)?;
        self.finish(self.len)?;
        Ok(bytes)
    }

    /// Fills `out` from `start` on, without verifying the checksum.
    pub(crate) fn read_at(&self, start: u64, out: &mut [u8]) -> Result<()> {
        self.check_range(start, out.len() as u64)?;
        let start = self.offset + start;
        match &self.entry.place {
            Place::File { file, offset, checksum } => {
                read_file(file, offset.saturating_add(start), out).map(|()| {
                    checksum.iter().for_each(|checksum| checksum.record(start, out));
                })
            }
            Place::Deflated(deflated) => deflated.open().and_then(|all| all.read_at(start, out)),
            Place::Memory(bytes) => {
                out.copy_from_slice(&(**bytes).as_ref()[start as usize..][..out.len()]);
                Ok(())
            }
        }
        .within(|| self.name())
    }

    /// Ends a pass that read about `used` bytes: verifies the checksum, reading whatever the pass
    /// left out, and frees what the pass cached.
    pub(crate) fn finish(&self, used: u64) -> Result<()> {
        match &self.entry.place {
            Place::File { file, offset, checksum: Some(checksum) } => checksum
                .verify(&|start, out| read_file(file, offset.saturating_add(start), out))
                .within(|| self.name()),
            Place::Deflated(deflated) => {
                deflated.release(used);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn reader(&self) -> impl Read {
        Reader { storage: self, position: 0 }
    }

    /// Hashes what is known of the content without reading a file.
    pub(super) fn fingerprint(&self, hasher: &mut impl Hasher) {
        match (self.identity(), self.recorded_checksum()) {
            (Identity::Content(bytes), _) => (crc32fast::hash(bytes), 0u64, self.len).hash(hasher),
            (_, Some(crc32)) => (crc32, self.offset, self.len).hash(hasher),
            (identity, None) => identity.hash(hasher),
        }
    }

    /// That of the whole entry.
    fn recorded_checksum(&self) -> Option<u32> {
        match &self.entry.place {
            Place::File { checksum, .. } => checksum.as_ref().map(|checksum| checksum.expected),
            Place::Deflated(deflated) => deflated.crc32,
            Place::Memory(_) => None,
        }
    }

    /// A CRC-32 that covers these bytes, and their offset in what it covers. They are read only if
    /// none is recorded.
    pub(super) fn checksum(&self) -> Result<(u32, u64)> {
        if let Some(crc32) = self.recorded_checksum() {
            return Ok((crc32, self.offset));
        }
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; self.len.min(BLOCK_LEN as u64) as usize];
        for start in (0..self.len).step_by(BLOCK_LEN) {
            buffer.truncate((self.len - start).min(BLOCK_LEN as u64) as usize);
            self.read_at(start, &mut buffer)?;
            hasher.update(&buffer);
        }
        self.finish(self.len).map(|()| (hasher.finalize(), 0))
    }

    /// A key that the storages of one entry share, and where in the entry this one starts.
    pub(super) fn place(&self) -> ((usize, u64), u64) {
        let entry = match &self.entry.place {
            Place::File { file, offset, .. } => (Arc::as_ptr(file).addr(), *offset),
            Place::Deflated(deflated) => deflated.compressed.place().0,
            Place::Memory(_) => (Arc::as_ptr(&self.entry).addr(), 0),
        };
        (entry, self.offset)
    }

    fn identity(&self) -> Identity<'_> {
        let Self { offset, len, .. } = *self;
        match &self.entry.place {
            Place::Memory(bytes) if len <= LARGEST_COMPARED as u64 => {
                Identity::Content(&(**bytes).as_ref()[offset as usize..][..len as usize])
            }
            Place::File { file, offset: start, .. } => Identity::InFile {
                file: Arc::as_ptr(file),
                offset: start.saturating_add(offset),
                len,
            },
            _ => Identity::InEntry { entry: Arc::as_ptr(&self.entry), offset, len },
        }
    }

    fn check_range(&self, start: u64, len: u64) -> Result<()> {
        ensure!(
            start <= self.len && len <= self.len - start,
            invalid!("{}: {len} bytes at offset {start} lie outside its {}", self.name(), self.len)
        );
        Ok(())
    }
}

impl PartialEq for Storage {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Storage {}

impl Hash for Storage {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{}..+{}]", self.name(), self.offset, self.len)
    }
}

struct Reader<'a> {
    storage: &'a Storage,
    position: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = (self.storage.len - self.position).min(out.len() as u64);
        self.storage
            .read_at(self.position, &mut out[..count as usize])
            .map_err(io::Error::other)?;
        self.position += count;
        Ok(count as usize)
    }
}

/// Reads by position, so that threads can share the file.
fn read_file(file: &File, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
    while !out.is_empty() {
        #[cfg(unix)]
        let outcome = std::os::unix::fs::FileExt::read_at(file, out, offset);
        #[cfg(windows)]
        let outcome = std::os::windows::fs::FileExt::seek_read(file, out, offset);
        match outcome {
            Ok(0) => return Err(invalid!("the file is truncated: it ends before byte {offset}")),
            Ok(count) => (offset, out) = (offset + count as u64, &mut out[count..]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
