//! Writes the vocabulary in a GGUF file as the files that transformers and the runners read.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::Settings;
use crate::front::companions::bpe::{self, File, Model};
use crate::front::companions::tokens::{Added, is_usual_end, template_ends};
use crate::front::companions::{Companions, Tokens};

/// The types of token.
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

const SPACE: &str = "\u{2581}";
/// Splitting a token every way takes the square of its length.
const MAX_MERGED_BYTES: usize = 256;

struct Vocabulary<'a> {
    metadata: &'a Settings,
    tokens: Vec<&'a str>,
}

/// The ids that start and end a text, as a generation configuration.
pub(super) fn special_ids(metadata: &Settings) -> Settings {
    let it = Vocabulary::of(metadata);
    let named = ["eos", "eot", "eom"].into_iter().filter_map(|name| it.id(name));
    let is_end = |&id: &usize| is_usual_end(it.tokens[id], |other| it.tokens.contains(&other));
    let ends = Vec::from_iter(named.chain((0..it.tokens.len()).filter(is_end)));
    Settings::from_iter([
        ("bos_token_id".into(), it.id("bos").into()),
        ("eos_token_id".into(), ends.into()),
    ])
}

pub(super) fn tokens(metadata: &Settings) -> Tokens {
    let it = Vocabulary::of(metadata);
    let added = it.added().map(|(id, special)| Added {
        id: id as i64,
        content: it.tokens[id].into(),
        special,
    });
    Tokens {
        count: it.tokens.len(),
        ends: template_ends(&it.settings(), &Vec::from_iter(added)),
        padding: None,
        ..Tokens::default()
    }
}

pub(super) fn files(metadata: &Settings) -> Result<Companions> {
    let it = Vocabulary::of(metadata);
    if it.tokens.is_empty() {
        return Ok(Vec::new());
    }
    let mut generation = special_ids(metadata);
    let listed =
        generation["eos_token_id"].as_array().into_iter().flatten().filter_map(Json::as_i64);
    let ends = IndexSet::<_>::from_iter(listed.chain(tokens(metadata).ends));
    generation.insert("eos_token_id".into(), Json::from_iter(ends));
    let mut files = it.settings();
    files.push(("generation_config.json", Json::from(generation).to_string().into()));
    files.push(("tokenizer.json", it.tokenizer()?));
    Ok(files)
}

impl<'a> Vocabulary<'a> {
    fn of(metadata: &'a Settings) -> Self {
        let mut it = Self { metadata, tokens: Vec::new() };
        it.tokens = it.list("tokens").iter().map_while(Json::as_str).collect();
        it
    }

