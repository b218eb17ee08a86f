//! What one call of a delegate asks of MLX.

use serde::Serialize;

use super::memory::peak_bytes;
use crate::ir::kinds::is_view;
use crate::serialize::{check_message, failure_message};
use crate::wire::MLXGraph;
use crate::wire::OpNode::{self, *};

/// Each instruction outside the init chain counts once, also in a branch or a loop. Checks
/// cost a good call nothing.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Cost {
    pub kernels: usize,
    pub host_waits: usize,
    /// An estimate, at the inputs' upper bounds.
    pub peak_activation_bytes: Option<u64>,
}

impl Cost {
    pub fn of(graph: &MLXGraph) -> Self {
        let chains = (0..).zip(&graph.instruction_chains);
        let called = chains.filter(|&(index, _)| {
            index != graph.init_chain_idx && failure_message(graph, index as usize).is_none()
        });
        let nodes = called.flat_map(|(_, chain)| &chain.instructions).map(|each| &each.op);
        let nodes =
            nodes.filter(|node| !matches!(node, If(n) if check_message(graph, n).is_some()));
        Self {
            kernels: nodes.clone().filter(|node| is_kernel(node)).count(),
            host_waits: nodes.filter(|node| waits(node)).count(),
            peak_activation_bytes: peak_bytes(graph),
        }
    }
}

/// All but views and arithmetic on sizes.
fn is_kernel(node: &OpNode) -> bool {
    waits(node) || !(is_view(node) || matches!(node, Noop(_)) || node.vid_output().is_some())
}

/// Whether the host reads a tensor, and so waits for the GPU.
fn waits(node: &OpNode) -> bool {
    matches!(node, ItemInt(_) | IndexCopy(_) | UpdateAndAttend(_))
}
