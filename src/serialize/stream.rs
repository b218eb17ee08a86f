//! Streams weights to a writer. Worker threads read, checksum and transform batches of blocks
//! while the caller's thread writes them in order, through a few recycled buffers.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::Result;
use crate::base::error::internal;
use crate::weights::Weight;

/// Blocks are gathered into batches of about this many bytes, so small weights cost few writes.
const BATCH_LEN: usize = 1 << 20;
/// No further batch is started while this many bytes wait to be written.
const MAX_IN_FLIGHT: usize = 24 << 20;
const MAX_WORKERS: usize = 8;

/// A block of a weight, and the zeros that precede it.
struct Piece<'a> {
    weight: &'a Weight,
    padding: usize,
    start: usize,
    len: usize,
}

#[derive(Default)]
struct Batch<'a> {
    pieces: Vec<Piece<'a>>,
    len: usize,
    buffer: Vec<u8>,
}

type Job<'a> = (Batch<'a>, SyncSender<Result<Batch<'a>>>);

/// Writes each weight at its offset, with zeros between. The offsets must ascend.
pub(super) fn write(weights: &[(u64, Weight)], out: &mut dyn Write) -> Result<()> {
    let mut batches = batches(weights);
    let total: u64 = weights.iter().map(|(_, weight)| weight.byte_len() as u64).sum();
    if total <= 2 * BATCH_LEN as u64 {
        return batches.try_for_each(|batch| batch.fill()?.write(out).map(drop));
    }
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let (jobs, queue) = mpsc::channel::<Job>();
    let queue = &Mutex::new(queue);
    // The closure owns `jobs`, so the workers stop however it returns.
    thread::scope(move |scope| {
        for _ in 0..workers {
            thread::Builder::new().spawn_scoped(scope, || work(queue))?;
        }
        let (mut pending, mut spare, mut in_flight) = (VecDeque::new(), Vec::new(), 0);
        loop {
            while pending.len() < 2 * workers && in_flight < MAX_IN_FLIGHT {
                let Some(mut batch) = batches.next() else { break };
                batch.buffer = spare.pop().unwrap_or_default();
                in_flight += batch.len;
                let (reply, filled) = mpsc::sync_channel(1);
                jobs.send((batch, reply)).map_err(|_| internal!("the job queue closed early"))?;
                pending.push_back(filled);
            }
            let Some(filled) = pending.pop_front() else { return Ok(()) };
            let batch = filled.recv().map_err(|_| internal!("a worker thread panicked"))??;
            in_flight -= batch.len;
            spare.push(batch.write(out)?);
        }
    })
}

fn work(queue: &Mutex<Receiver<Job>>) {
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((batch, reply)) = next() {
        if reply.send(batch.fill()).is_err() {
            break;
        }
    }
}

fn batches(weights: &[(u64, Weight)]) -> impl Iterator<Item = Batch<'_>> {
    let mut position = 0;
    let pieces = weights.iter().flat_map(move |(offset, weight)| {
        let gap = (offset - position) as usize;
        position = offset + weight.byte_len() as u64;
        let blocks = weight.blocks().chain((weight.byte_len() == 0).then_some((0, 0)));
        blocks.map(move |(start, len)| Piece {
            weight,
            padding: if start == 0 { gap } else { 0 },
            start,
            len,
        })
    });
    let mut pieces = pieces.peekable();
    std::iter::from_fn(move || {
        let mut batch = Batch::default();
        while let Some(piece) =
            pieces.next_if(|piece| batch.len == 0 || batch.len + piece.len <= BATCH_LEN)
        {
            batch.len += piece.padding + piece.len;
            batch.pieces.push(piece);
        }
        (!batch.pieces.is_empty()).then_some(batch)
    })
}

impl Batch<'_> {
    fn fill(mut self) -> Result<Self> {
        // A buffer that is too large would hold memory that `MAX_IN_FLIGHT` does not count.
        if !(self.len..=2 * self.len.max(BATCH_LEN)).contains(&self.buffer.len()) {
            self.buffer = vec![0; self.len.next_multiple_of(BATCH_LEN / 16)];
        }
        let mut rest = &mut self.buffer[..];
        for piece in &self.pieces {
            let (padding, after) = rest.split_at_mut(piece.padding);
            let (block, after) = after.split_at_mut(piece.len);
            padding.fill(0);
            piece.weight.read_block(piece.start, block)?;
            if piece.len == piece.weight.byte_len() {
                piece.weight.finish()?;
            }
            rest = after;
        }
        Ok(self)
    }

    /// Returns the buffer for reuse.
    fn write(self, out: &mut dyn Write) -> Result<Vec<u8>> {
        // Only here is it known that the earlier blocks of a weight have all been read.
        for Piece { weight, start, len, .. } in &self.pieces {
            if *start > 0 && start + len == weight.byte_len() {
                weight.finish()?;
            }
        }
        out.write_all(&self.buffer[..self.len])?;
        Ok(self.buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::weights::Storage;
    use crate::{DType, ErrorKind};

    fn in_file(bytes: &[u8], crc32: u32) -> Weight {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let storage = Storage::in_file(Arc::new(file), 0, bytes.len() as u64, Some(crc32), "big");
        Weight::from_storage(storage, DType::U8, &[bytes.len()], &[1], 0).unwrap()
    }

    #[test]
    fn weights_arrive_in_order_with_zeros_between() {
        let bytes = b"seven b".repeat(1_000_000);
        let big = in_file(&bytes, crc32fast::hash(&bytes));
        let small = Weight::from_bytes(DType::U8, &[2], vec![1, 2]).unwrap();
        let empty = small.slice(0, 0, 0).unwrap();
        let mut out = Vec::new();
        write(&[(1, small.clone()), (5, big), (7_000_008, small), (7_000_011, empty)], &mut out)
            .unwrap();
        assert!(out == [&[0, 1, 2, 0, 0], &bytes[..], &[0, 0, 0, 1, 2, 0]].concat());
    }

    #[test]
    fn a_wrong_checksum_fails_the_stream() {
        for len in [10, 5 << 20] {
            let error = write(&[(0, in_file(&vec![1; len], 0))], &mut Vec::new()).unwrap_err();
            assert!(error.to_string().starts_with("big: the data is corrupt"), "{error}");
        }
    }

    #[test]
    fn a_full_disk_stops_the_workers() {
        let weight = Weight::from_bytes(DType::U8, &[40 << 20], vec![0; 40 << 20]).unwrap();
        let error = write(&[(0, weight)], &mut &mut [0u8; 100][..]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Io);
    }
}
