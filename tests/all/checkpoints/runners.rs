//! An output folder works in the runners, or is not written.

use std::fs;

use aten_mlx::Generator;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::fixture::{Fixture, compiler, write};

fn saved(checkpoint: &TempDir) -> aten_mlx::Result<TempDir> {
    let out = tempfile::tempdir()?;
    compiler().compile(checkpoint)?.save_folder(&out).map(|()| out)
}

fn read(folder: &TempDir, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
}

/// As SentencePiece's: each letter is a word.
fn pieces() -> Value {
    let vocab = Map::from_iter(('a'..='l').zip(0..).map(|(it, id)| (format!("▁{it}"), id.into())));
    json!({"model": {"type": "WordLevel", "vocab": vocab, "unk_token": "▁a"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})
}

#[test]
fn a_token_keeps_its_space_and_an_answer_starts_without_one() {
    let mut fixture = Fixture::named("llama");
    fixture.config["eos_token_id"] = Value::Null;
    let folder = fixture.folder();
    write(&folder, "tokenizer.json", pieces());
    write(&folder, "chat_template.jinja", "\u{feff}{{ messages[0].content }}");
    write(&folder, "tokenizer_config.json", r#"{"model_max_length": Infinity}"#);
    let out = saved(&folder).unwrap();
    let mut expected = pieces();
    expected["decoder"]["decoders"].as_array_mut().unwrap().pop();
    assert_eq!(read(&out, "tokenizer.json"), expected);
    assert!(read(&out, "tokenizer_config.json")["model_max_length"].as_f64() > Some(1e300));
    let answer = Generator::open(&out).unwrap().max_tokens(3).generate("b c", |_| Ok(())).unwrap();
    let words = answer.tokens.iter().map(|&id| char::from(b'a' + id as u8).to_string());
    assert_eq!((answer.prompt_tokens, answer.text), (vec![1, 2], Vec::from_iter(words).join(" ")));
}

#[test]
fn a_vocabulary_and_its_merges_become_a_tokenizer() {
    let folder = Fixture::named("llama").folder();
    write(
        &folder,
        "vocab.json",
        json!({"a": 0, "b": 1, "Ġ": 2, "1": 3, "ab": 4, "Ġab": 5, "11": 6}),
    );
    write(&folder, "merges.txt", "\u{feff}#version: 0.2\r\na b\r\nĠ ab\r\n1 1\r\n");
    write(&folder, "added_tokens.json", json!({"<tool>": 7}));
    let prompt = |settings: Value| {
        write(&folder, "tokenizer_config.json", settings);
        let mut generator = Generator::open(saved(&folder)?)?.max_tokens(0);
        generator.generate("ab ab11<tool><|endoftext|>", |_| Ok(())).map(|it| it.prompt_tokens)
    };
    assert_eq!(prompt(json!({"tokenizer_class": "GPT2Tokenizer"})).unwrap(), [4, 5, 6, 7, 8]);
    let qwen = json!({"tokenizer_class": "Qwen2Tokenizer", "add_bos_token": true, "bos_token": "<s>",
        "added_tokens_decoder": {"8": {"content": "<s>", "special": true}}});
    assert_eq!(prompt(qwen).unwrap(), [8, 4, 5, 3, 3, 7, 9]);
    let message = prompt(json!({"tokenizer_class": "CLIPTokenizer"})).unwrap_err().to_string();
    assert!(message.contains("has no tokenizer"), "{message}");
}

#[test]
fn a_damaged_tokenizer_fails_a_folder_alone() {
    let mut unsound = pieces();
    unsound["model"] = json!({"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]});
    for (name, contents, fragment) in [
        ("tokenizer.json", pieces().to_string()[..40].into(), "tokenizer.json is damaged"),
        ("tokenizer.json", "{}".into(), "tokenizer.json is damaged"),
        ("tokenizer.json", unsound.to_string(), "tokenizer.json: "),
        ("tokenizer_config.json", "{".into(), "tokenizer_config.json is malformed"),
        ("special_tokens_map.json", String::new(), "special_tokens_map.json is malformed"),
        ("tokenizer.model", "\x0a\x09cut".into(), "tokenizer.model is damaged"),
    ] {
        let folder = Fixture::named("llama").folder();
        if name != "tokenizer.model" {
            write(&folder, "tokenizer.json", pieces());
        }
        write(&folder, name, contents);
        let compiled = compiler().compile(&folder).unwrap();
        let message = compiled.save_folder(folder.path().join("out")).unwrap_err().to_string();
        assert!(message.contains(fragment) && !folder.path().join("out").exists(), "{message}");
    }
}

#[test]
fn an_end_token_without_a_logit_fails_a_folder() {
    let folder = Fixture::named("llama").folder();
    write(&folder, "tokenizer.json", pieces());
    let ending = |id: i64| {
        let compiled = compiler().constant("get_eos_ids", [id]).compile(&folder).unwrap();
        compiled.save_folder(tempfile::tempdir().unwrap())
    };
    for id in [-1, 12] {
        write(&folder, "generation_config.json", json!({"eos_token_id": [2, id]}));
        for error in [saved(&folder).unwrap_err(), ending(id).unwrap_err()] {
            assert!(error.to_string().contains(&format!("end token {id} ")), "{error}");
        }
        ending(11).unwrap();
    }
}
