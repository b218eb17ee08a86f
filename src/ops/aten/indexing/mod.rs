//! Ops that read or write at computed positions.

mod advanced;
mod gather;
mod masks;
mod put;
mod repeats;
mod scatter;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    advanced::register(ops);
    gather::register(ops);
    masks::register(ops);
    put::register(ops);
    repeats::register(ops);
    scatter::register(ops);
}
