//! Reads a block of a strided view with few, large reads and cache-sized copies.

use super::BLOCK_LEN;
use super::view::{Axis, Base, View};
use crate::Result;

/// Reading this many unwanted bytes costs about as much as one more system call.
const SKIPPABLE_GAP: usize = 4096;
/// The side of the squares in which a transposition is copied.
const TILE: usize = 32;

/// An axis of a box of elements, with its step in the source and in the destination.
#[derive(Clone, Copy)]
struct Dim {
    len: usize,
    from: usize,
    to: usize,
}

const UNIT: Dim = Dim { len: 1, from: 1, to: 1 };

/// Fills `out` with the view's elements of `size` bytes, from row-major position `first` on.
pub(super) fn read(
    view: &View,
    shape: &[usize],
    size: usize,
    first: usize,
    out: &mut [u8],
) -> Result<()> {
    let mut gather = Gather { base: &view.base, size, scratch: Vec::new() };
    gather.range(&view.axes(shape), view.offset, first, out)
}

struct Gather<'a> {
    base: &'a Base,
    size: usize,
    scratch: Vec<u8>,
}

impl Gather<'_> {
    /// Cuts a row-major range into boxes: a partial row, whole rows, and a partial row.
    fn range(
        &mut self,
        axes: &[Axis],
        offset: usize,
        mut first: usize,
        mut out: &mut [u8],
    ) -> Result<()> {
        let Some((outer, inner)) = axes.split_first() else { return Ok(()) };
        let row_len: usize = inner.iter().map(|axis| axis.len).product();
        while !out.is_empty() {
            let (row, within, wanted) = (first / row_len, first % row_len, out.len() / self.size);
            let rows = if within == 0 { wanted / row_len } else { 0 };
            let count = if rows > 0 { rows * row_len } else { wanted.min(row_len - within) };
            let (part, rest) = out.split_at_mut(count * self.size);
            let offset = offset + row * outer.stride;
            if rows > 0 {
                let mut dims = vec![Dim { len: rows, from: outer.stride, to: row_len }];
                let mut to = row_len;
                for axis in inner {
                    to /= axis.len;
                    dims.push(Dim { len: axis.len, from: axis.stride, to });
                }
                self.boxed(dims, offset, part)?;
            } else {
                self.range(inner, offset, within, part)?;
            }
            (first, out) = (first + count, rest);
        }
        Ok(())
    }

    /// Reads a box, halving it along its widest stride until its source fits the scratch buffer.
    fn boxed(&mut self, mut dims: Vec<Dim>, offset: usize, out: &mut [u8]) -> Result<()> {
        let size = self.size;
        dims.retain(|dim| dim.len > 1);
        if let [] | [Dim { from: 1, to: 1, .. }] = dims[..] {
            let len = dims.first().map_or(1, |dim| dim.len);
            return self.base.read(offset * size, &mut out[..len * size]);
        }
        let widest = (0..dims.len()).max_by_key(|&index| dims[index].from).unwrap_or(0);
        let outer = dims[widest];
        let span = 1 + dims.iter().map(|dim| (dim.len - 1) * dim.from).sum::<usize>();
        let piece = span - (outer.len - 1) * outer.from;
        // Small reads of a computed base would each become many smaller ones.
        let skips_gaps = matches!(self.base, Base::Storage(_))
            && outer.from.saturating_sub(piece) * size > SKIPPABLE_GAP;
        let needed = if skips_gaps { outer.len * piece } else { span } * size;
        if needed > BLOCK_LEN {
            let half = outer.len / 2;
            dims[widest].len = half;
            self.boxed(dims.clone(), offset, out)?;
            dims[widest].len = outer.len - half;
            return self.boxed(
                dims,
                offset + half * outer.from,
                &mut out[half * outer.to * size..],
            );
        }

        self.scratch.resize(needed, 0);
        if skips_gaps {
            for (index, part) in self.scratch.chunks_exact_mut(piece * size).enumerate() {
                self.base.read((offset + index * outer.from) * size, part)?;
            }
            dims[widest].from = piece;
        } else {
            self.base.read(offset * size, &mut self.scratch)?;
        }
        // The plane of the tiles is spanned by the axes densest in the source and destination.
        let columns = dims.pop().unwrap_or(UNIT);
        let densest = (0..dims.len()).min_by_key(|&index| dims[index].from);
        let rows = densest.map_or(UNIT, |index| dims.remove(index));
        let copy = match size {
            1 => copy::<1>,
            2 => copy::<2>,
            4 => copy::<4>,
            8 => copy::<8>,
            _ => copy::<16>,
        };
        copy(&dims, rows, columns, &self.scratch, out);
        Ok(())
    }
}

/// Copies the plane of `rows` and `columns` at each position of `outer`.
fn copy<const SIZE: usize>(outer: &[Dim], rows: Dim, columns: Dim, from: &[u8], to: &mut [u8]) {
    if let Some((dim, inner)) = outer.split_first() {
        for index in 0..dim.len {
            let (from, to) = (&from[index * dim.from * SIZE..], &mut to[index * dim.to * SIZE..]);
            copy::<SIZE>(inner, rows, columns, from, to);
        }
        return;
    }
    let (from, to) = (from.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
    if columns.from == 1 && columns.to == 1 {
        for row in 0..rows.len {
            to[row * rows.to..][..columns.len]
                .copy_from_slice(&from[row * rows.from..][..columns.len]);
        }
        return;
    }
    for top in (0..rows.len).step_by(TILE) {
        for left in (0..columns.len).step_by(TILE) {
            for row in top..rows.len.min(top + TILE) {
                let (from, to) = (&from[row * rows.from..], &mut to[row * rows.to..]);
                for column in left..columns.len.min(left + TILE) {
                    to[column * columns.to] = from[column * columns.from];
                }
            }
        }
    }
}
