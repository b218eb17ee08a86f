//! The entries of a zip that lies anywhere in a file, as an archive or nested inside one.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rawzip::{
    CompressionMethod, FileReader, RangeReader, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder,
    ZipLocator,
};

use crate::base::error::{Error, Result, Within, ensure, invalid, over_limit, unsupported};
use crate::weights::Storage;

/// The most by which deflate can expand its input.
const DEFLATE_MAX_RATIO: u64 = 1032;
/// An entry that is unpacked whole may grow by this factor, or up to [`UNPACK_ALLOWANCE`].
const UNPACK_MAX_RATIO: u64 = 200;
const UNPACK_ALLOWANCE: u64 = 16 << 20;
/// The allowance on disk is larger, because a pickled cache of zeros deflates as a bomb does.
const SPILL_ALLOWANCE: u64 = 1 << 30;
/// All the pickles of a model may take this many times the archive's size, plus the allowance.
const PICKLE_MAX_RATIO: u64 = 16;
const PICKLE_ALLOWANCE: u64 = 1 << 20;

pub(super) struct Zip {
    file: Arc<File>,
    archive: ZipArchive<Window>,
    start: u64,
    len: u64,
    entries: Entries,
    /// Goes before an entry's name in messages.
    place: String,
}

type Entries = IndexMap<String, Entry, RandomState>;

struct Entry {
    /// Finding the data takes a read, which waits until the entry is used.
    wayfinder: ZipArchiveEntryWayfinder,
    compressed_len: u64,
    len: u64,
    crc32: u32,
    method: CompressionMethod,
    /// Made once, so that tensors which share an entry share a storage.
    storage: OnceLock<Storage>,
}

/// What the nested zips of one model share, so that many small bombs count as one large one.
pub(super) struct Scratch {
    /// One temporary file for all those that had to be inflated.
    file: Option<Arc<File>>,
    /// How many more bytes of pickles may be parsed.
    pub pickle_budget: u64,
}

impl Scratch {
    pub fn new(archive: &Zip) -> Self {
        let proportional = archive.len.saturating_mul(PICKLE_MAX_RATIO);
        Self { file: None, pickle_budget: proportional.saturating_add(PICKLE_ALLOWANCE) }
    }
}

impl Zip {
    /// Lists the zip that takes up `len` bytes of the file from `start`.
    ///
    /// Names are relative to the outermost folder that holds a file named as one of the `markers`.
    pub fn open(file: Arc<File>, start: u64, len: u64, markers: &[&str]) -> Result<Self> {
        let window = Window { reader: file.try_clone()?.into(), start, len };
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let archive = ZipLocator::new()
            .locate_in_reader(window, &mut buffer, len)
            .map_err(|(_, error)| damaged(error))?;
        let mut records = archive.entries(&mut buffer);
        let mut listed = Vec::new();
        let mut unclaimed = len;
        while let Some(record) = records.next_entry().map_err(damaged)? {
            let name = String::from_utf8_lossy(record.file_path().as_bytes()).replace('\\', "/");
            if name.ends_with('/') || is_finder_litter(&name) {
                continue;
            }
            ensure!(!record.flags().is_encrypted(), unsupported!("{name:?} is encrypted"));
            let compressed_len = record.compressed_size_hint();
            ensure!(compressed_len <= len, past_the_end(&name));
            unclaimed = unclaimed
                .checked_sub(compressed_len)
                .ok_or_else(|| invalid!("{name:?} overlaps other entries"))?;
            let entry = Entry {
                wayfinder: record.wayfinder(),
                compressed_len,
                len: record.uncompressed_size_hint(),
                crc32: record.crc32(),
                method: record.compression_method(),
                storage: OnceLock::new(),
            };
            listed.push((name, entry));
        }
        let entries = below_root(listed, markers)?;
        Ok(Self { file, archive, start, len, entries, place: String::new() })
    }

    pub fn check_byte_order(&self) -> Result<()> {
        ensure!(
            !self.contains("byteorder") || self.read("byteorder", 64)? != b"big",
            unsupported!("the tensors were saved on a big-endian machine")
        );
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// An entry's bytes, left in the file.
    pub fn storage(&self, name: &str) -> Result<Storage> {
        let entry = self.entry(name)?;
        if let Some(storage) = entry.storage.get() {
            return Ok(storage.clone());
        }
        let (file, offset) = (self.file.clone(), self.offset_of(name, entry)?);
        let name = format!("{}{}", self.place, name.escape_debug());
        let storage = if entry.method == CompressionMethod::STORE {
            // PyTorch writes zero when it is told to skip checksums.
            let crc32 = (entry.crc32 != 0).then_some(entry.crc32);
            Storage::in_file(file, offset, entry.len, crc32, name)
        } else {
            Storage::deflated(file, offset, entry.compressed_len, entry.len, entry.crc32, name)
        };
        Ok(entry.storage.get_or_init(|| storage).clone())
    }

    /// Where an entry's data starts in the file.
    fn offset_of(&self, name: &str, entry: &Entry) -> Result<u64> {
        let located = self.archive.get_entry(entry.wayfinder).map_err(damaged);
        let (from, to) = located.within(|| format!("{name:?}"))?.compressed_data_range();
        ensure!(to <= self.len, past_the_end(name));
        Ok(self.start + from)
    }

    /// An entry's bytes, of which there may be at most `limit`.
    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        self.limited(name, limit)?;
        self.storage(name)?.read_all()
    }

