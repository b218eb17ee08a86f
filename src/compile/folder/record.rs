//! The list of what a save wrote into a folder, by which the next one knows those files.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::base::error::{Within, ensure, internal, invalid};

pub(super) const RECORD: &str = ".aten-mlx.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub files: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    bytes: u64,
    crc32: u32,
}

impl Record {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        let Ok(metadata) = path.symlink_metadata() else { return Ok(None) };
        let damaged = || invalid!("{} is damaged; remove it", path.display());
        ensure!(metadata.is_file(), damaged());
        let bytes = fs::read(&path).within(|| path.display())?;
        serde_json::from_slice(&bytes).map(Some).map_err(|_| damaged())
    }

    pub fn write(&self, mut out: impl Write) -> Result<()> {
        let json = serde_json::to_string_pretty(self).map_err(|error| internal!("{error}"))?;
        Ok(out.write_all((json + "\n").as_bytes())?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|entry| entry.name == name)
    }
}

impl Entry {
    /// Describes what `write` writes, which goes on to `out`.
    pub fn of(
        name: &str,
        out: impl Write,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Self> {
        let mut tally = Tally { out, bytes: 0, crc32: crc32fast::Hasher::new() };
        write(&mut tally)?;
        Ok(Self { name: name.into(), bytes: tally.bytes, crc32: tally.crc32.finalize() })
    }

    pub fn of_file(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        let copy = |out: &mut dyn Write| {
            Ok(io::copy(&mut BufReader::with_capacity(1 << 20, File::open(&path)?), out)
                .map(drop)?)
        };
        Self::of(name, io::sink(), copy).within(|| format!("cannot read {}", path.display()))
    }
}

struct Tally<W> {
    out: W,
    bytes: u64,
    crc32: crc32fast::Hasher,
}

impl<W: Write> Write for Tally<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.out.write(bytes)?;
        self.bytes += len as u64;
        self.crc32.update(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
