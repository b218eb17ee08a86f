//! Ops that order values, search among them or count them.

mod counts;
mod ranks;
mod search;
mod sort;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    counts::register(ops);
    ranks::register(ops);
    search::register(ops);
    sort::register(ops);
}
