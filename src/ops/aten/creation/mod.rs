//! Ops that make a tensor from numbers.

mod filled;
mod ranges;
mod windows;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    filled::register(ops);
    ranges::register(ops);
    windows::register(ops);
}
