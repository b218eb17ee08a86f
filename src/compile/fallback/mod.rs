//! Cuts a program into delegates around its calls of CPU kernels.

mod cut;
mod stages;

pub(super) use self::cut::plan_method;
