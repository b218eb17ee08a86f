//! Ops that map each position by itself.

mod activations;
mod arithmetic;
mod binary;
mod bitwise;
mod compare;
mod gaussian;
mod integers;
mod selection;
mod unary;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    activations::register(ops);
    arithmetic::register(ops);
    binary::register(ops);
    bitwise::register(ops);
    compare::register(ops);
    gaussian::register(ops);
    integers::register(ops);
    selection::register(ops);
    unary::register(ops);
}
