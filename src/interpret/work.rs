//! Counts what a call asks of MLX.

use crate::ir::kinds::{launches, waits};
use crate::wire::OpNode;

/// What a call asked of MLX, through the branches that it took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// GPU kernels, and reads by the host.
    pub launches: usize,
    /// How often the host read a tensor, and so waited for the GPU.
    pub host_waits: usize,
    /// Matrix products, which are what reads a model's weights.
    pub products: usize,
    /// What the delegates hold afterwards, beside their constants.
    pub state_bytes: u64,
}

impl Work {
    pub(super) fn note(&mut self, node: &OpNode) {
        use OpNode::{Addmm, GatherMm, GatherQmm, QuantizedMatmul};
        self.launches += launches(node);
        self.host_waits += usize::from(waits(node));
        self.products +=
            usize::from(matches!(node, Addmm(_) | QuantizedMatmul(_) | GatherMm(_) | GatherQmm(_)));
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            launches: self.launches + other.launches,
            host_waits: self.host_waits + other.host_waits,
            products: self.products + other.products,
            state_bytes: self.state_bytes + other.state_bytes,
        }
    }
}
