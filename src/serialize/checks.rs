//! How a blob holds a check that says what failed.
//!
//! The runtime has no node for assertions, but its error quotes the `mode` of a Dequantize that it
//! does not know. A check is an If whose second branch ends in one, so a good call pays nothing.

use crate::wire::{DequantizeNode, IfNode, MLXGraph, OpNode, Tid};

/// Also keeps a message from being a mode that exists.
const PREFIX: &str = "check failed: ";

/// A node that fails with the message. The operand is any slot that is set.
pub(super) fn failure(message: &str, operand: Tid, out: Tid) -> OpNode {
    let mode = format!("{PREFIX}{message}");
    DequantizeNode { w: operand, scales: operand, out, mode, ..Default::default() }.into()
}

/// What a chain that only fails says.
pub(crate) fn failure_message(graph: &MLXGraph, chain: usize) -> Option<&str> {
    match &graph.instruction_chains.get(chain)?.instructions.last()?.op {
        OpNode::Dequantize(node) => node.mode.strip_prefix(PREFIX),
        _ => None,
    }
}

/// What an If says when its condition is zero, if it is a check.
pub(crate) fn check_message<'g>(graph: &'g MLXGraph, node: &IfNode) -> Option<&'g str> {
    failure_message(graph, node.else_chain_idx as usize)
}
