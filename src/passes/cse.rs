//! Merges nodes that compute the same thing.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashMapExt};

use super::rewrite::Rewriter;
use crate::ir::Tensor;
use crate::wire::OpNode;

/// The results so far, by the hash of their nodes. Whole nodes as keys would outgrow the caches.
pub(super) struct Seen(HashMap<u64, Tensor>);

impl Seen {
    pub fn with_capacity(nodes: usize) -> Self {
        Self(HashMap::with_capacity(nodes))
    }

    /// The result of an equal node that has run on the way here.
    pub fn twin(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        if !node.is_repeatable() {
            return None;
        }
        let key = without_results(node);
        let mut hash = self.0.hasher().hash_one(&key);
        loop {
            let first = self.0.entry(hash).or_insert(out);
            if *first == out {
                return None;
            }
            if cx.node(*first).is_some_and(|node| without_results(&node) == key) {
                if !cx.is_visible(*first) {
                    *first = out;
                }
                return (*first != out).then_some(*first);
            }
            hash = hash.wrapping_add(1);
        }
    }
}

fn without_results(node: &OpNode) -> OpNode {
    let mut node = node.clone();
    node.for_each_output_mut(&mut |out| *out = Tensor::default());
    node
}
