//! The options, the one pipeline, and the builder.

pub(crate) mod builder;
pub(crate) mod compiled;
pub(crate) mod compiler;
pub(crate) mod constant;
mod fallback;
pub(crate) mod folder;
mod holders;
mod idle;
mod joins;
mod language;
pub(crate) mod measuring;
pub(crate) mod methods;
pub(crate) mod pipeline;
pub(crate) mod report;
mod sharing;
mod write_back;
