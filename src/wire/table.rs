//! How generated types describe themselves, so that one copy of each algorithm serves them all.

use super::read::{Place, Reader};
use super::value::{Slot, SlotMut, Value};
use super::write::{Encoded, Writer};
use crate::Result;

pub(super) struct Layout {
    pub name: &'static str,
    pub fields: &'static [Field],
}

pub(super) struct Field {
    pub name: &'static str,
    /// Where the vtable holds this field's position.
    pub slot: u16,
    pub presence: Presence,
    pub role: Role,
}

/// The size of a vtable's entries, the first two of which are sizes.
const SLOT_SIZE: u16 = 2;

impl Field {
    pub const fn new(name: &'static str, id: u16, presence: Presence, role: Role) -> Self {
        Self { name, slot: (id + 2) * SLOT_SIZE, presence, role }
    }

    /// A union's tag is a hidden field just before it.
    pub fn tag_slot(&self) -> u16 {
        self.slot - SLOT_SIZE
    }
}

/// What it means when a field is left out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Required,
    Optional,
    /// The bits of a float, or an integer widened to 64 bits.
    Default(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    /// The slots that a node writes.
    Result,
    Union,
    /// Bytes that start on a 16-byte boundary.
    AlignedBytes,
}

/// A generated struct. Indices are positions in [`Layout::fields`].
pub(super) trait Table {
    fn layout(&self) -> &'static Layout;
    fn value(&self, index: usize) -> Option<&dyn Value>;
    fn value_mut(&mut self, index: usize) -> Option<&mut dyn Value>;
    /// Visits the slots that a node writes, or else those that it reads. Other tables have none.
    fn slots(&self, _role: Role, _visit: &mut dyn FnMut(Slot)) {}
    fn slots_mut<'a>(&'a mut self, _role: Role, _visit: &mut dyn FnMut(SlotMut<'a>)) {}
}

impl dyn Table + '_ {
    pub fn fields(&self) -> impl Iterator<Item = (&'static Field, &dyn Value)> {
        let fields = self.layout().fields.iter().enumerate();
        fields.filter_map(|(index, field)| Some((field, self.value(index)?)))
    }

    /// This table and all those below it.
    pub fn count_tables(&self) -> usize {
        1 + self.fields().map(|(_, value)| value.table_count()).sum::<usize>()
    }
}

impl<T: Table> Value for T {
    fn write(&self, writer: &mut Writer) -> Encoded {
        Encoded::Offset(writer.table(self))
    }

    fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
        reader.table(place.position, self)
    }

    fn table_count(&self) -> usize {
        <dyn Table>::count_tables(self)
    }
}

/// A generated enum of tables.
pub(super) trait Union: Sized {
    const NAME: &str;
    /// The tag, and the table.
    fn member(&self) -> (u8, &dyn Table);
    fn member_mut(&mut self) -> &mut dyn Table;
    /// The member with this tag, holding its defaults.
    fn from_tag(tag: u8) -> Option<Self>;
}

/// Implements [`Value`] for a [`Union`]; a blanket impl would overlap the one for tables.
macro_rules! union_value {
    ($union:ty) => {
        const _: () = {
            use $crate::wire::read::{Place, Reader};
            use $crate::wire::table::Union;
            use $crate::wire::write::{Encoded, Writer};

            impl $crate::wire::value::Value for $union {
                fn write(&self, writer: &mut Writer) -> Encoded {
                    let (tag, table) = self.member();
                    Encoded::Union(tag, writer.table(table))
                }

                fn read(&mut self, reader: &mut Reader, place: Place) -> $crate::Result<()> {
                    reader.union(place, self)
                }

                fn table_count(&self) -> usize {
                    self.member().1.count_tables()
                }
            }
        };
    };
}
pub(super) use union_value;
