//! Special functions, from their series, expansions and recurrences in float32.

mod bessel;
mod formula;
mod gamma;
mod incomplete_gamma;
mod normal;
mod polynomials;
mod spacing;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    bessel::register(ops);
    gamma::register(ops);
    incomplete_gamma::register(ops);
    normal::register(ops);
    polynomials::register(ops);
    spacing::register(ops);
}
