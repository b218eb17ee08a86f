//! A compile replaces only what it can tell that it wrote, and all of it or none.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Barrier;
use std::thread;

use aten_mlx::{Compiled, Generator};
use serde_json::{Map, json};
use tempfile::{TempDir, tempdir};

use super::fixture::{Fixture, compiler, write};
use crate::cli::aten_mlx;
use crate::support::in_crate;

const RECORD: &str = ".aten-mlx.json";

/// A checkpoint and its program. Its tokenizer's words start with the family's name.
fn model(family: &str, others: &[&str]) -> (TempDir, Compiled) {
    let folder = Fixture::named(family).folder();
    let vocab = Map::from_iter((0..12).map(|id| (format!("{family}{id}"), id.into())));
    let model = json!({"type": "WordLevel", "vocab": vocab, "unk_token": format!("{family}0")});
    write(&folder, "tokenizer.json", json!({"added_tokens": [], "model": model}));
    others.iter().for_each(|name| write(&folder, name, "{}"));
    let compiled = compiler().compile(&folder).unwrap();
    (folder, compiled)
}

fn files(folder: &impl AsRef<Path>) -> BTreeMap<String, u32> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    paths.map(|path| (name(&path), crc32fast::hash(&fs::read(path).unwrap_or_default()))).collect()
}

fn saved(compiled: &Compiled) -> TempDir {
    let out = tempdir().unwrap();
    compiled.save_folder(&out).unwrap();
    out
}

