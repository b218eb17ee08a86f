//! The operands of nodes: slots, and choices between a literal and a slot.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};

use super::delegate::{FloatOrVidTable, IntOrVidOrTidTable, IntOrVidTable, VidOrTidTable};
use super::read::{Place, Reader};
use super::value::{Slot, SlotMut, Value};
use super::write::{Encoded, Writer};
use crate::Result;
use crate::base::error::invalid;

macro_rules! slot {
    ($(#[$doc:meta])* $visibility:vis $name:ident, $prefix:literal, $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub(crate) u32);

        impl Display for $name {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        // A struct of one `u32` is laid out as that `u32`.
        impl Value for $name {
            fn inline_size() -> usize {
                u32::inline_size()
            }

            fn write(&self, writer: &mut Writer) -> Encoded {
                self.0.write(writer)
            }

            fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
                self.0.read(reader, place)
            }

            fn visit(&self, visit: &mut dyn FnMut(Slot)) {
                visit(Slot::$kind(*self));
            }

            fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(SlotMut<'a>)) {
                visit(SlotMut::$kind(self));
            }

            fn show(&self, f: &mut Formatter) -> fmt::Result {
                self.fmt(f)
            }
        }
    };
}

slot!(
    /// A tensor of a program under construction. It means nothing to any other program.
    pub Tensor, "t", Tensor
);
/// In a serialized graph, the same number is the slot of a tensor.
pub(crate) use Tensor as Tid;
slot!(
    /// The slot of an integer that is computed at run time.
    pub(crate) Vid, "v", Scalar
);

/// An integer that is known now or at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IntOrVid {
    Literal(i64),
    Vid(Vid),
}

/// A float that is known now, or an integer that is known at run time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FloatOrVid {
    Literal(f64),
    Vid(Vid),
}

/// A slot of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum VidOrTid {
    Vid(Vid),
    Tid(Tid),
}

/// An integer or a slot of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IntOrVidOrTid {
    Literal(i64),
    Vid(Vid),
    Tid(Tid),
}

impl PartialEq for FloatOrVid {
    fn eq(&self, other: &Self) -> bool {
        self.to_table() == other.to_table()
    }
}

impl Eq for FloatOrVid {}

impl Hash for FloatOrVid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_table().hash(state);
    }
}

/// Implements the traits of a choice that has `to_table` and `from_table`.
macro_rules! choice {
    ($name:ident, default $default:ident, $($variant:ident($payload:ty)),*) => {
        impl Default for $name {
            fn default() -> Self {
                Self::$default(Default::default())
            }
        }

        $(impl From<$payload> for $name {
            fn from(value: $payload) -> Self {
                Self::$variant(value)
            }
        })*

        impl Display for $name {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                self.show(f)
            }
        }

        impl Value for $name {
            fn write(&self, writer: &mut Writer) -> Encoded {
                self.to_table().write(writer)
            }

            fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
                *self = Self::from_table(reader.value(place)?).ok_or_else(|| {
                    invalid!("the {} lacks the value that it selects", stringify!($name))
                })?;
                Ok(())
            }

            fn table_count(&self) -> usize {
                1
            }

            fn visit(&self, visit: &mut dyn FnMut(Slot)) {
                match self { $(Self::$variant(value) => value.visit(visit),)* }
            }

            fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(SlotMut<'a>)) {
                match self { $(Self::$variant(value) => value.visit_mut(visit),)* }
            }

            fn show(&self, f: &mut Formatter) -> fmt::Result {
                match self { $(Self::$variant(value) => value.show(f),)* }
            }
        }
    };
}

choice!(IntOrVid, default Literal, Literal(i64), Vid(Vid));
choice!(FloatOrVid, default Literal, Literal(f64), Vid(Vid));
choice!(VidOrTid, default Tid, Vid(Vid), Tid(Tid));
choice!(IntOrVidOrTid, default Literal, Literal(i64), Vid(Vid), Tid(Tid));

impl IntOrVid {
    fn to_table(self) -> IntOrVidTable {
        match self {
            Self::Literal(literal) => IntOrVidTable { literal, vid: None, is_vid: false },
            Self::Vid(vid) => IntOrVidTable { literal: 0, vid: Some(vid), is_vid: true },
        }
    }

    fn from_table(table: IntOrVidTable) -> Option<Self> {
        if table.is_vid { table.vid.map(Self::Vid) } else { Some(Self::Literal(table.literal)) }
    }
}

impl FloatOrVid {
    fn to_table(self) -> FloatOrVidTable {
        match self {
            Self::Literal(literal) => FloatOrVidTable { literal, vid: None, is_vid: false },
            Self::Vid(vid) => FloatOrVidTable { literal: 0.0, vid: Some(vid), is_vid: true },
        }
    }

    fn from_table(table: FloatOrVidTable) -> Option<Self> {
        if table.is_vid { table.vid.map(Self::Vid) } else { Some(Self::Literal(table.literal)) }
    }
}

impl VidOrTid {
    fn to_table(self) -> VidOrTidTable {
        match self {
            Self::Vid(vid) => VidOrTidTable { vid: Some(vid), tid: None, is_vid: true },
            Self::Tid(tid) => VidOrTidTable { vid: None, tid: Some(tid), is_vid: false },
        }
    }

    fn from_table(table: VidOrTidTable) -> Option<Self> {
        if table.is_vid { table.vid.map(Self::Vid) } else { table.tid.map(Self::Tid) }
    }
}

impl IntOrVidOrTid {
    const LITERAL: u8 = 0;
    const VID: u8 = 1;
    const TID: u8 = 2;

    fn to_table(self) -> IntOrVidOrTidTable {
        let empty = IntOrVidOrTidTable::default();
        match self {
            Self::Literal(literal) => IntOrVidOrTidTable { kind: Self::LITERAL, literal, ..empty },
            Self::Vid(vid) => IntOrVidOrTidTable { kind: Self::VID, vid: Some(vid), ..empty },
            Self::Tid(tid) => IntOrVidOrTidTable { kind: Self::TID, tid: Some(tid), ..empty },
        }
    }

    fn from_table(table: IntOrVidOrTidTable) -> Option<Self> {
        match table.kind {
            Self::LITERAL => Some(Self::Literal(table.literal)),
            Self::VID => table.vid.map(Self::Vid),
            Self::TID => table.tid.map(Self::Tid),
            _ => None,
        }
    }
}
