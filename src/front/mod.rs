//! What comes in, and the graph that it becomes.

pub(crate) mod checkpoint;
pub(crate) mod functionalize;
pub(crate) mod graph;
pub(crate) mod pt2;
