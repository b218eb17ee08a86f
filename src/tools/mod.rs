//! What describes, runs and checks programs.

#[cfg(feature = "generate")]
pub(crate) mod generate;
pub(crate) mod inspect;
mod interpreter;
#[cfg(feature = "generate")]
pub(crate) mod trial;
pub(crate) mod verify;
