//! Spreads a loop over the cores. No result depends on how it is cut.

use rayon::prelude::*;

/// Fewer elements than this are not worth waking a thread for.
const PIECE: usize = 1 << 15;

/// Gives `work` pieces of whole `unit`s, each with the position of its first element.
pub fn in_pieces(values: &mut [f32], unit: usize, work: &(dyn Fn(usize, &mut [f32]) + Sync)) {
    let len = PIECE.next_multiple_of(unit.max(1));
    if values.len() <= len {
        return work(0, values);
    }
    values.par_chunks_mut(len).enumerate().for_each(|(index, piece)| work(index * len, piece));
}
