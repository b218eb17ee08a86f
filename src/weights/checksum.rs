//! Verifies a CRC-32 from the blocks that are read anyway, in whatever order they come.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crc32fast::Hasher;

use super::BLOCK_LEN;
use crate::Result;
use crate::base::error::{ensure, invalid};

/// Smaller reads are cheaper to repeat than to keep track of.
const SMALLEST_PIECE: u64 = 32 << 10;

pub(super) struct Checksum {
    pub expected: u32,
    len: u64,
    verified: AtomicBool,
    /// The end and the CRC of each piece seen, by its start.
    pieces: Mutex<BTreeMap<u64, (u64, Hasher)>>,
}

impl Checksum {
    pub(super) fn new(expected: u32, len: u64) -> Self {
        Self { expected, len, verified: AtomicBool::new(false), pieces: Mutex::default() }
    }

    /// Notes the bytes just read at `start`.
    pub(super) fn record(&self, start: u64, bytes: &[u8]) {
        let end = start + bytes.len() as u64;
        if self.verified.load(Relaxed) || (end - start < SMALLEST_PIECE && end != self.len) {
            return;
        }
        let mut hasher = Hasher::new();
        hasher.update(bytes);
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner).insert(start, (end, hasher));
    }

    /// Joins the pieces, calls `read` for the bytes between them, and compares.
    pub(super) fn verify(&self, read: &dyn Fn(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        let mut pieces = self.pieces.lock().unwrap_or_else(PoisonError::into_inner);
        if self.verified.load(Relaxed) {
            return Ok(());
        }
        let (mut whole, mut position, mut buffer) = (Hasher::new(), 0, Vec::new());
        while position < self.len {
            match pieces.range(position..).next() {
                Some((&start, (end, piece))) if start == position && *end > position => {
                    whole.combine(piece);
                    position = *end;
                }
                _ => {
                    let next = pieces.range(position + 1..).next();
                    let gap = next.map_or(self.len, |(&start, _)| start) - position;
                    buffer.resize(gap.min(BLOCK_LEN as u64) as usize, 0);
                    read(position, &mut buffer)?;
                    whole.update(&buffer);
                    position += buffer.len() as u64;
                }
            }
        }
        pieces.clear();
        compare(whole.finalize(), self.expected)?;
        self.verified.store(true, Relaxed);
        Ok(())
    }
}

pub(super) fn compare(found: u32, expected: u32) -> Result<()> {
    ensure!(
        found == expected,
        invalid!("the data is corrupt: its CRC-32 is {found:08x}, not the recorded {expected:08x}")
    );
    Ok(())
}
