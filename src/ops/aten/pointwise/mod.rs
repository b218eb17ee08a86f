//! Ops that map each position by itself.

mod activations;
mod arithmetic;
mod bitwise;
mod compare;
mod selection;
mod unary;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    activations::register(ops);
    arithmetic::register(ops);
    bitwise::register(ops);
    compare::register(ops);
    selection::register(ops);
    unary::register(ops);
}
