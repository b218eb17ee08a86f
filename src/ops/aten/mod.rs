//! The handlers of the `aten` namespace, one file per family.

mod checks;
mod creation;
mod indexing;
mod matmul;
mod nn;
mod pointwise;
mod reduce;
mod scans;
mod shape;
mod sorting;
mod special;

use super::Registry;

pub(super) fn register(ops: &mut Registry) {
    checks::register(ops);
    creation::register(ops);
    indexing::register(ops);
    matmul::register(ops);
    nn::register(ops);
    pointwise::register(ops);
    reduce::register(ops);
    scans::register(ops);
    shape::register(ops);
    sorting::register(ops);
    special::register(ops);
}
