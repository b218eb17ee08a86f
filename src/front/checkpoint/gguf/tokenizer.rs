//! Writes the vocabulary in a GGUF file as the files that transformers and the runners read.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::base::error::{ensure, invalid, unsupported};
use crate::front::checkpoint::Settings;
use crate::front::companions::Companions;

/// The types of token.
const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

const SPACE: &str = "\u{2581}";
/// Splitting a token every way takes the square of its length.
const MAX_MERGED_BYTES: usize = 256;
/// The spellings that end a turn, whatever the file names as its end.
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

struct Vocabulary<'a> {
    metadata: &'a Settings,
    tokens: Vec<&'a str>,
}

/// The ids that start and end a text, as a generation configuration.
pub(super) fn special_ids(metadata: &Settings) -> Settings {
    let it = Vocabulary::of(metadata);
    let named = ["eos", "eot", "eom"].into_iter().filter_map(|name| it.id(name));
    // Where `<|return|>` ends a turn, `<|end|>` only ends a part of it.
    let has_parts = it.tokens.contains(&"<|return|>");
    let is_end =
        |&id: &usize| ENDS.contains(&it.tokens[id]) && !(has_parts && it.tokens[id] == "<|end|>");
    let ends = Vec::from_iter(named.chain((0..it.tokens.len()).filter(is_end)));
    Settings::from_iter([
        ("bos_token_id".into(), it.id("bos").into()),
        ("eos_token_id".into(), ends.into()),
    ])
}

pub(super) fn files(metadata: &Settings) -> Result<Companions> {
    let it = Vocabulary::of(metadata);
    if it.tokens.is_empty() {
        return Ok(Vec::new());
    }
    let mut settings = json!({"tokenizer_class": "PreTrainedTokenizerFast"});
    for (key, name) in [("bos_token", "bos"), ("eos_token", "eos"), ("pad_token", "padding")] {
        settings[key] = it.id(name).and_then(|id| it.tokens.get(id).copied()).into();
    }
    let mut files = vec![
        ("tokenizer.json", it.tokenizer()?),
        ("tokenizer_config.json", settings.to_string().into()),
    ];
    let template = metadata.get("tokenizer.chat_template").and_then(Json::as_str);
    files.extend(template.map(|text| ("chat_template.jinja", text.into())));
    Ok(files)
}

/// How a text is cut before merging, whether a whole piece may skip the merges, and whether a text
/// starts with a token unless the file says.
fn splitting(name: &str) -> Result<(Json, bool, bool)> {
    const CLITIC: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
    const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    let pattern = |words: String, digits: u8, letters: &str, trailing: &str| {
        format!(
            r"{words}|\p{{N}}{{1,{digits}}}| ?[^\s{letters}\p{{N}}]+[\r\n{trailing}]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
    let plain =
        |letters, digits| pattern(format!("{CLITIC}|{LEAD}[{letters}]+"), digits, letters, "");
    let cased = |end: &str, digits| {
        pattern(
            format!("{LEAD}{UPPER}*{LOWER}+{end}|{LEAD}{UPPER}+{LOWER}*{end}"),
            digits,
            r"\p{L}",
            "/",
        )
    };
    let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
    let sequence = |first: Json, use_regex| json!({"type": "Sequence", "pretokenizers": [first, bytes(use_regex)]});
    let split = |pattern: String| {
        let first = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        sequence(first, false)
    };
    Ok(match name {
        "gpt-2" => (bytes(true), false, false),
        "smollm" | "refact" | "starcoder" => {
            (sequence(json!({"type": "Digits", "individual_digits": true}), true), false, false)
        }
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "lfm2" | "pixtral" => {
            (split(plain(r"\p{L}", 3)), true, true)
        }
        "dbrx" | "smaug-bpe" => (split(plain(r"\p{L}", 3)), false, false),
        "qwen2" | "deepseek-r1-qwen" => (split(plain(r"\p{L}", 1)), false, false),
        "qwen35" => (split(plain(r"\p{L}\p{M}", 1)), false, false),
        "gpt-4o" => (split(cased(&format!("{CLITIC}?"), 3)), false, false),
        "tekken" => (split(cased("", 1)), true, true),
        _ => {
            return Err(unsupported!(
                "its pre-tokenizer {name:?} is not built; name a .pte file as the output, and take \
                 tokenizer.json from the original model"
            ));
        }
    })
}

/// `tokenizer.json`. The two long tables borrow their text.
#[derive(Serialize)]
struct File<'a> {
    #[serde(flatten)]
    steps: Json,
    model: Model<'a>,
}

#[derive(Serialize)]
struct Model<'a> {
    r#type: &'static str,
    byte_fallback: bool,
    ignore_merges: bool,
    unk_token: Option<&'a str>,
    vocab: indexmap::IndexMap<&'a str, usize>,
    merges: Vec<(&'a str, &'a str)>,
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

    fn tokenizer(&self) -> Result<Vec<u8>> {
        let kinds = self.list("token_type");
        let kind = |id: usize| kinds.get(id).and_then(Json::as_i64).unwrap_or(NORMAL);
        let added = (0..self.tokens.len())
            .filter(|&id| [UNKNOWN, CONTROL, USER_DEFINED].contains(&kind(id)));
        let added = added.map(|id| {
            json!({"id": id, "content": self.tokens[id], "special": kind(id) != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        });
        let mut steps =
            json!({"version": "1.0", "added_tokens": Vec::from_iter(added), "normalizer": null});
        let name = self.get("model").as_str().unwrap_or_default();
        let (mut ignore_merges, mut starts) = (false, true);
        match name {
            "gpt2" => {
                (steps["pre_tokenizer"], ignore_merges, starts) =
                    splitting(self.get("pre").as_str().unwrap_or("default"))?;
                steps["decoder"] = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true});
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
            let (start, part) = (
                json!({"SpecialToken": {"id": text, "type_id": 0}}),
                |id| json!({"Sequence": {"id": id, "type_id": 0}}),
            );
            steps["post_processor"] = json!({"type": "TemplateProcessing", "single": [start, part("A")],
                "pair": [start, part("A"), start, part("B")],
                "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]}}});
        }
        let model = Model {
            r#type: "BPE",
            byte_fallback: name != "gpt2",
            ignore_merges,
            unk_token: self
                .id("unknown")
                .and_then(|id| self.tokens.get(id).copied())
                .filter(|_| name != "gpt2"),
            vocab: self.tokens.iter().copied().zip(0..).collect(),
            merges: if name == "llama" { self.merges_by_score()? } else { self.merges()? },
        };
        serde_json::to_vec(&File { steps, model })
            .map_err(|error| invalid!("its tokenizer").because(error))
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
