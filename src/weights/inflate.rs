//! Random access to a deflated entry, by inflating it once into memory or a temporary file.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::bufread::DeflateDecoder;

use super::{BLOCK_LEN, Storage, checksum};
use crate::Result;
use crate::base::error::{Within, ensure, invalid};

/// Larger entries are inflated to a temporary file.
const LARGEST_IN_MEMORY: u64 = 4 << 20;

pub(super) struct Deflated {
    pub compressed: Storage,
    pub len: u64,
    pub crc32: Option<u32>,
    pub inflated: Mutex<Option<Storage>>,
}

impl Deflated {
    /// The verified bytes, kept until [`Deflated::release`].
    pub(super) fn open(&self) -> Result<Storage> {
        let mut inflated = self.inflated.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(storage) = &*inflated {
            return Ok(storage.clone());
        }
        let storage = if self.len <= LARGEST_IN_MEMORY {
            let mut bytes = Vec::new();
            self.inflate(&mut bytes)?;
            Storage::in_memory(bytes)
        } else {
            let mut file = tempfile::tempfile().within(|| "cannot create a temporary file")?;
            self.inflate(&mut file)?;
            Storage::in_file(Arc::new(file), 0, self.len, None, "its inflated copy")
        };
        Ok(inflated.insert(storage).clone())
    }

    /// Frees the inflated copy, unless it is a large one of which other tensors use the most.
    pub(super) fn release(&self, used: u64) {
        if self.len <= LARGEST_IN_MEMORY || used >= self.len / 2 {
            *self.inflated.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    /// Writes the entry out. It stops at the declared length, whatever the stream holds.
    pub(super) fn inflate(&self, out: &mut dyn Write) -> Result<()> {
        let capacity = self.len.clamp(64, BLOCK_LEN as u64 / 4) as usize;
        let input = BufReader::with_capacity(capacity, self.compressed.reader());
        let decoder = DeflateDecoder::new(input).take(self.len.saturating_add(1));
        let mut decoder = BufReader::with_capacity(capacity, decoder);
        let (mut hasher, mut total) = (crc32fast::Hasher::new(), 0);
        loop {
            let bytes =
                decoder.fill_buf().map_err(|error| invalid!("cannot inflate").because(error))?;
            if bytes.is_empty() {
                break;
            }
            hasher.update(bytes);
            out.write_all(bytes)?;
            let count = bytes.len();
            total += count as u64;
            decoder.consume(count);
        }
        ensure!(
            total == self.len,
            invalid!("the data does not inflate to its recorded size of {} bytes", self.len)
        );
        self.crc32.map_or(Ok(()), |expected| checksum::compare(hasher.finalize(), expected))
    }
}
