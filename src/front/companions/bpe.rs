//! Writes a `tokenizer.json` for a vocabulary that comes in another form.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::base::error::{invalid, unsupported};

/// The two long tables borrow their text.
#[derive(Serialize)]
pub(crate) struct File<'a> {
    #[serde(flatten)]
    pub steps: Json,
    pub model: Model<'a>,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "BPE")]
pub(crate) struct Model<'a> {
    pub byte_fallback: bool,
    pub ignore_merges: bool,
    pub unk_token: Option<&'a str>,
    pub vocab: IndexMap<&'a str, usize>,
    pub merges: Vec<(&'a str, &'a str)>,
}

impl File<'_> {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(|error| invalid!("its tokenizer").because(error))
    }
}

/// ExecuTorch's tokenizer needs every step named, even one that does nothing.
pub(crate) fn no_steps(added: Vec<Json>) -> Json {
    json!({"version": "1.0", "added_tokens": added, "normalizer": null, "pre_tokenizer": null,
        "post_processor": null, "decoder": null})
}

pub(crate) fn added_token(id: usize, content: &str, is_special: bool) -> Json {
    json!({"id": id, "content": content, "special": is_special, "single_word": false,
        "lstrip": false, "rstrip": false, "normalized": false})
}

/// The step between text and the letters that stand for its bytes, in either direction.
pub(crate) fn byte_level(use_regex: bool) -> Json {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex})
}

/// The post-processor that starts every text with a token.
pub(crate) fn starting_with(id: usize, text: &str) -> Json {
    let start = json!({"SpecialToken": {"id": text, "type_id": 0}});
    let part = |id| json!({"Sequence": {"id": id, "type_id": 0}});
    json!({"type": "TemplateProcessing", "single": [start, part("A")],
        "pair": [start, part("A"), start, part("B")],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]}}})
}

/// By llama.cpp's name: how a text is cut before merging, whether a whole piece may skip the
/// merges, and whether a text starts with a token unless the file says.
pub(crate) fn splitting(name: &str) -> Result<(Json, bool, bool)> {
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
    let sequence = |first: Json, use_regex| json!({"type": "Sequence", "pretokenizers": [first, byte_level(use_regex)]});
    let split = |pattern: String| {
        let first = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        sequence(first, false)
    };
    Ok(match name {
        "gpt-2" => (byte_level(true), false, false),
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
