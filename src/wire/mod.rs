//! The wire formats as owned Rust values, generated from `schema/`. See `docs/reference/architecture.md`.
//!
//! Structs and fields have the schema's names. A required field is plain, an optional one is an
//! `Option`, and a vector is a `Vec` that is empty when absent. Vectors are always written, since
//! the runtime refuses some absent ones and no empty one. Floats compare and hash by their bits.

mod node;
mod operand;
mod read;
mod releases;
mod table;
#[cfg(test)]
mod tests;
mod value;
mod write;

/// What the generated code calls.
mod rt {
    pub(super) use super::read::decode;
    pub(super) use super::table::{Field, Layout, Presence, Role, Table, Union, union_value};
    pub(super) use super::value::{Bits, Slot, SlotMut, Value, enum_value};
    pub(super) use super::write::encode;
}

macro_rules! generated {
    ($(#[$doc:meta])* $name:ident $(, $import:item)?) => {
        $(#[$doc])*
        // A schema is generated whole, with its own names, and in one shape for every table.
        #[allow(
            dead_code,
            clippy::derivable_impls,
            clippy::enum_variant_names,
            clippy::match_single_binding,
            clippy::single_match,
        )]
        pub(crate) mod $name {
            use super::rt;
            $($import)?
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    };
}

generated!(
    /// The program inside a delegate blob.
    delegate,
    pub(crate) use super::operand::{FloatOrVid, IntOrVid, IntOrVidOrTid, Tid, Vid, VidOrTid};
);
generated!(
    /// The `.pte` container.
    program
);
generated!(
    /// The `.ptd` file of external weights.
    flat_tensor
);

pub(crate) use delegate::*;
pub(crate) use operand::Tensor;

impl MLXGraph {
    /// How many tables the encoded graph has. The runtime's verifier accepts a million.
    pub(crate) fn table_count(&self) -> usize {
        value::Value::table_count(self)
    }
}

impl program::Program {
    /// Likewise, for the container.
    pub(crate) fn table_count(&self) -> usize {
        value::Value::table_count(self)
    }
}