    fn get(&self, key: &str) -> &'a Json {
        self.metadata.get(&format!("tokenizer.ggml.{key}")).unwrap_or(&Json::Null)
    }

    fn list(&self, key: &str) -> &'a [Json] {
        self.get(key).as_array().map_or(&[], Vec::as_slice)
    }

    fn id(&self, name: &str) -> Option<usize> {
        self.get(&format!("{name}_token_id")).as_u64().map(|id| id as usize)
    }

    /// The tokenizer's settings and chat template. Hosts differ in where they look for that.
    fn settings(&self) -> Companions {
        let mut settings = json!({"tokenizer_class": "PreTrainedTokenizerFast"});
        for (key, name) in [("bos_token", "bos"), ("eos_token", "eos"), ("pad_token", "padding")] {
            if let Some(&text) = self.id(name).and_then(|id| self.tokens.get(id)) {
                settings[key] = text.into();
            }
        }
        let mut files = Companions::new();
        if let Some(template) = self.metadata.get("tokenizer.chat_template").and_then(Json::as_str)
        {
            settings["chat_template"] = template.into();
            files.push(("chat_template.jinja", template.into()));
        }
        files.push(("tokenizer_config.json", settings.to_string().into()));
        files
    }

    /// The tokens that are matched whole, and whether each is special.
    fn added(&self) -> impl Iterator<Item = (usize, bool)> {
        let kinds = self.list("token_type").iter().take(self.tokens.len()).map(Json::as_i64);
        kinds.enumerate().filter_map(|(id, kind)| match kind? {
            UNKNOWN | CONTROL => Some((id, true)),
            USER_DEFINED => Some((id, false)),
            _ => None,
        })
    }

    /// Phi-3's tokens swallow the white space after them. The file does not say so, and llama.cpp
    /// goes by the model's name.
    fn strips_after(&self, token: &str) -> bool {
        let name = self.metadata.get("general.name").and_then(Json::as_str).unwrap_or_default();
        ["phi-3", "phi3"].iter().any(|phi| name.to_lowercase().contains(phi))
            && !["<unk>", "<s>", "<|endoftext|>"].contains(&token)
    }

    fn tokenizer(&self) -> Result<Vec<u8>> {
        let added = self.added().map(|(id, is_special)| {
            let mut token = bpe::added_token(id, self.tokens[id], is_special);
            token["rstrip"] = self.strips_after(self.tokens[id]).into();
            token
        });
        let mut steps = bpe::no_steps(added.collect());
        let name = self.get("model").as_str().unwrap_or_default();
        let (mut ignore_merges, mut starts) = (false, true);
        match name {
            "gpt2" => {
                (steps["pre_tokenizer"], ignore_merges, starts) =
                    bpe::splitting(self.get("pre").as_str().unwrap_or("default"))?;
                steps["decoder"] = bpe::byte_level(true);
            }
            "llama" | "gemma4" => {
                let replace = |old, new| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
                let mut before = vec![replace(" ", SPACE)];
                let mut after = vec![
                    replace(SPACE, " "),
                    json!({"type": "ByteFallback"}),
                    json!({"type": "Fuse"}),
                ];
                if self.get("add_space_prefix").as_bool().unwrap_or(name == "llama") {
                    before.insert(0, json!({"type": "Prepend", "prepend": SPACE}));
                    after.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
                }
                steps["normalizer"] = json!({"type": "Sequence", "normalizers": before});
                steps["decoder"] = json!({"type": "Sequence", "decoders": after});
            }
            _ => {
                return Err(unsupported!(
                    "its tokenizer {name:?} is not built; name a .pte file as the output"
                ));
            }
        }
        let first =
            self.id("bos").filter(|_| self.get("add_bos_token").as_bool().unwrap_or(starts));
        if let Some((id, &text)) = first.and_then(|id| Some((id, self.tokens.get(id)?))) {
            steps["post_processor"] = bpe::starting_with(id, text);
        }
        let model = Model {
            byte_fallback: name != "gpt2",
            ignore_merges,
            unk_token: self
                .id("unknown")
                .and_then(|id| self.tokens.get(id).copied())
                .filter(|_| name != "gpt2"),
            vocab: self.tokens.iter().copied().zip(0..).collect(),
            merges: if name == "llama" { self.merges_by_score()? } else { self.merges()? },
        };
        File { steps, model }.bytes()
    }

    fn merges(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let pair = |merge: &'a Json| {
            let text = merge.as_str()?;
            let (at, _) = text.char_indices().skip(1).find(|&(_, letter)| letter == ' ')?;
            Some((&text[..at], &text[at + 1..]))
        };
        let pairs = self.list("merges").iter().map(pair).collect::<Option<_>>();
        pairs.ok_or_else(|| invalid!("its tokenizer has a merge that is not two tokens"))
    }

    /// SentencePiece joins the neighbours whose joined token scores best.
    fn merges_by_score(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let scores = self.list("scores");
        ensure!(scores.len() == self.tokens.len(), invalid!("its tokenizer lacks scores"));
        let ids: HashMap<_, _> = self.tokens.iter().copied().zip(0usize..).collect();
        let mut merges = Vec::new();
        for (token, score) in
            self.tokens.iter().zip(scores).filter(|(token, _)| token.len() <= MAX_MERGED_BYTES)
        {
            let halves = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
            let known =
                halves.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right));
            merges.extend(known.map(|pair| (score.as_f64().unwrap_or(f64::MIN), pair)));
        }
        // Among equals the leftmost pair goes first, which leaves the longest left part.
        merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.0.len().cmp(&a.1.0.len())));
        Ok(merges.into_iter().map(|(_, pair)| pair).collect())
    }
}
