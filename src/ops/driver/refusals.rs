//! The list of what a compile refused.

use std::fmt::Write;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::base::error::invalid;
use crate::base::text::counted;
use crate::front::graph::Source;
use crate::{Error, ErrorKind, Reason, Result, UnsupportedNode};

/// A node that could not be lowered.
pub(super) struct Refusal {
    pub op: Arc<str>,
    pub source: Source,
    pub error: Error,
}

impl Refusal {
    fn to_node(&self) -> UnsupportedNode {
        self.source.refused(&self.op, &self.error)
    }

    /// Within a node, `Internal` means that types do not fit together. A damaged graph does that as
    /// well as a slip in a handler, which may be the user's, and nothing here can tell which.
    pub fn into_error(self) -> Error {
        let error = match self.error.kind() {
            ErrorKind::Internal => {
                invalid!("{}; the graph is damaged, or the op's handler is wrong", self.error)
            }
            _ => self.error,
        };
        error.within(format!("{} at {}", self.op, self.source))
    }
}

/// Fails with each op and reason once, with its count and its first place.
pub(super) fn report(refusals: &[Refusal]) -> Result<()> {
    let Some(first) = refusals.first() else { return Ok(()) };
    let mut groups = IndexMap::<_, (usize, &Source)>::new();
    // After a refusal, a mismatch may come from a stand-in and says nothing.
    let genuine = refusals.iter().filter(|refusal| refusal.error.kind() != ErrorKind::Internal);
    for refusal in genuine.clone() {
        let key = (&refusal.op, refusal.error.to_string());
        groups.entry(key).or_insert((0, &refusal.source)).0 += 1;
    }
    let nodes = |count: usize| counted(count, "node");
    let total = groups.values().map(|(count, _)| count).sum();
    let mut message = format!("{} cannot be compiled:", nodes(total));
    for ((op, reason), (count, source)) in groups {
        _ = write!(message, "\n  {op} ({}): {reason}\n    at {source}", nodes(count));
    }
    let nodes = genuine.map(Refusal::to_node).collect();
    Err(Error::new(first.error.kind(), message).with(Reason::UnsupportedOps(nodes)))
}
