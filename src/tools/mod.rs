//! What describes, runs and checks programs.

pub(crate) mod inspect;
mod interpreter;
pub(crate) mod verify;
