//! The custom ops that ExecuTorch defines for language models on MLX.

mod cache;
mod delta_rule;
mod experts;
mod rope;
mod sample;
mod turboquant;

use super::Registry;

pub(super) fn register(ops: &mut Registry) {
    cache::register(ops);
    delta_rule::register(ops);
    experts::register(ops);
    rope::register(ops);
    sample::register(ops);
    turboquant::register(ops);
}
