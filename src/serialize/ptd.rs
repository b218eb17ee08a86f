//! The `.ptd` file, which holds a program's named data apart from it: writing and reading.

use std::collections::HashMap;
use std::io::Write;

use super::header::{has_tag, u64_at};
use super::pte_file::read_flatbuffer;
use super::{segments, stream};
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::weights::{Storage, Weight};
use crate::wire::flat_tensor::{DataSegment, FlatTensor, NamedData, TensorLayout};

/// The FlatBuffer's root offset and identifier, which the extended header follows.
const PREFIX_LEN: usize = 8;
const EXTENSION_LEN: usize = 40;
const HEADER_LEN: usize = PREFIX_LEN + EXTENSION_LEN;

/// A `.ptd` file that is laid out, with its weights still unread.
pub(crate) struct WeightsFile {
    head: Vec<u8>,
    segments: Vec<(u64, Weight)>,
}

impl WeightsFile {
    pub(crate) fn new<'a>(named_data: impl Iterator<Item = (&'a str, &'a Weight)>) -> Self {
        let (mut table, mut segments) = (FlatTensor::default(), Vec::new());
        for (segment_index, (key, weight)) in (0..).zip(named_data) {
            let (offset, size) =
                (segments::next_offset(&segments, weight), weight.byte_len() as u64);
            table.segments.push(DataSegment { offset, size });
            let (key, tensor_layout) = (Some(key.into()), layout(weight));
            table.named_data.push(NamedData { key, segment_index, tensor_layout });
            segments.push((offset, weight.clone()));
        }
        Self { head: wrap(&table.encode(), &segments), segments }
    }

    pub(crate) fn byte_len(&self) -> u64 {
        self.head.len() as u64 + segments::end(&self.segments)
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> Result<()> {
        out.write_all(&self.head)?;
        stream::write(&self.segments, out)?;
        Ok(out.flush()?)
    }
}

/// The delegate takes types from its blob; this is for other tools that read the file.
fn layout(weight: &Weight) -> Option<TensorLayout> {
    let shape = weight.shape();
    Some(TensorLayout {
        scalar_type: weight.dtype().code().ok()?,
        sizes: shape.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>()?,
        dim_order: (0..shape.len().try_into().ok()?).collect(),
    })
}

/// The encoded table with the extended header spliced in, and padding.
fn wrap(table: &[u8], segments: &[(u64, Weight)]) -> Vec<u8> {
    let body_len = (table.len() - PREFIX_LEN) as u64;
    super::header::extend(table, b"FH01", &[HEADER_LEN as u64, body_len], segments)
}

/// The data of each key of a `.ptd` file, unread.
pub(super) fn read(file: &Storage) -> Result<HashMap<String, Storage>> {
    let len = file.len();
    let head = file.slice(0, len.min(HEADER_LEN as u64))?.read_all()?;
    ensure!(
        has_tag(&head, 4, b"FT01") && has_tag(&head, PREFIX_LEN, b"FH01"),
        invalid!("this is not a .ptd file: it lacks the identifiers FT01 and FH01")
    );
    let truncated = || invalid!("the file is truncated: its data ends past its {len} bytes");
    let field = |offset| u64_at(&head, offset).ok_or_else(truncated);
    let (table_end, segment_base) = (field(16)?.saturating_add(field(24)?), field(32)?);
    let table = file.slice(0, table_end).map_err(|_| truncated())?;
    let table = FlatTensor::decode(&read_flatbuffer(&table)?)?;
    let mut named_data = HashMap::new();
    for entry in table.named_data {
        let key = entry.key.unwrap_or_default();
        let segment = table.segments.get(entry.segment_index as usize);
        let &DataSegment { offset, size } =
            segment.ok_or_else(|| invalid!("named data {key:?} has no segment"))?;
        // Nothing is read from an empty segment, and one may lie past the end.
        let start = if size == 0 { 0 } else { segment_base.saturating_add(offset) };
        named_data.entry(key).or_insert(file.slice(start, size).map_err(|_| truncated())?);
    }
    Ok(named_data)
}
