//! Text to tokens, and tokens back to text as they come.

use std::mem;
use std::path::Path;

use serde_json::Value as Json;
use tokenizers::normalizers::{Lowercase, Replace, Sequence};
use tokenizers::{
    EncodeInput, Encoding, NormalizerWrapper, PostProcessor, Tokenizer, TruncationParams,
};

use crate::base::error::{ensure, invalid, over_limit};
use crate::front::companions::{self, Companions};
use crate::{Error, Result};

/// Breaks up the spelling of a special token. The tokenizer drops it once it has looked for those.
/// Unicode keeps this code point for such inner use.
const BREAK: char = '\u{FDD0}';

pub(crate) struct Vocabulary(Tokenizer);

fn fault(error: tokenizers::Error) -> Error {
    invalid!("tokenizer.json: {error}")
}

fn json_in<'a>(folder: &Path, files: &'a Companions) -> Result<&'a [u8]> {
    companions::find(files, "tokenizer.json").ok_or_else(|| {
        invalid!("there is no tokenizer.json; transformers' save_pretrained writes one")
            .missing(folder.join("tokenizer.json"))
    })
}

impl Vocabulary {
    pub fn in_folder(folder: &Path, files: &Companions) -> Result<Self> {
        Self::parse(json_in(folder, files)?, false).map_err(fault)
    }

    /// An encoder's tokenizer has two more ways to find a special token, which would get past
    /// [`Self::escape`]: in the normalised text, and among a unigram model's pieces.
    pub fn for_encoder(folder: &Path, files: &Companions, lower_case: bool) -> Result<Self> {
        const NEVER: f64 = -1e6;
        let mut json: Json =
            serde_json::from_slice(json_in(folder, files)?).map_err(|error| fault(error.into()))?;
        let added = json.get_mut("added_tokens").and_then(Json::as_array_mut).into_iter().flatten();
        let mut scores = Vec::new();
        for token in added.filter(|token| token["special"] == true) {
            token["normalized"] = false.into();
            scores.push(format!("/model/vocab/{}/1", token["id"]));
        }
        for place in scores {
            json.pointer_mut(&place).into_iter().for_each(|score| *score = NEVER.into());
        }
        Self::parse(json.to_string().as_bytes(), lower_case).map_err(fault)
    }

    fn parse(json: &[u8], lower_case: bool) -> tokenizers::Result<Self> {
        let mut tokenizer = Tokenizer::from_bytes(json)?;
        // These may be left over from training.
        tokenizer.with_padding(None).with_truncation(None)?;
        let mut steps: Vec<NormalizerWrapper> = vec![Replace::new(BREAK.to_string(), "")?.into()];
        steps.extend(lower_case.then(|| Lowercase.into()));
        steps.extend(tokenizer.get_normalizer().cloned());
        tokenizer.with_normalizer(Some(Sequence::new(steps)))?;
        Ok(Self(tokenizer))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.0.token_to_id(token)
    }

    pub fn is_special(&self, id: u32) -> bool {
        let added = self.0.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&id).is_some_and(|token| token.special)
    }

    /// The text of one token.
    pub fn piece(&self, id: u32) -> Result<String> {
        self.0.decode(&[id], false).map_err(fault)
    }

    /// Makes a message encode as plain text, so that it cannot end its own turn.
    pub fn escape(&self, message: &str) -> String {
        let added = self.0.get_added_vocabulary().get_added_tokens_decoder();
        let spellings: Vec<_> = added.values().filter(|token| token.special).collect();
        let mut escaped = String::new();
        for (at, character) in message.char_indices() {
            escaped.push(character);
            if spellings.iter().any(|token| message[at..].starts_with(&token.content)) {
                escaped.push(BREAK);
            }
        }
        escaped
    }

    /// With `add_special`, the tokenizer adds what it puts around any text, such as a first token.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>> {
        Ok(self.encoding(text, add_special)?.get_ids().to_vec())
    }

    pub fn encoding(&self, text: &str, add_special: bool) -> Result<Encoding> {
        self.0.encode(text, add_special).map_err(fault)
    }

    /// A text or a pair in at most `limit` tokens, with the special ones, and how many it had.
    /// The longer text loses its end first.
    pub fn cut(
        &mut self,
        first: &str,
        second: Option<&str>,
        limit: usize,
    ) -> Result<(Encoding, usize)> {
        let input: EncodeInput = second.map_or(first.into(), |second| (first, second).into());
        let whole = self.0.encode(input.clone(), true).map_err(fault)?;
        let count = whole.len();
        if count <= limit {
            return Ok((whole, count));
        }
        let added = self.0.get_post_processor().map_or(0, |it| it.added_tokens(second.is_some()));
        ensure!(
            limit > added + usize::from(second.is_some()),
            over_limit!("{limit} tokens leave no room for a text")
        );
        let truncation = TruncationParams { max_length: limit, ..TruncationParams::default() };
        let cut = self.0.with_truncation(Some(truncation)).map_err(fault)?.encode(input, true);
        self.0.with_truncation(None).map_err(fault)?;
        Ok((cut.map_err(fault)?, count))
    }

    /// The tokens of a text or a pair, with the special ones and cut to `longest`, and their types.
    pub fn encode_within(
        &mut self,
        first: &str,
        second: Option<&str>,
        longest: usize,
    ) -> Result<[Vec<u32>; 2]> {
        let (cut, _) = self.cut(first, second, longest)?;
        Ok([cut.get_ids().into(), cut.get_type_ids().into()])
    }

    /// Decodes the tokens that will follow `before`.
    pub fn stream(&self, before: &[u32]) -> TextStream<'_> {
        let drops_space = before.is_empty() && self.keeps_added_space().unwrap_or(false);
        TextStream { tokenizer: &self.0, shown: before.to_vec(), held: Vec::new(), drops_space }
    }

    /// SentencePiece puts a space before a text, which an output folder's decoder does not drop.
    fn keeps_added_space(&self) -> tokenizers::Result<bool> {
        let encoded = self.0.encode("a", false)?;
        Ok(encoded.get_tokens().first().is_some_and(|first| first.starts_with('\u{2581}'))
            && self.0.decode(encoded.get_ids(), true)?.starts_with(' '))
    }
}

/// The tokenizer's own stream fails on bytes that are not UTF-8, and cannot be flushed.
pub(crate) struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The last tokens that were shown, since a token's text depends on whether it comes first.
    shown: Vec<u32>,
    held: Vec<u32>,
    /// Whether the first space is yet to be dropped.
    drops_space: bool,
}

impl TextStream<'_> {
    /// The new text, or none while a character is unfinished.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.held.push(token);
        let text = self.held()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        (self.shown, self.drops_space) = (mem::take(&mut self.held), false);
        Ok(text)
    }

    /// The text that has not been shown.
    pub fn held(&self) -> Result<String> {
        let decode = |tokens: &[u32]| self.tokenizer.decode(tokens, true).map_err(fault);
        let whole = decode(&[&self.shown[..], &self.held].concat())?;
        match whole.strip_prefix(&decode(&self.shown)?) {
            Some(new) => {
                Ok(new.strip_prefix(' ').filter(|_| self.drops_space).unwrap_or(new).into())
            }
            // One bad byte spoils a whole run of byte tokens, those already shown too.
            None => decode(&self.held),
        }
    }
}
