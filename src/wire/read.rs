//! Decodes a FlatBuffer that nobody vouches for, verifying each part as it is read.
//!
//! No schema is recursive, which bounds the depth. Offsets can be shared, so a small file can
//! describe a huge tree: a budget in proportion to the file bounds both memory and time.

use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions};
use smallvec::SmallVec;

use super::table::{Field, Presence, Role, Table, Union};
use super::value::{OFFSET_SIZE, Value};
use crate::base::error::{Within, ensure, invalid, over_limit, unsupported};
use crate::{Error, Result};

/// Bytes of memory allowed for each byte of input. A chain of the smallest nodes needs about 7.
const BUDGET_PER_BYTE: usize = 16;
const BASE_BUDGET: usize = 1 << 20;

/// The verifier's own limits are off, since the budget replaces them.
static OPTIONS: VerifierOptions = VerifierOptions {
    max_depth: usize::MAX,
    max_tables: usize::MAX,
    max_apparent_size: usize::MAX,
    ignore_missing_null_terminator: false,
};

pub(super) fn decode<T: Table + Default>(bytes: &[u8], identifier: Option<&str>) -> Result<T> {
    let mut root = T::default();
    let name = root.layout().name;
    if let Some(expected) = identifier {
        let found = bytes.get(OFFSET_SIZE..2 * OFFSET_SIZE).unwrap_or_default();
        ensure!(
            found == expected.as_bytes(),
            invalid!(
                "{name}: the file identifier is \"{}\", not \"{expected}\"",
                found.escape_ascii()
            )
        );
    }
    let budget = bytes.len().saturating_mul(BUDGET_PER_BYTE).saturating_add(BASE_BUDGET);
    let mut reader = Reader { bytes, verifier: Verifier::new(&OPTIONS, bytes), budget };
    reader.table(0, &mut root).within(|| name)?;
    Ok(root)
}

/// Where a field or an element lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub position: usize,
    /// The member, if it is a union.
    tag: u8,
}

impl Place {
    pub fn at(position: usize) -> Self {
        Self { position, tag: 0 }
    }
}

/// Tables, vectors and strings are given by the position of the offset that points to them.
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    verifier: Verifier<'static, 'a>,
    budget: usize,
}

impl<'a> Reader<'a> {
    pub fn value<T: Value + Default>(&mut self, place: Place) -> Result<T> {
        let mut value = T::default();
        value.read(self, place)?;
        Ok(value)
    }

    pub fn scalar<const SIZE: usize>(&self, position: usize) -> Result<[u8; SIZE]> {
        ensure!(
            position.is_multiple_of(SIZE),
            invalid!("the value at byte {position} is misaligned")
        );
        let bytes = self.bytes.get(position..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or_else(|| self.out_of_range(position))
    }

    pub fn table(&mut self, position: usize, table: &mut dyn Table) -> Result<()> {
        self.spend(size_of_val(table).max(OFFSET_SIZE))?;
        let fields = table.layout().fields;
        let start = self.follow(position)?;
        let places =
            self.locate(start, fields).map_err(|error| self.damaged_table(start, &error))?;
        for (index, (field, place)) in fields.iter().zip(places).enumerate() {
            if let (Some(place), Some(value)) = (place, table.value_mut(index)) {
                value.read(self, place).within(|| field.name)?;
            } else if field.presence == Presence::Required {
                return Err(invalid!("the required field `{}` is missing", field.name));
            }
        }
        Ok(())
    }

    /// Looks up the fields in the vtable of the table at `start`.
    fn locate(
        &mut self,
        start: usize,
        fields: &[Field],
    ) -> Result<SmallVec<[Option<Place>; 20]>, InvalidFlatbuffer> {
        // Its running totals are not used, and could overflow.
        self.verifier = Verifier::new(&OPTIONS, self.bytes);
        let mut table = self.verifier.visit_table(start)?;
        let mut places = SmallVec::new();
        for field in fields {
            let mut place = table.deref(field.slot)?.map(Place::at);
            if field.role == Role::Union {
                let tag = match table.deref(field.tag_slot())? {
                    Some(position) => table.verifier().get_u8(position)?,
                    None => 0,
                };
                place = place.filter(|_| tag != 0).map(|place| Place { tag, ..place });
            }
            places.push(place);
        }
        Ok(places)
    }

    pub fn union<U: Union>(&mut self, Place { position, tag }: Place, union: &mut U) -> Result<()> {
        *union = U::from_tag(tag).ok_or_else(|| {
            unsupported!(
                "unknown {} {tag}: the file is damaged, or from a newer ExecuTorch",
                U::NAME
            )
        })?;
        let member = union.member_mut();
        self.table(position, member).within(|| member.layout().name)
    }

    /// The position of the first element, and how many there are. All lie within the buffer.
    pub fn vector(
        &mut self,
        position: usize,
        item_size: usize,
        item_memory: usize,
    ) -> Result<(usize, usize)> {
        let header = self.follow(position)?;
        let length = u32::from_le_bytes(self.scalar(header)?) as usize;
        let start = header + OFFSET_SIZE;
        let end = length.saturating_mul(item_size).saturating_add(start);
        ensure!(end <= self.bytes.len(), self.out_of_range(end));
        self.spend(length.saturating_mul(item_memory))?;
        Ok((start, length))
    }

    pub fn string(&mut self, position: usize) -> Result<&'a str> {
        let (start, length) = self.vector(position, 1, 1)?;
        let Some([text @ .., 0]) = self.bytes.get(start..=start + length) else {
            return Err(invalid!("the string at byte {start} is not terminated"));
        };
        str::from_utf8(text).map_err(|_| invalid!("the string at byte {start} is not UTF-8"))
    }

    fn follow(&self, position: usize) -> Result<usize> {
        let offset = u32::from_le_bytes(self.scalar(position)?) as usize;
        ensure!(offset != 0, invalid!("the offset at byte {position} points to itself"));
        let target = position.saturating_add(offset);
        ensure!(target < self.bytes.len(), self.out_of_range(target));
        Ok(target)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| {
            over_limit!("the FlatBuffer expands to over {BUDGET_PER_BYTE} times its size")
        })?;
        Ok(())
    }

    fn out_of_range(&self, position: usize) -> Error {
        let length = self.bytes.len();
        invalid!(
            "the FlatBuffer is cut short or damaged: it has {length} bytes but refers to byte {position}"
        )
    }

    fn damaged_table(&self, start: usize, error: &InvalidFlatbuffer) -> Error {
        match error {
            InvalidFlatbuffer::RangeOutOfBounds { range, .. } => self.out_of_range(range.end),
            _ => invalid!("the table at byte {start} is damaged"),
        }
    }
}
