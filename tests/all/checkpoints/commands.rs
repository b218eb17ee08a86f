//! What a runner and a user get from a checkpoint.

use aten_mlx::{Array, Compiler, Interpreter};
use serde_json::{Map, json};
use tempfile::TempDir;

use super::fixture::{Fixture, compiler, load, save, write};
use crate::cli::aten_mlx;

/// Each token is a word, its own number. The last one ends a turn.
fn add_tokenizer(folder: &TempDir) {
    let vocab = Map::from_iter((0..12).map(|id| (id.to_string(), id.into())));
    let end = json!({"id": 11, "content": "11", "special": true, "normalized": false,
        "single_word": true, "lstrip": false, "rstrip": false});
    let tokenizer = json!({"added_tokens": [end], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "0"}});
    write(folder, "tokenizer.json", tokenizer);
    write(folder, "tokenizer_config.json", json!({"eos_token": "11"}));
}

pub fn constant(model: &mut Interpreter, name: &str) -> Vec<i64> {
    let outputs = model.run(name, &[]).unwrap();
    outputs.iter().flat_map(|array| array.to_f64().unwrap()).map(|value| value as i64).collect()
}

#[test]
fn the_runners_constants_follow_from_the_checkpoint() {
    let folder = Fixture::named("gemma3").folder();
    let names = [
        "get_max_prefill_chunk",
        "get_max_seq_len",
        "get_max_context_len",
        "get_vocab_size",
        "get_bos_id",
    ];
    for (compiler, expected) in
        [(Compiler::new(), [128, 128, 128, 12, 1]), (compiler().chunk(4), [4, 28, 28, 12, 1])]
    {
        let mut model = load(&compiler, &folder);
        assert_eq!(names.map(|name| constant(&mut model, name)[0]), expected);
    }
}

#[test]
fn compile_and_inspect_say_what_a_folder_costs() {
    let (folder, output) = (Fixture::named("llama").folder(), tempfile::tempdir().unwrap());
    let run = |args: &[&std::ffi::OsStr]| {
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_aten-mlx")).args(args).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let program = output.path().join("model.pte");
    let [folder, output, program] =
        [folder.path(), output.path(), &program].map(|it| it.as_os_str());
    let costs =
        run(&["compile".as_ref(), folder, "--context=8192".as_ref(), "-o".as_ref(), program]);
    // Two layers have keys and values of 2 heads of 16 floats, for 256 tokens and then for 8192.
    let state = "state           0.1 MiB at the start, 4.0 MiB at a full context\n";
    assert!(costs.contains(state) && costs.contains("methods         forward\n"), "{costs}");
    assert!(run(&["inspect".as_ref(), output]).contains(state));
}

#[test]
fn end_tokens_come_from_every_file_unless_they_are_given() {
    let folder = Fixture::named("llama").folder();
    let ends = |compiler| constant(&mut load(&compiler, &folder), "get_eos_ids");
    assert_eq!(ends(compiler()), [2]);
    write(&folder, "generation_config.json", json!({"eos_token_id": [7, 2]}));
    assert_eq!(ends(compiler()), [7, 2]);
    add_tokenizer(&folder);
    assert_eq!(ends(compiler()), [7, 2, 11]);
    assert_eq!(ends(compiler().constant("get_eos_ids", [5i64])), [5]);
}

#[test]
fn verify_compares_a_checkpoint_with_expected_logits() {
    let fixture = Fixture::named("qwen3");
    let (folder, first) = (fixture.folder(), &fixture.conversations[0]);
    let verify = |row: usize| {
        let logits = Vec::from_iter(first.logits[row].iter().map(|&logit| logit as f32));
        let ([tokens, positions], logits) =
            (first.inputs(0..6), Array::from_slice(&[1, 1, 12], &logits).unwrap());
        let io = [("call0.input0", tokens), ("call0.input1", positions), ("call0.output0", logits)];
        save(&folder.path().join("io.safetensors"), io);
        aten_mlx(&folder, &[&"verify", &".", &"--context", &"28", &"--expect", &"io.safetensors"])
    };
    verify(5).succeeded();
    assert_eq!(verify(4).status, 1);
}

#[test]
fn a_compiled_folder_generates_transformers_next_token() {
    let fixture = Fixture::named("lfm2");
    let (folder, first) = (fixture.folder(), &fixture.conversations[0]);
    add_tokenizer(&folder);
    aten_mlx(&folder, &[&"compile", &".", &"-o", &"out/", &"--context", &"32"]).succeeded();
    let best = |row: &Vec<f64>| (0..12).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    let mut answers = first.logits.iter().map(best).enumerate();
    let (last, answer) = answers.rfind(|(_, token)| ![2, 11].contains(token)).unwrap();
    let prompt = Vec::from_iter(first.tokens[..=last].iter().map(i64::to_string)).join(" ");
    let ended =
        aten_mlx(&folder, &[&"generate", &"out", &"--prompt", &prompt, &"--max-tokens", &"1"]);
    assert_eq!(ended.succeeded().stdout.trim(), answer.to_string());
}
