//! Turns a conversation into what a model reads: tokens, and images among them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use image::RgbImage;

use super::model::{Model, Sight};
use crate::base::error::{ensure, invalid, over_limit};
use crate::base::sampling::Sampling;
use crate::front::companions::{self, ChatTemplate, Companions};
use crate::front::images;
use crate::front::vocabulary::Vocabulary;
use crate::{Array, Result};

pub(in crate::tools) struct Prompter {
    pub vocabulary: Vocabulary,
    template: Option<ChatTemplate>,
    /// The text of `bos_token` and the like.
    special: BTreeMap<String, String>,
    files: Companions,
    sight: Option<Sight>,
    context: usize,
}

#[derive(Clone)]
pub(in crate::tools) struct Message {
    pub role: &'static str,
    pub images: Vec<Array>,
    pub text: String,
}

#[derive(Clone, Default)]
pub(in crate::tools) struct Prompt {
    pub tokens: Vec<u32>,
    /// Each one's place among the tokens, and its pixels.
    pub images: Vec<(Range<usize>, Array)>,
}

impl Message {
    pub fn new(role: &'static str, text: &str) -> Self {
        Self { role, images: Vec::new(), text: text.into() }
    }
}

impl Prompt {
    /// How many of its first tokens `held` has too. That leaves at least one, and cuts no image.
    pub fn shared_with(&self, held: &Self) -> usize {
        let same = self.tokens.iter().zip(&held.tokens).take_while(|(a, b)| a == b).count();
        let same = same.min(self.tokens.len() - 1);
        let is_shared = |image: &&(Range<usize>, Array)| {
            image.0.end <= same && self.images.contains(image) && held.images.contains(image)
        };
        let others = self.images.iter().chain(&held.images).filter(|it| !is_shared(it));
        others.map(|(span, _)| span.start).fold(same, usize::min)
    }
}

impl Prompter {
    pub fn new(folder: &Path, files: Companions, model: &Model) -> Result<Self> {
        let find =
            if model.sight.is_some() { ChatTemplate::for_images } else { ChatTemplate::find };
        Ok(Self {
            vocabulary: Vocabulary::in_folder(folder, &files)?,
            template: find(&files)?,
            special: companions::special_tokens(&files)?,
            files,
            sight: model.sight.clone(),
            context: model.context,
        })
    }

    /// Whether the model goes on from a text, for want of a chat template.
    pub fn completes(&self) -> bool {
        self.template.is_none()
    }

    /// The settings of `generation_config.json`.
    pub fn sampling(&self) -> Result<Sampling> {
        companions::parsed(&self.files, "generation_config.json")
    }

    pub fn end_token(&self) -> Option<u32> {
        self.vocabulary.id(self.special.get("eos_token")?)
    }

    /// Those of the image that `read` gives, which is told the model's height and width.
    pub fn pixels(&self, read: impl FnOnce([u32; 2]) -> Result<RgbImage>) -> Result<Array> {
        let sight = self.sight.as_ref().ok_or_else(|| {
            invalid!(
                "the model takes no images; compile one that has a tower, with Compiler::vision"
            )
        })?;
        images::fitted(read(sight.size)?, sight.size, &self.files)
    }

    /// Up to where the next answer begins.
    pub fn prompt(&self, messages: &[Message]) -> Result<Prompt> {
        let text = self.text(messages)?;
        let prompt = match &self.sight {
            Some(sight) => self.with_images(sight, &text, messages)?,
            None => {
                Prompt { tokens: self.vocabulary.encode(&text, self.completes())?, images: vec![] }
            }
        };
        ensure!(!prompt.tokens.is_empty(), invalid!("the prompt is empty"));
        ensure!(
            prompt.tokens.len() <= self.context,
            over_limit!(
                "the prompt has {} tokens, and the model's context holds {}; shorten it, or \
                 compile with a longer context",
                prompt.tokens.len(),
                self.context
            )
        );
        Ok(prompt)
    }

    fn text(&self, messages: &[Message]) -> Result<String> {
        let escaped = |message: &Message| self.vocabulary.escape(&message.text);
        let content = |message: &Message| match self.sight {
            Some(_) => ChatTemplate::parts(message.images.len(), escaped(message)),
            None => escaped(message).into(),
        };
        match (&self.template, messages, &self.sight) {
            (Some(template), ..) => {
                template.render(messages.iter().map(|it| (it.role, content(it))), true)
            }
            (None, [only], None) => Ok(only.text.clone()),
            (None, [only], Some(it)) => {
                Ok(it.placeholder.repeat(only.images.len()) + &escaped(only))
            }
            _ => Err(invalid!("the model has no chat template, so it takes no system message")),
        }
    }

    /// The text is encoded whole, as a piece of it might be otherwise.
    fn with_images(&self, sight: &Sight, text: &str, messages: &[Message]) -> Result<Prompt> {
        let Sight { placeholder, separator, .. } = sight;
        let text = text.replace(placeholder, &format!("{separator}{placeholder}{separator}"));
        // Processors add what the tokenizer puts first, unless the template has.
        let has_start = self.special.get("bos_token").is_some_and(|start| text.starts_with(start));
        let tokens = self.vocabulary.encode(&text, !has_start)?;
        let mark = self.vocabulary.encode(placeholder, false)?;
        let (mut rest, mut prompt) = (&tokens[..], Prompt::default());
        for pixels in messages.iter().flat_map(|message| &message.images) {
            let at = rest.windows(mark.len().max(1)).position(|tokens| tokens == mark);
            let at = at.ok_or_else(|| invalid!("the chat template writes no {placeholder}"))?;
            prompt.tokens.extend(&rest[..at]);
            let span = prompt.tokens.len()..prompt.tokens.len() + sight.tokens;
            prompt.tokens.resize(span.end, mark[0]);
            prompt.images.push((span, pixels.clone()));
            rest = &rest[at + mark.len()..];
        }
        prompt.tokens.extend(rest);
        Ok(prompt)
    }
}
