//! Where segments lie in a `.pte` or `.ptd` file. Each is an offset from their base, and its data.

use crate::weights::Weight;

pub(super) const ALIGNMENT: u64 = 128;
/// A page of Apple silicon. Metal can use memory that starts on one without a copy.
const PAGE: u64 = 16 << 10;
/// Padding to a page adds less than an eighth to a weight of this size.
const LARGE: u64 = 8 * PAGE;

fn alignment(weight: &Weight) -> u64 {
    if weight.byte_len() as u64 >= LARGE { PAGE } else { ALIGNMENT }
}

/// What so many bytes take of a file, with the padding that they can expect.
pub(crate) fn expected_footprint(len: u64) -> u64 {
    len + if len >= LARGE { PAGE / 2 } else { 0 }
}

pub(super) fn end(segments: &[(u64, Weight)]) -> u64 {
    segments.last().map_or(0, |(offset, weight)| offset + weight.byte_len() as u64)
}

/// The offset of a weight that follows the segments.
pub(super) fn next_offset(segments: &[(u64, Weight)], weight: &Weight) -> u64 {
    end(segments).next_multiple_of(alignment(weight))
}

/// Where the segments start in a file, after `head_len` bytes.
pub(super) fn base(head_len: u64, segments: &[(u64, Weight)]) -> u64 {
    let alignments = segments.iter().map(|(_, weight)| alignment(weight));
    head_len.next_multiple_of(alignments.fold(ALIGNMENT, u64::max))
}
