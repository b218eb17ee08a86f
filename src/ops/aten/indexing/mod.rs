//! Ops that read or write at computed positions.

mod advanced;
mod gather;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    advanced::register(ops);
    gather::register(ops);
}
