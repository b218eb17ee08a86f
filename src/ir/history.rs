//! What a program remembers of its changes, so that a walk which would find nothing is left out.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use foldhash::HashMap;

use super::{Program, Tensor};
use crate::wire::OpNode;

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// The first node of each kind.
    samples: HashMap<Discriminant<OpNode>, Arc<OpNode>>,
    /// Each value that a rewrite replaced, and what took its place.
    pub replacements: Vec<(Tensor, Tensor)>,
    /// When the dead code was last removed, and the uses of each value then.
    pub(super) swept: Option<Revision>,
    pub(super) uses: Vec<u32>,
    /// When the last walk that simplifies and merges nodes ended.
    pub cleaned: Option<Revision>,
}

/// Differs after any pass that built or replaced a value, or dropped a state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Revision {
    values: usize,
    replacements: usize,
    states: usize,
}

impl History {
    pub(super) fn note(&mut self, node: &Arc<OpNode>) {
        self.samples.entry(discriminant(&**node)).or_insert_with(|| node.clone());
    }
}

impl Program {
    pub fn revision(&self) -> Revision {
        Revision {
            values: self.value_count(),
            replacements: self.history.replacements.len(),
            states: self.states.len(),
        }
    }

    /// Whether a node of such a kind was ever made. The test must not look at the node's fields.
    pub fn may_have(&self, is_kind: impl Fn(&OpNode) -> bool) -> bool {
        self.history.samples.values().any(|node| is_kind(node))
    }
}
