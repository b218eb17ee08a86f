//! Merges nodes that compute the same thing.

use foldhash::HashMap;

use super::rewrite::Rewriter;
use crate::ir::Tensor;
use crate::wire::OpNode;

/// The result of each node so far, by the node without its result.
#[derive(Default)]
pub(super) struct Computed(HashMap<OpNode, Tensor>);

impl Computed {
    /// The result of an equal node that has run on the way here.
    pub fn earlier(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        let mut key = node.is_repeatable().then(|| node.clone())?;
        key.for_each_output_mut(&mut |out| *out = Tensor::default());
        let first = self.0.entry(key).or_insert(out);
        if !cx.is_visible(*first) {
            *first = out;
        }
        (*first != out).then_some(*first)
    }
}
