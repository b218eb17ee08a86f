//! The options, the one pipeline, and the builder.

mod adapting;
pub(crate) mod builder;
pub(crate) mod compiled;
pub(crate) mod compiler;
mod fallback;
pub(crate) mod folder;
pub(crate) mod handler;
mod holders;
mod idle;
mod language;
pub(crate) mod listening;
pub(crate) mod measuring;
pub(crate) mod methods;
pub(crate) mod pipeline;
pub(crate) mod report;
mod sharing;
pub(crate) mod sources;
mod write_back;
