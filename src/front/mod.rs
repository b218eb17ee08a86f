//! What comes in, and the graph that it becomes.

#[cfg(feature = "generate")]
pub(crate) mod audio;
pub(crate) mod checkpoint;
pub(crate) mod companions;
pub(crate) mod functionalize;
pub(crate) mod graph;
pub(crate) mod holding;
#[cfg(feature = "hub")]
pub(crate) mod hub;
#[cfg(feature = "generate")]
pub(crate) mod images;
pub(crate) mod languages;
pub(crate) mod pt2;
pub(crate) mod twins;
#[cfg(feature = "generate")]
pub(crate) mod vocabulary;
