//! Encodes tables as a FlatBuffer.

use flatbuffers::{FlatBufferBuilder, Push, PushAlignment, UnionWIPOffset, WIPOffset};

use super::table::{Field, Presence, Role, Table};
use super::value::Value;

/// Enough for a delegate of a few nodes, of which a program can have thousands.
const FIRST_CAPACITY: usize = 1024;

/// Where something was written.
pub(super) type Offset = WIPOffset<UnionWIPOffset>;

/// The part of a value that lies in its table or vector.
#[derive(Clone, Copy)]
pub(super) enum Encoded {
    Absent,
    /// The low `size` bytes of `bits`.
    Scalar {
        bits: u64,
        size: u8,
    },
    Offset(Offset),
    Union(u8, Offset),
}

pub(super) fn encode(root: &dyn Table, identifier: Option<&str>) -> Vec<u8> {
    let builder = FlatBufferBuilder::with_capacity(FIRST_CAPACITY);
    let mut writer = Writer { builder, ..Writer::default() };
    let root = writer.table(root);
    writer.builder.finish(root, identifier);
    let (mut bytes, start) = writer.builder.collapse();
    bytes.drain(..start);
    bytes
}

#[derive(Default)]
pub(super) struct Writer {
    builder: FlatBufferBuilder<'static>,
    /// The fields and elements of every unfinished table and vector: children are written first.
    pending: Vec<Encoded>,
    /// Whether the field being written is a [`Role::AlignedBytes`].
    aligns_bytes: bool,
}

impl Writer {
    pub fn table(&mut self, table: &dyn Table) -> Offset {
        for (field, value) in table.fields() {
            self.aligns_bytes = field.role == Role::AlignedBytes;
            let encoded = value.write(self);
            self.pending.push(encoded);
        }
        let start = self.builder.start_table();
        for field in table.layout().fields.iter().rev() {
            self.push_field(field);
        }
        self.builder.end_table(start).as_union_value()
    }

    fn push_field(&mut self, field: &Field) {
        let builder = &mut self.builder;
        match self.pending.pop() {
            None | Some(Encoded::Absent) => {}
            Some(Encoded::Scalar { bits, .. }) if field.presence == Presence::Default(bits) => {}
            Some(Encoded::Scalar { bits, size: 1 }) => {
                builder.push_slot_always(field.slot, bits as u8)
            }
            Some(Encoded::Scalar { bits, size: 4 }) => {
                builder.push_slot_always(field.slot, bits as u32)
            }
            Some(Encoded::Scalar { bits, .. }) => builder.push_slot_always(field.slot, bits),
            Some(Encoded::Offset(offset)) => builder.push_slot_always(field.slot, offset),
            Some(Encoded::Union(tag, offset)) => {
                builder.push_slot_always(field.slot, offset);
                builder.push_slot_always(field.tag_slot(), tag);
            }
        }
    }

    pub fn vector<'a>(
        &mut self,
        length: usize,
        item_size: usize,
        item: &dyn Fn(usize) -> &'a dyn Value,
    ) -> Offset {
        let first = self.pending.len();
        for index in 0..length {
            let encoded = item(index).write(self);
            self.pending.push(encoded);
        }
        let builder = &mut self.builder;
        match item_size {
            1 if self.aligns_bytes => builder.start_vector::<AlignedByte>(length),
            1 => builder.start_vector::<u8>(length),
            4 => builder.start_vector::<u32>(length),
            _ => builder.start_vector::<u64>(length),
        }
        for encoded in self.pending.drain(first..).rev() {
            match encoded {
                Encoded::Scalar { bits, size: 1 } => _ = builder.push(bits as u8),
                Encoded::Scalar { bits, size: 4 } => _ = builder.push(bits as u32),
                Encoded::Scalar { bits, .. } => _ = builder.push(bits),
                Encoded::Offset(offset) => _ = builder.push(offset),
                Encoded::Absent | Encoded::Union(..) => {
                    unreachable!("no generated vector holds options or unions")
                }
            }
        }
        builder.end_vector::<u8>(length).as_union_value()
    }

    pub fn string(&mut self, text: &str) -> Offset {
        self.builder.create_string(text).as_union_value()
    }
}

/// Tells the builder how to align a vector of bytes, which it takes only from a type.
enum AlignedByte {}

impl Push for AlignedByte {
    type Output = u8;

    #[expect(unsafe_code, reason = "the trait demands it; the type has no value to call it on")]
    unsafe fn push(&self, _: &mut [u8], _: usize) {}

    fn alignment() -> PushAlignment {
        PushAlignment::new(16)
    }
}
