//! What one call of a delegate asks of MLX.

use serde::Serialize;

use super::memory::peak_bytes;
use super::visits::Visits;
use crate::ir::kinds::{self, waits};
use crate::serialize::{check_message, failure_message};
use crate::wire::MLXGraph;
use crate::wire::OpNode::{If, Scan};

/// Checks cost a good call nothing.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Cost {
    /// The MLX ops of one call, through the dearer branch of each If and one step of each Scan.
    pub launches: usize,
    /// Here and in the waits, each instruction outside the init chain counts once.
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
            launches: launches(graph, &mut Visits::new(graph), graph.main_chain_idx.into(), 0),
            kernels: nodes.clone().filter(|node| kinds::launches(node) > 0).count(),
            host_waits: nodes.filter(|node| waits(node)).count(),
            peak_activation_bytes: peak_bytes(graph),
        }
    }
}

fn launches(graph: &MLXGraph, visits: &mut Visits, chain: i64, depth: usize) -> usize {
    if usize::try_from(chain).is_ok_and(|chain| failure_message(graph, chain).is_some()) {
        return 0;
    }
    let instructions = visits.enter(chain, depth).unwrap_or_default();
    let mut inner = |chain: i64| launches(graph, visits, chain, depth + 1);
    let each = instructions.iter().map(|instruction| match &instruction.op {
        If(n) => inner(n.then_chain_idx.into()).max(inner(n.else_chain_idx.into())),
        Scan(n) => inner(n.body_chain_idx.into()),
        node => kinds::launches(node),
    });
    each.sum()
}
