//! What is known of a method that is declared to be a language model.

use crate::base::size::Size;

/// The method takes tokens `[1, n]` and their consecutive positions, and gives logits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Language {
    /// The most tokens in one call.
    pub chunk: i64,
    pub has_all_logits: bool,
    /// The position of a call's first token, once that input is bound.
    pub start: Option<Size>,
}

impl Default for Language {
    fn default() -> Self {
        Self { chunk: 512, has_all_logits: false, start: None }
    }
}
