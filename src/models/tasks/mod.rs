//! What hosts call: a task gives any family that fits it the methods and constants that they want.

mod chat;
mod transcribe;

pub(super) use self::chat::Chat;
pub(super) use self::transcribe::{Listener, Transcribe};
