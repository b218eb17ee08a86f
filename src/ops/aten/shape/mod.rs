//! Ops that move or convert elements without computing on them.

mod copies;
mod joins;
mod slices;
mod views;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    copies::register(ops);
    joins::register(ops);
    slices::register(ops);
    views::register(ops);
}
