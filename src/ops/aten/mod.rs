//! The handlers of the `aten` namespace, one file per family.

mod checks;
mod creation;
mod distances;
mod histograms;
mod indexing;
pub(super) mod linalg;
mod losses;
mod matmul;
mod matrices;
mod nn;
mod pointwise;
mod properties;
mod random;
mod reduce;
mod sampling;
mod scans;
mod shape;
mod sorting;
mod special;
mod unique;

use super::Registry;

pub(super) fn register(ops: &mut Registry) {
    checks::register(ops);
    creation::register(ops);
    distances::register(ops);
    histograms::register(ops);
    indexing::register(ops);
    linalg::register(ops);
    losses::register(ops);
    matmul::register(ops);
    matrices::register(ops);
    nn::register(ops);
    pointwise::register(ops);
    properties::register(ops);
    random::register(ops);
    reduce::register(ops);
    sampling::register(ops);
    scans::register(ops);
    shape::register(ops);
    sorting::register(ops);
    special::register(ops);
    unique::register(ops);
}
