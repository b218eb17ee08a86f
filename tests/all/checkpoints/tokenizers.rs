//! What a checkpoint's tokenizer adds to its program.

use aten_mlx::DType;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::commands::constant;
use super::fixture::{Fixture, TOLERANCE, compiler, load, write};
use crate::support::{bytes, instructions};

/// Nine words, each its own number, and then these special tokens.
pub fn tokenizer(special: &[&str]) -> Value {
    let vocab = Map::from_iter((0..9).map(|id| (id.to_string(), id.into())));
    let added = special.iter().zip(9..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    });
    json!({"added_tokens": Vec::from_iter(added), "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "0"}})
}

fn ends(folder: &TempDir) -> Vec<i64> {
    constant(&mut load(&compiler(), folder), "get_eos_ids")
}

#[test]
fn the_chat_template_may_be_alone_in_naming_an_end() {
    let folder = Fixture::named("llama").folder();
    let each = |turn| format!("{{% for m in messages %}}{turn}{{% endfor %}}");
    for (special, template, expected) in [
        (["<go>", "<over>"], each("<go>{{ m.content }}\n<over>"), vec![2, 10]),
        (["<go>", "<over>"], each("<go>{{ m.content }}"), vec![2]),
        (["<|im_end|>", "<|eot_id|>"], "{% unknown %}<|im_end|>".into(), vec![2, 9]),
        (
            ["<|end|>", "<|return|>"],
            each("{{ m.content }}{{ '<|return|>' if loop.last else '<|end|>' }}"),
            vec![2, 10],
        ),
    ] {
        write(&folder, "tokenizer.json", tokenizer(&special));
        write(&folder, "chat_template.jinja", &template);
        assert_eq!(ends(&folder), expected, "{template}");
    }
}

#[test]
fn json_may_be_as_python_and_windows_write_it() {
    let fixture = Fixture::named("llama");
    let (folder, config) = (fixture.folder(), fixture.config.to_string());
    write(&folder, "config.json", format!("\u{feff}{{\"max_length\": Infinity, {}", &config[1..]));
    write(&folder, "tokenizer.json", format!("\u{feff}{}", tokenizer(&["<end>"])));
    let settings = r#"{"model_max_length": Infinity, "eos_token": "<end>"}"#;
    write(&folder, "tokenizer_config.json", format!("\u{feff}{settings}"));
    assert_eq!(ends(&folder), [2, 9]);
}

#[test]
fn every_token_of_the_tokenizer_has_a_logit() {
    let fixture = Fixture::named("gemma3_text");
    let first = &fixture.conversations[0];
    for (dtype, tolerance) in [(DType::F32, TOLERANCE), (DType::BF16, 0.2)] {
        let folder = fixture.folder_in(dtype);
        write(&folder, "tokenizer.json", tokenizer(&["<a>", "<b>", "<c>", "<d>", "<e>"]));
        for (compiler, rows) in [(compiler(), 1), (compiler().all_logits(true), 3)] {
            let mut model = load(&compiler, &folder);
            assert_eq!(constant(&mut model, "get_vocab_size"), [14]);
            let logits = model.run("forward", &first.inputs(0..3)).unwrap().remove(0);
            assert_eq!(logits.shape(), [1, rows, 14]);
            for (row, own) in logits.to_f64().unwrap().chunks(14).zip(&first.logits[3 - rows..]) {
                assert!(row.iter().zip(own).all(|(a, b)| (a - b).abs() <= tolerance));
                assert_eq!(row[12..], [f64::NEG_INFINITY; 2]);
            }
        }
    }
}

#[test]
fn padding_costs_one_step_at_the_end_and_is_not_measured() {
    let folder = Fixture::named("llama").folder();
    let steps = || instructions(&bytes(&compiler().compile(&folder).unwrap()));
    let slices = |steps: &[String]| steps.iter().filter(|it| it.contains("= Slice ")).count();
    let plain = steps();
    write(&folder, "tokenizer.json", tokenizer(&["<a>", "<b>", "<c>", "<d>"]));
    let padded = steps();
    assert!(padded.len() <= plain.len() + 2 && slices(&padded) == slices(&plain), "{padded:#?}");
    let measured = compiler().quantize("4w:32".parse().unwrap()).evaluation_text("1 2 3 4 5 6");
    let report = measured.verify(&folder, "forward", &[]).unwrap().to_string();
    assert!(report.contains("KL mean 0.") && !report.contains("NaN"), "{report}");
}

#[test]
fn a_sentencepiece_model_is_counted_too() {
    let folder = Fixture::named("llama").folder();
    write(&folder, "tokenizer.model", "\x0a\x03\x0a\x01a".repeat(13) + "\x12\x00");
    assert_eq!(constant(&mut load(&compiler(), &folder), "get_vocab_size"), [13]);
}
