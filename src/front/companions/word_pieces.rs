//! Makes of `vocab.txt` the `tokenizer.json` that transformers makes of it.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::pairs::added_tokens;
use super::settings::{parsed, special_tokens, tokenizer_class};
use super::{Companions, SETTINGS, bpe, find};
use crate::Result;
use crate::base::error::{ensure, invalid};

/// What BERT's tokenizer takes for a special token that is not named.
const USUAL: [(&str, &str); 5] = [
    ("unk_token", "[UNK]"),
    ("sep_token", "[SEP]"),
    ("pad_token", "[PAD]"),
    ("cls_token", "[CLS]"),
    ("mask_token", "[MASK]"),
];

/// `None` without the file, or for a class of tokenizer that cuts a text in another way.
pub(super) fn tokenizer(files: &Companions) -> Result<Option<Vec<u8>>> {
    let Some(lines) = find(files, "vocab.txt") else { return Ok(None) };
    let class = tokenizer_class(files)?;
    let family = class.trim_end_matches("fast").trim_end_matches("tokenizer");
    if !["bert", "distilbert", "electra", "mobilebert", "nomic_bert"].contains(&family) {
        return Ok(None);
    }
    let lines = str::from_utf8(lines).map_err(|_| invalid!("vocab.txt is not UTF-8"))?;
    let vocab: IndexMap<String, usize> = lines.lines().map(String::from).zip(0..).collect();
    let (settings, named): (Json, _) = (parsed(files, SETTINGS)?, special_tokens(files)?);
    let [unknown, end, _, start, _] =
        USUAL.map(|(role, usual)| named.get(role).map_or(usual, String::as_str));
    ensure!(vocab.contains_key(unknown), invalid!("vocab.txt lacks the token {unknown:?}"));
    let mut added = added_tokens(files, &settings, &named, &vocab, &USUAL)?;
    for (id, token) in &mut added {
        if settings["added_tokens_decoder"].get(id.to_string()).is_none() {
            token["normalized"] = (token["special"] == false).into();
        }
    }
    let with_id = |text: &str| {
        let found = added.iter().find(|(_, token)| token["content"] == text);
        found.map(|(id, _)| json!([text, id])).ok_or_else(|| invalid!("vocab.txt lacks {text:?}"))
    };
    let around = json!({"type": "BertProcessing", "cls": with_id(start)?, "sep": with_id(end)?});
    let mut file = bpe::no_steps(added.into_values().collect());
    file["normalizer"] = json!({"type": "BertNormalizer", "clean_text": true,
        "handle_chinese_chars": settings["tokenize_chinese_chars"] != false,
        "strip_accents": settings["strip_accents"].as_bool(),
        "lowercase": settings["do_lower_case"] != false});
    file["pre_tokenizer"] = json!({"type": "BertPreTokenizer"});
    file["post_processor"] = around;
    file["decoder"] = json!({"type": "WordPiece", "prefix": "##", "cleanup": true});
    file["model"] = json!({"type": "WordPiece", "unk_token": unknown, "vocab": vocab,
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100});
    Ok(Some(file.to_string().into_bytes()))
}