fn released(name: &str) -> TempDir {
    let out = tempdir().unwrap();
    for entry in fs::read_dir(in_crate("tests/released").join(name)).unwrap().flatten() {
        fs::write(out.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    out
}

#[track_caller]
fn assert_refused(compiled: &Compiled, out: &TempDir, fragment: &str) {
    let before = files(out);
    let message = compiled.save_folder(out).unwrap_err().to_string();
    assert!(message.contains(fragment), "{message}");
    assert_eq!(files(out), before);
}

#[test]
fn a_model_replaces_the_last_and_leaves_the_rest() {
    let (first, second) =
        (model("llama", &["chat_template.jinja", "code.py"]), model("qwen3", &[]));
    let root = tempdir().unwrap();
    let out = root.path().join("new/out");
    first.1.save_folder(&out).unwrap();
    let names = [RECORD, "chat_template.jinja", "config.json", "model.pte", "tokenizer.json"];
    assert!(files(&out).keys().eq(names));
    fs::write(out.join("notes.txt"), "mine").unwrap();
    // A program that was saved as a file is ours too.
    second.1.save(out.join("model.pte")).unwrap();
    second.1.save_folder(&out).unwrap();
    fs::remove_file(out.join("notes.txt")).unwrap();
    assert_eq!(files(&out), files(&saved(&second.1)));
}

#[test]
fn a_file_that_is_not_ours_is_neither_replaced_nor_removed() {
    let (first, second) = (model("llama", &[]), model("qwen3", &[]));
    for name in ["config.json", "vocab.json", "merges.txt", "tokenizer.json", "model.pte", RECORD] {
        for out in [tempdir().unwrap(), saved(&first.1)] {
            write(&out, name, "mine");
            assert_refused(&second.1, &out, name);
        }
    }
}

#[test]
fn what_lies_beside_a_program_that_was_saved_as_a_file_is_not_ours() {
    let (first, second) = (model("llama", &[]), model("qwen3", &[]));
    fs::remove_file(first.0.path().join("model.safetensors")).unwrap();
    second.1.save(first.0.path().join("model.pte")).unwrap();
    assert_refused(&second.1, &first.0, "did not write it");
}

#[test]
fn a_file_that_had_the_right_bytes_does_not_become_ours() {
    let (first, second, out) = (model("llama", &[]), model("qwen3", &[]), tempdir().unwrap());
    fs::copy(first.0.path().join("tokenizer.json"), out.path().join("tokenizer.json")).unwrap();
    first.1.save_folder(&out).unwrap();
    assert_refused(&second.1, &out, "tokenizer.json would be replaced");
}

#[cfg(unix)]
#[test]
fn nothing_is_written_through_a_link() {
    let (first, second) = (model("llama", &[]), model("qwen3", &[]));
    for name in ["config.json", "model.pte", RECORD] {
        let (out, elsewhere) = (saved(&first.1), tempdir().unwrap());
        let (link, target) = (out.path().join(name), elsewhere.path().join(name));
        fs::rename(&link, &target).unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        assert_refused(&second.1, &out, name);
        fs::remove_file(&target).unwrap();
        assert_refused(&second.1, &out, name);
        assert!(link.is_symlink() && !target.exists());
    }
}

#[test]
fn a_record_names_no_file_outside_its_folder() {
    let ((_checkpoint, compiled), root) = (model("llama", &[]), tempdir().unwrap());
    fs::create_dir(root.path().join("out")).unwrap();
    write(&root, "mine", "");
    let record = json!({"files": [{"name": "../mine", "bytes": 0, "crc32": 0}]});
    write(&root, &format!("out/{RECORD}"), record);
    compiled.save_folder(root.path().join("out")).unwrap();
    assert!(root.path().join("mine").exists());
}

#[test]
fn no_checkpoint_is_overwritten() {
    let ((own, ours), (other, _)) = (model("llama", &[]), model("qwen3", &[]));
    let before = files(&own);
    for _ in 0..2 {
        ours.save_folder(&own).unwrap();
    }
    for name in before.keys() {
        let message = ours.save(own.path().join(name)).unwrap_err().to_string();
        assert!(message.contains("the model being compiled"), "{message}");
        assert_eq!(files(&own)[name], before[name]);
    }
    assert_refused(&ours, &other, "another checkpoint");
    fs::rename(other.path().join("model.safetensors"), other.path().join("pytorch_model.bin"))
        .unwrap();
    assert_refused(&ours, &other, "another checkpoint");
}

#[test]
fn a_gguf_file_leaves_the_tokenizer_beside_it() {
    let (folder, _) = model("llama", &[]);
    for name in ["config.json", "model.safetensors"] {
        fs::remove_file(folder.path().join(name)).unwrap();
    }
    let path = folder.path().join("tiny.gguf");
    fs::copy(in_crate("tests/released/gguf-folder/tiny.gguf"), &path).unwrap();
    let compiled = compiler().compile(&path).unwrap();
    assert_refused(&compiled, &folder, "tokenizer.json would be replaced");
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    compiled.save_folder(&folder).unwrap();
}

#[test]
fn a_released_folder_opens_and_counts_as_ours() {
    let (_checkpoint, compiled) = model("qwen3", &[]);
    for name in ["folder", "gguf-folder"] {
        let out = released(name);
        Generator::open(&out).unwrap();
        compiled.save_folder(&out).unwrap();
        let mut after = files(&out);
        assert_eq!(after.remove("tiny.gguf").is_some(), name == "gguf-folder");
        assert_eq!(after, files(&saved(&compiled)));
        for mine in
            ["config.json", "vocab.json", "merges.txt", "vocab.txt", "sentence_bert_config.json"]
        {
            let out = released(name);
            write(&out, mine, "{}");
            assert_refused(&compiled, &out, "did not write it");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_failure_leaves_the_last_model_or_no_folder() {
    let (first, second) = (model("llama", &["chat_template.jinja"]), model("qwen3", &[]));
    let out = saved(&first.1);
    let before = files(&out);
    for folder in ["./", "new/out/"] {
        // The small files fit under the limit, and the program does not.
        let script = format!("ulimit -f 16; exec \"$0\" compile \"$1\" -o {folder}");
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_aten-mlx")]).arg(second.0.path());
        crate::cli::Ended::of(command.current_dir(&out))
            .failed_with(1, "model.pte: File too large");
        assert_eq!(files(&out), before);
    }
    write(&first.0, "tokenizer.json", "version https://git-lfs.");
    assert_refused(&first.1, &out, "LFS pointer");
    fs::remove_file(first.0.path().join("tokenizer.json")).unwrap();
    assert_refused(&first.1, &out, "has no tokenizer");
}

#[test]
fn two_saves_at_once_leave_one_model() {
    let models = [model("llama", &["chat_template.jinja"]), model("qwen3", &[])];
    let wholes = models.each_ref().map(|(_, compiled)| files(&saved(compiled)));
    for _ in 0..30 {
        let (root, barrier) = (tempdir().unwrap(), &Barrier::new(2));
        let out = &root.path().join("out");
        thread::scope(|scope| {
            for (_, compiled) in &models {
                scope.spawn(move || {
                    barrier.wait();
                    compiled.save_folder(out).unwrap();
                });
            }
        });
        assert!(wholes.contains(&files(out)));
    }
}

#[test]
fn no_input_of_calibration_is_an_output() {
    let (folder, _) = model("llama", &[]);
    fs::create_dir(folder.path().join("words")).unwrap();
    let text = fs::read_to_string(folder.path().join("tokenizer.json")).unwrap();
    let mine = "words/tokenizer.json";
    write(&folder, mine, &text);
    for (options, fragment) in [
        (format!("--quantize 8w --calibration-text {mine}"), "is calibrated on"),
        (format!("--quantize 8w --calibration-calls forward={mine}"), "is calibrated on"),
        (format!("--tokenizer {mine}"), "name another output"),
        ("--tokenizer words".into(), "name another output"),
    ] {
        for output in ["-o", "-o out.pte --weights"] {
            let line = format!("compile . --context 32 {options} {output} ./{mine}");
            let words = Vec::from_iter(line.split(' '));
            let arguments = Vec::from_iter(words.iter().map(|word| word as _));
            aten_mlx(&folder, &arguments).failed_with(1, fragment);
            assert_eq!(fs::read_to_string(folder.path().join(mine)).unwrap(), text);
        }
    }
}
