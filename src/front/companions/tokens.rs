//! What a program needs to know of its tokenizer.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::settings::{chat_template, parsed, special_tokens};
use super::{Companions, TOKENIZER, find};
use crate::Result;
use crate::base::error::{ensure, invalid};

/// The spellings that end a turn in the published families.
const ENDS: [&str; 9] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Tokens {
    /// How many the tokenizer has, or 0 without one.
    pub count: usize,
    /// Those that end a turn, which the model's settings may leave out.
    pub ends: Vec<i64>,
    pub padding: Option<i64>,
    /// Those that are matched whole, by their text.
    pub added: HashMap<String, i64>,
}

/// A token that is matched whole, before the text is cut.
#[derive(Deserialize)]
pub(crate) struct Added {
    pub id: i64,
    pub content: String,
    #[serde(default)]
    pub special: bool,
}

#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: &'a RawValue,
}

impl Tokens {
    pub fn of(files: &Companions) -> Result<Self> {
        let Some(json) = find(files, TOKENIZER) else {
            return Ok(Self { count: other_count(files)?, ..Self::default() });
        };
        let damaged = |error| invalid!("{TOKENIZER} is damaged").because(error);
        let Outline { added_tokens, model } = serde_json::from_slice(json).map_err(damaged)?;
        let mut ids: HashMap<String, i64> = match model.vocab.get() {
            list if list.starts_with('[') => {
                serde_json::from_str::<Vec<(String, IgnoredAny)>>(list)
                    .map(|scored| scored.into_iter().map(|(token, _)| token).zip(0..).collect())
            }
            map => serde_json::from_str(map),
        }
        .map_err(damaged)?;
        let all = ids.values().chain(added_tokens.iter().map(|token| &token.id));
        let count = HashSet::<_>::from_iter(all).len();
        ensure!(count > 0, invalid!("{TOKENIZER} has no tokens"));
        ids.extend(added_tokens.iter().map(|token| (token.content.clone(), token.id)));
        let named = special_tokens(files).unwrap_or_default();
        let end = named.get("eos_token").and_then(|text| ids.get(text).copied());
        Ok(Self {
            count,
            padding: named.get("pad_token").and_then(|text| ids.get(text).copied()),
            ends: end.into_iter().chain(template_ends(files, &added_tokens)).collect(),
            added: added_tokens.into_iter().map(|token| (token.content, token.id)).collect(),
        })
    }
}

/// Whether a spelling is a usual end of a turn, in a vocabulary that `has` others.
pub(crate) fn is_usual_end(spelling: &str, has: impl Fn(&str) -> bool) -> bool {
    // Where `<|return|>` ends a turn, `<|end|>` only ends a part of it.
    ENDS.contains(&spelling) && !(spelling == "<|end|>" && has("<|return|>"))
}

/// The usual ends that the chat template names, and the special token that it closes an answer with.
pub(crate) fn template_ends(files: &Companions, added: &[Added]) -> Vec<i64> {
    let Ok(Some(source)) = chat_template(files) else { return Vec::new() };
    let has = |text: &str| added.iter().any(|token| token.content == text);
    let usual =
        added.iter().filter(|it| is_usual_end(&it.content, has) && source.contains(&it.content));
    let after = after_answer(files).unwrap_or_default();
    let special = added.iter().filter(|token| token.special && !token.content.trim().is_empty());
    let found = special.filter_map(|token| Some((after.find(&token.content)?, token)));
    let first = found.min_by_key(|(at, token)| (*at, usize::MAX - token.content.len()));
    first.map(|(_, token)| token).into_iter().chain(usual).map(|token| token.id).collect()
}

/// What the template puts after the model's words, at the end of a conversation.
#[cfg(feature = "generate")]
fn after_answer(files: &Companions) -> Option<String> {
    const ANSWER: &str = "Quite so, I answer";
    let messages = [("user", "Is it so?"), ("assistant", ANSWER)];
    let text = super::ChatTemplate::find(files).ok()??.render(messages.into_iter(), false).ok()?;
    Some(text.rsplit_once(ANSWER)?.1.into())
}

#[cfg(not(feature = "generate"))]
fn after_answer(_: &Companions) -> Option<String> {
    None
}

/// The size of a tokenizer that is in another of the runners' formats.
fn other_count(files: &Companions) -> Result<usize> {
    if let Some(model) = find(files, "tokenizer.model") {
        let count = sentence_pieces(model).or_else(|| ranked_lines(model)).filter(|&n| n > 0);
        return count.ok_or_else(|| invalid!("tokenizer.model is damaged"));
    }
    let tekken: Json = parsed(files, "tekken.json")?;
    Ok(tekken["config"]["default_vocab_size"].as_u64().unwrap_or(0) as usize)
}

/// A SentencePiece model is protobuf: messages with their lengths, of which field 1 holds a piece.
fn sentence_pieces(mut rest: &[u8]) -> Option<usize> {
    fn number(bytes: &mut &[u8]) -> Option<usize> {
        let len = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
        let digits = bytes.split_off(..len)?.iter().rev();
        Some(digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
    }
    const HAS_LENGTH: usize = 2;
    let mut count = 0;
    while !rest.is_empty() {
        let key = number(&mut rest).filter(|key| key & 7 == HAS_LENGTH)?;
        let len = number(&mut rest)?;
        rest = rest.get(len..)?;
        count += usize::from(key >> 3 == 1);
    }
    Some(count)
}

/// tiktoken's file has a token and its rank on each line.
fn ranked_lines(text: &[u8]) -> Option<usize> {
    let rank = |line: &str| line.split_once(' ')?.1.parse::<u32>().ok();
    str::from_utf8(text).ok()?.lines().try_fold(0, |count, line| rank(line).map(|_| count + 1))
}