    /// As [`Zip::read`], but the bytes stay in the file unless they are deflated.
    pub fn unpacked(&self, name: &str, limit: u64) -> Result<Storage> {
        match self.limited(name, limit)?.method {
            CompressionMethod::STORE => self.storage(name),
            _ => self.read(name, limit).map(Storage::in_memory),
        }
    }

    fn limited(&self, name: &str, limit: u64) -> Result<&Entry> {
        let entry = self.entry(name)?;
        ensure!(
            entry.len <= limit,
            over_limit!("{name:?} has {} bytes; the limit is {limit}", entry.len)
        );
        entry.check_growth(name, UNPACK_ALLOWANCE).map(|()| entry)
    }

    /// Opens an entry that is itself a zip.
    pub fn nested(&self, name: &str, markers: &[&str], scratch: &mut Scratch) -> Result<Self> {
        let entry = self.entry(name)?;
        let (file, start) = if entry.method == CompressionMethod::STORE {
            (self.file.clone(), self.offset_of(name, entry)?)
        } else {
            self.inflate(name, entry, scratch)?
        };
        let mut zip = Self::open(file, start, entry.len, markers)?;
        zip.place = format!("{}/", name.escape_debug());
        Ok(zip)
    }

    fn inflate(
        &self,
        name: &str,
        entry: &Entry,
        scratch: &mut Scratch,
    ) -> Result<(Arc<File>, u64)> {
        let file = match &scratch.file {
            Some(file) => file.clone(),
            None => scratch.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        let start = (&*file).seek(SeekFrom::End(0))?;
        entry.check_growth(name, SPILL_ALLOWANCE.saturating_sub(start))?;
        let reader = FileReader::from(self.file.try_clone()?);
        let offset = self.offset_of(name, entry)?;
        let deflated = RangeReader::new(reader, offset..offset + entry.compressed_len);
        let mut inflated = flate2::read::DeflateDecoder::new(deflated).take(entry.len);
        let written = io::copy(&mut inflated, &mut &*file).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => damaged(error),
            _ => error.into(),
        })?;
        ensure!(
            written == entry.len,
            invalid!("the zip is truncated or damaged: an entry is shorter than it claims")
        );
        Ok((file, start))
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let entry =
            self.entries.get(name).ok_or_else(|| invalid!("the entry {name:?} is missing"))?;
        let possible = match entry.method {
            CompressionMethod::STORE => entry.len == entry.compressed_len,
            CompressionMethod::DEFLATE => entry.len / DEFLATE_MAX_RATIO <= entry.compressed_len,
            method => {
                return Err(unsupported!(
                    "{name:?} is compressed with {method}; zip it with deflate or no compression"
                ));
            }
        };
        ensure!(
            possible,
            invalid!(
                "{name:?} claims {} bytes, which {} cannot hold",
                entry.len,
                entry.compressed_len
            )
        );
        Ok(entry)
    }
}

impl Entry {
    fn check_growth(&self, name: &str, allowance: u64) -> Result<()> {
        ensure!(
            self.len <= allowance || self.len / UNPACK_MAX_RATIO <= self.compressed_len,
            over_limit!(
                "{name:?} inflates from {} to {} bytes, over {UNPACK_MAX_RATIO} times its size; \
                 use the archive as PyTorch wrote it",
                self.compressed_len,
                self.len
            )
        );
        Ok(())
    }
}

fn below_root(listed: Vec<(String, Entry)>, markers: &[&str]) -> Result<Entries> {
    let folders = listed.iter().filter_map(|(name, _)| {
        let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        markers.contains(&file).then_some(folder)
    });
    let root = folders.min_by_key(|folder| folder.len()).unwrap_or_default().to_owned();
    let mut entries = Entries::with_capacity_and_hasher(listed.len(), RandomState::default());
    let mut outside = HashSet::default();
    for (name, entry) in listed {
        let is_new = match name.strip_prefix(&root) {
            Some(relative) => entries.insert(relative.into(), entry).is_none(),
            None => outside.insert(name.clone()),
        };
        ensure!(is_new, invalid!("{name:?} is in the archive twice"));
    }
    Ok(entries)
}

fn is_finder_litter(name: &str) -> bool {
    name.starts_with("__MACOSX/")
        || name.rsplit('/').next().is_some_and(|file| file.starts_with("._"))
}

fn past_the_end(name: &str) -> Error {
    invalid!("{name:?} runs past the end of the archive")
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    invalid!("the zip is truncated or damaged").because(cause)
}

/// A range of a file, read as if it were the whole.
struct Window {
    reader: FileReader,
    start: u64,
    len: u64,
}

impl ReaderAt for Window {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if count == 0 {
            return Ok(0);
        }
        self.reader.read_at(&mut buffer[..count], self.start + offset)
    }
}
