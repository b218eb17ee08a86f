//! The types that a field can have.

use std::fmt::{self, Formatter};

use super::operand::{Tid, Vid};
use super::read::{Place, Reader};
use super::write::{Encoded, Writer};
use crate::Result;
use crate::base::error::Within;

/// The size of an offset to a table, vector or string.
pub(super) const OFFSET_SIZE: usize = 4;

pub(super) enum Slot {
    Tensor(Tid),
    Scalar(Vid),
}

pub(super) enum SlotMut<'a> {
    Tensor(&'a mut Tid),
    Scalar(&'a mut Vid),
}

/// A field of a table, or an element of a vector.
pub(super) trait Value {
    /// The bytes that it takes in a table or vector.
    fn inline_size() -> usize
    where
        Self: Sized,
    {
        OFFSET_SIZE
    }

    /// Writes whatever lies out of line, and returns what belongs in the table or vector.
    fn write(&self, writer: &mut Writer) -> Encoded;

    /// Replaces a default value by the one at `place`.
    fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()>;

    fn table_count(&self) -> usize {
        0
    }

    fn visit(&self, _visit: &mut dyn FnMut(Slot)) {}

    fn visit_mut<'a>(&'a mut self, _visit: &mut dyn FnMut(SlotMut<'a>)) {}

    /// Whether it is `None` or has no elements.
    fn is_empty(&self) -> bool {
        false
    }

    /// Its text as the field of a node. Tables are elided.
    fn show(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

macro_rules! scalar_values {
    ($($scalar:ty: $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Value for $scalar {
            fn inline_size() -> usize {
                size_of::<Self>()
            }

            fn write(&self, _: &mut Writer) -> Encoded {
                let to_bits: fn(Self) -> u64 = $to_bits;
                Encoded::Scalar { bits: to_bits(*self), size: size_of::<Self>() as u8 }
            }

            fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
                *self = $from_bits(reader.scalar(place.position)?);
                Ok(())
            }

            fn show(&self, f: &mut Formatter) -> fmt::Result {
                write!(f, "{self:?}")
            }
        }
    )*};
}

scalar_values! {
    bool: u64::from, is_nonzero;
    u8: u64::from, u8::from_le_bytes;
    u32: u64::from, u32::from_le_bytes;
    u64: u64::from, u64::from_le_bytes;
    i8: |value| i64::from(value).cast_unsigned(), i8::from_le_bytes;
    i32: |value| i64::from(value).cast_unsigned(), i32::from_le_bytes;
    i64: i64::cast_unsigned, i64::from_le_bytes;
    f32: |value| value.to_bits().into(), f32::from_le_bytes;
    f64: f64::to_bits, f64::from_le_bytes;
}

fn is_nonzero([byte]: [u8; 1]) -> bool {
    byte != 0
}

/// Implements [`Value`] for a generated enum, which is stored as the integer `$repr`.
macro_rules! enum_value {
    ($enum:ident, $repr:ty, $members:expr) => {
        const _: () = {
            use $crate::wire::read::{Place, Reader};
            use $crate::wire::write::{Encoded, Writer};

            impl $enum {
                fn from_code(code: $repr) -> Option<Self> {
                    $members.into_iter().find(|&member| member as $repr == code)
                }
            }

            impl $crate::wire::value::Value for $enum {
                fn inline_size() -> usize {
                    size_of::<$repr>()
                }

                fn write(&self, writer: &mut Writer) -> Encoded {
                    (*self as $repr).write(writer)
                }

                fn read(&mut self, reader: &mut Reader, place: Place) -> $crate::Result<()> {
                    let code = reader.value(place)?;
                    *self = Self::from_code(code).ok_or_else(|| {
                        $crate::base::error::invalid!("{code} is not a known {}", stringify!($enum))
                    })?;
                    Ok(())
                }

                fn show(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                    write!(f, "{self:?}")
                }
            }
        };
    };
}
pub(super) use enum_value;

impl Value for String {
    fn write(&self, writer: &mut Writer) -> Encoded {
        Encoded::Offset(writer.string(self))
    }

    fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
        reader.string(place.position)?.clone_into(self);
        Ok(())
    }

    fn show(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl<T: Value + Default> Value for Option<T> {
    fn write(&self, writer: &mut Writer) -> Encoded {
        self.as_ref().map_or(Encoded::Absent, |value| value.write(writer))
    }

    fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
        self.insert(T::default()).read(reader, place)
    }

    fn table_count(&self) -> usize {
        self.as_ref().map_or(0, T::table_count)
    }

    fn visit(&self, visit: &mut dyn FnMut(Slot)) {
        if let Some(value) = self {
            value.visit(visit);
        }
    }

    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(SlotMut<'a>)) {
        if let Some(value) = self {
            value.visit_mut(visit);
        }
    }

    fn is_empty(&self) -> bool {
        self.is_none()
    }

    fn show(&self, f: &mut Formatter) -> fmt::Result {
        self.as_ref().map_or(Ok(()), |value| value.show(f))
    }
}

impl<T: Value + Default> Value for Vec<T> {
    fn write(&self, writer: &mut Writer) -> Encoded {
        Encoded::Offset(writer.vector(self.len(), T::inline_size(), &|index| &self[index]))
    }

    fn read(&mut self, reader: &mut Reader, place: Place) -> Result<()> {
        let (start, length) = reader.vector(place.position, T::inline_size(), size_of::<T>())?;
        self.reserve_exact(length);
        for index in 0..length {
            let place = Place::at(start + index * T::inline_size());
            self.push(reader.value(place).within(|| format!("item {index}"))?);
        }
        Ok(())
    }

    fn table_count(&self) -> usize {
        let mut count = 0;
        for item in self {
            count += item.table_count();
        }
        count
    }

    fn visit(&self, visit: &mut dyn FnMut(Slot)) {
        for item in self {
            item.visit(visit);
        }
    }

    fn visit_mut<'a>(&'a mut self, visit: &mut dyn FnMut(SlotMut<'a>)) {
        for item in self {
            item.visit_mut(visit);
        }
    }

    fn is_empty(&self) -> bool {
        Vec::is_empty(self)
    }

    fn show(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("[")?;
        for (index, item) in self.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            item.show(f)?;
        }
        f.write_str("]")
    }
}

/// Gives floats a form that is `Eq` and `Hash`.
pub(super) trait Bits {
    type Bits;
    fn bits(&self) -> Self::Bits;
}

impl Bits for f32 {
    type Bits = u32;
    fn bits(&self) -> u32 {
        self.to_bits()
    }
}

impl Bits for f64 {
    type Bits = u64;
    fn bits(&self) -> u64 {
        self.to_bits()
    }
}

impl<T: Bits> Bits for Option<T> {
    type Bits = Option<T::Bits>;
    fn bits(&self) -> Self::Bits {
        self.as_ref().map(T::bits)
    }
}

impl<T: Bits> Bits for Vec<T> {
    type Bits = Vec<T::Bits>;
    fn bits(&self) -> Self::Bits {
        self.iter().map(T::bits).collect()
    }
}
