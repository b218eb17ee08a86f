//! Merges nodes that compute the same thing.

use foldhash::HashMap;

use super::rewrite::Rewriter;
use crate::ir::Tensor;
use crate::wire::OpNode;

/// The nodes so far, with their results blanked.
#[derive(Default)]
pub(super) struct Seen(HashMap<OpNode, Tensor>);

impl Seen {
    /// The result of an equal node that has run on the way here.
    pub fn twin(&mut self, cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Tensor> {
        if !node.is_repeatable() {
            return None;
        }
        let mut key = node.clone();
        key.for_each_output_mut(&mut |out| *out = Tensor::default());
        let first = self.0.entry(key).or_insert(out);
        if !cx.is_visible(*first) {
            *first = out;
        }
        (*first != out).then_some(*first)
    }
}
