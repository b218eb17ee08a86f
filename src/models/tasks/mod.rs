//! What hosts call: a task gives any family that fits it the methods and constants that they want.

mod chat;
mod encode;
mod modules;
pub(super) mod see;
mod transcribe;

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

pub(super) use self::chat::Chat;
pub(super) use self::encode::Encode;
pub(super) use self::see::See;
pub(super) use self::transcribe::{Listener, Rules, Transcribe};
use crate::base::error::{invalid, unsupported};
use crate::front::checkpoint::Checkpoint;
use crate::{Error, Result};

/// What a checkpoint is compiled for. It parses from its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// The logits of the next token, with a cache.
    Chat,
    /// A vector for each text or image.
    Embed,
    /// Logits for each text, pair of texts or image. A reranker does this.
    Classify,
    /// Logits for each token.
    Tag,
}

const NAMES: [(&str, Task); 4] = [
    ("chat", Task::Chat),
    ("embed", Task::Embed),
    ("classify", Task::Classify),
    ("tag", Task::Tag),
];

/// Whether the name of the checkpoint's class in transformers ends in this way.
fn has_head(checkpoint: &Checkpoint, ending: &str) -> bool {
    let class = checkpoint.config.get("architectures").and_then(|all| all.get(0)?.as_str());
    class.is_some_and(|class| class.ends_with(ending))
}

impl Task {
    /// The one that a checkpoint was saved for.
    pub(super) fn of(checkpoint: &Checkpoint, is_decoder: bool) -> Result<Self> {
        let has = |endings: &[&str]| endings.iter().any(|ending| has_head(checkpoint, ending));
        Ok(match checkpoint.modules.first() {
            Some(module) if module.kind == "LogitScore" => Self::Classify,
            Some(_) => Self::Embed,
            None if has(&["ForSequenceClassification", "ForImageClassification"]) => Self::Classify,
            None if has(&["ForTokenClassification"]) => Self::Tag,
            None if has(&["ForQuestionAnswering", "ForMultipleChoice"]) => {
                return Err(unsupported!(
                    "its head is for a task that is not built; {}",
                    super::BY_EXPORT
                ));
            }
            None if is_decoder => Self::Chat,
            None => Self::Embed,
        })
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(own, _)| *own == name).map(|&(_, task)| task);
        found.ok_or_else(|| invalid!("the task {name:?} is none of chat, embed, classify and tag"))
    }
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        NAMES.iter().filter(|(_, task)| task == self).try_for_each(|(name, _)| f.write_str(name))
    }
}
