//! The fixed headers around the two FlatBuffers: a `.pte` file's and a delegate blob's.

use super::segments;
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::weights::Weight;

/// Where the identifier of a `.pte` file ends and its extended header starts.
const EXTENSION_START: usize = 8;
const EXTENSION_LEN: usize = 32;
/// How much of a file [`FileLayout::parse`] looks at.
pub(super) const FILE_HEADER_LEN: usize = EXTENSION_START + EXTENSION_LEN;
const BLOB_HEADER_LEN: usize = 24;

/// Where the parts of a `.pte` file lie.
pub(super) struct FileLayout {
    pub program_len: u64,
    pub segment_base: u64,
}

impl FileLayout {
    /// Reads the first bytes of a file of `file_len` bytes.
    pub(super) fn parse(head: &[u8], file_len: u64) -> Result<Self> {
        ensure!(
            has_tag(head, 4, b"ET12"),
            if has_tag(head, 0, b"PK\x03\x04") {
                invalid!("this is a zip archive, not a .pte file; a .pt2 must be compiled first")
            } else if has_tag(head, 4, b"FT01") {
                invalid!("this is a .ptd file of weights, not the .pte file that uses them")
            } else {
                invalid!("this is not a .pte file: it lacks the identifier ET12")
            }
        );
        if !has_tag(head, EXTENSION_START, b"eh00") {
            return Ok(Self { program_len: file_len, segment_base: file_len });
        }
        let (Some(program_len), Some(segment_base)) = (u64_at(head, 16), u64_at(head, 24)) else {
            return Err(invalid!("the file is truncated inside its header"));
        };
        ensure!(
            program_len <= file_len,
            invalid!("the file is truncated: it has {file_len} bytes, its program {program_len}")
        );
        Ok(Self { program_len, segment_base })
    }
}

/// Everything that precedes the segments: the encoded `Program` with the
/// extended header spliced in, and padding.
pub(super) fn wrap_program(program: &[u8], segments: &[(u64, Weight)]) -> Vec<u8> {
    let program_len = (program.len() + EXTENSION_LEN) as u64;
    extend(program, b"eh00", &[program_len], segments)
}

/// Splices an extended header into a FlatBuffer, and pads it to where its segments begin. The
/// header is the tag, its own length, the `fields`, and the segments' offset and length.
pub(super) fn extend(
    table: &[u8],
    tag: &[u8; 4],
    fields: &[u64],
    segments: &[(u64, Weight)],
) -> Vec<u8> {
    let (start, body) = table.split_at(EXTENSION_START);
    let root = u32::from_le_bytes([start[0], start[1], start[2], start[3]]);
    let added = 8 * (fields.len() as u32 + 3);
    let segment_base = segments::base(table.len() as u64 + u64::from(added), segments);
    let mut bytes = Vec::with_capacity(segment_base as usize);
    bytes.extend([&(root + added).to_le_bytes(), &start[4..], tag, &added.to_le_bytes()].concat());
    for field in fields.iter().chain(&[segment_base, segments::end(segments)]) {
        bytes.extend(field.to_le_bytes());
    }
    bytes.extend(body);
    bytes.resize(segment_base as usize, 0);
    bytes
}

/// The delegate blob for an encoded `MLXGraph`. Its data section is empty: the runtime takes
/// constants from named data only.
pub(super) fn wrap_graph(graph: &[u8]) -> Vec<u8> {
    let len = (BLOB_HEADER_LEN + graph.len()).next_multiple_of(16);
    let padding = &[0; 16][..len - BLOB_HEADER_LEN - graph.len()];
    [b"\0\0\0\0MLX0", &(len as u64).to_le_bytes(), &[0; 8], graph, padding].concat()
}

/// The encoded `MLXGraph` inside a delegate blob.
pub(super) fn unwrap_graph(blob: &[u8]) -> Result<&[u8]> {
    ensure!(has_tag(blob, 4, b"MLX0"), invalid!("the blob lacks the identifier MLX0"));
    let end = u64_at(blob, 8).and_then(|end| usize::try_from(end).ok());
    let graph = end.and_then(|end| blob.get(BLOB_HEADER_LEN..end));
    graph.ok_or_else(|| invalid!("the blob's header does not fit its {} bytes", blob.len()))
}

pub(super) fn has_tag(bytes: &[u8], offset: usize, tag: &[u8; 4]) -> bool {
    bytes.get(offset..).is_some_and(|rest| rest.starts_with(tag))
}

pub(super) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
