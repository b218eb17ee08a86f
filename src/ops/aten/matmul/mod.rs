//! Matrix products and other contractions.

mod einsum;
mod grouped;
mod labelled;
mod products;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    einsum::register(ops);
    grouped::register(ops);
    products::register(ops);
}
