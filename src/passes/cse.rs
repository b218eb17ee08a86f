//! Merges nodes that compute the same thing.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::rewrite::Rewriter;
use crate::ir::Tensor;
use crate::wire::OpNode;

/// The results so far. Whole nodes as keys would outgrow the caches.
#[derive(Default)]
pub(super) struct Seen {
    /// For each value, the first node whose newest operand it is. Most nodes are found here, close
    /// to the ones before them, and are never hashed.
    by_operand: Vec<Option<Tensor>>,
    by_hash: HashMap<u32, Tensor>,
}

impl Seen {
    /// The result of an equal node that has run on the way here.
    pub fn twin(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        if !node.is_repeatable() {
            return None;
        }
        let newest = node.inputs().into_iter().max().map_or(0, |x| x.0 as usize);
        if newest >= self.by_operand.len() {
            self.by_operand.resize(cx.program().value_count(), None);
        }
        let mut first = self.by_operand[newest].get_or_insert(out);
        if *first == out {
            return None;
        }
        // A node's hash leaves its results out, and spares nearly every copy.
        let hasher = self.by_hash.hasher().clone();
        let own = hasher.hash_one(node);
        let is_twin = |other: &OpNode| {
            hasher.hash_one(other) == own && without_results(other) == without_results(node)
        };
        let mut hash = own as u32;
        while *first != out {
            if cx.node(*first).is_some_and(|other| is_twin(&other)) {
                if cx.is_visible(*first) {
                    return Some(*first);
                }
                *first = out;
            } else {
                hash = hash.wrapping_add(1);
                first = self.by_hash.entry(hash).or_insert(out);
            }
        }
        None
    }
}

fn without_results(node: &OpNode) -> OpNode {
    let mut node = node.clone();
    node.for_each_output_mut(&mut |out| *out = Tensor::default());
    node
}
