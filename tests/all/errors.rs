//! What a program can tell from an error, and how messages name options.

use std::fs;
use std::path::Path;

use aten_mlx::{Compiler, Error, ErrorKind, Generator, Interpreter, Reason, Safetensors};
use regex::Regex;
use tempfile::TempDir;

use crate::cli::aten_mlx;
use crate::support::in_crate;

fn refusal(path: impl AsRef<Path>) -> Error {
    Compiler::new().compile(path).unwrap_err()
}

#[test]
fn a_missing_file_comes_with_its_path() {
    let folder = TempDir::new().unwrap();
    let missing = |name| Reason::MissingFile(folder.path().join(name));
    let absent = folder.path().join("absent");
    let opened = [Interpreter::open(&absent).err(), Safetensors::open(&absent).err()];
    for error in opened.map(Option::unwrap).into_iter().chain([refusal(&absent)]) {
        assert_eq!((error.kind(), error.reason()), (ErrorKind::Io, Some(&missing("absent"))));
    }
    assert_eq!(Generator::open(&folder).err().unwrap().reason(), Some(&missing("model.pte")));
    assert_eq!(refusal(&folder).reason(), Some(&missing("config.json")));
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    assert_eq!(refusal(&folder).reason(), Some(&missing("model.safetensors")));
    let index = r#"{"weight_map": {"w": "a.safetensors"}}"#;
    fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
    assert_eq!(refusal(&folder).reason(), Some(&missing("a.safetensors")));
}

#[test]
fn an_unknown_family_comes_with_its_name() {
    let folder = TempDir::new().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    write("config.json", br#"{"model_type": "novel"}"#);
    write("model.safetensors", b"\x02\0\0\0\0\0\0\0{}");
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    // Version 3, no tensors and one setting, whose type is text.
    let header = [&b"GGUF\x03\0\0\0"[..], &0u64.to_le_bytes(), &1u64.to_le_bytes()].concat();
    let setting = [text("general.architecture"), vec![8, 0, 0, 0], text("novel")].concat();
    write("model.gguf", &[header, setting, vec![0; 32]].concat());
    for error in [refusal(&folder), refusal(folder.path().join("model.gguf"))] {
        assert_eq!(error.reason(), Some(&Reason::UnknownFamily("novel".into())), "{error}");
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    let ended = aten_mlx(&folder, &[&"compile", &".", &"-o", &"out.pte"]);
    ended.failed_with(1, "python -m aten_mlx.export");
    write("config.json", br#"{"architecture": "resnet18", "pretrained_cfg": {}}"#);
    let ended = aten_mlx(&folder, &[&"compile", &".", &"-o", &"out/"]);
    ended.failed_with(1, "python -m aten_mlx.export . -o out/");
}

#[test]
fn unsupported_ops_come_with_their_nodes() {
    let refuse = || Err::<aten_mlx::Tensor, _>(Error::new(ErrorKind::Unsupported, "no"));
    let compiler = Compiler::new().fallback(false).handler("aten::log", move |_, _| refuse());
    let error = compiler.compile(in_crate("tests/archives/faults.pt2")).unwrap_err();
    let Some(Reason::UnsupportedOps(nodes)) = error.reason() else { panic!("{error}") };
    assert_eq!((&*nodes[0].op, &*nodes[0].reason), ("aten.log.default", "no"));
}

#[test]
fn a_reporter_that_walks_sources_prints_a_cause_once() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), "{").unwrap();
    for (path, cause) in [(folder.path(), "EOF while"), (Path::new("absent.pt2"), "os error 2")] {
        let error = refusal(path);
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let report: String = chain.map(ToString::to_string).collect();
        assert_eq!(report.matches(cause).count(), 1, "{report}");
    }
}

/// Each line of the library's code.
fn lines(path: &Path) -> Vec<String> {
    if path.is_dir() && !path.ends_with("src/bin") {
        return path.read_dir().unwrap().flat_map(|it| lines(&it.unwrap().path())).collect();
    }
    let is_code = path.extension().is_some_and(|end| end == "rs");
    let text = if is_code { fs::read_to_string(path).unwrap() } else { String::new() };
    text.lines().filter(|line| !line.trim_start().starts_with("//")).map(Into::into).collect()
}

#[test]
fn no_message_of_the_library_names_a_flag() {
    let flag = Regex::new(r"(^|[^-\w])--[a-z]").unwrap();
    let mut found = lines(&in_crate("src"));
    // This one is written into the program, for whoever runs it.
    found.retain(|line| flag.is_match(line) && !line.contains("a while_loop needs over"));
    assert!(found.is_empty(), "name the method of Compiler instead: {found:#?}");
}

#[test]
fn the_command_has_a_flag_for_each_option_that_a_message_names() {
    let (option, folder) = (
        Regex::new(r"Compiler::[a-z0-9_]+(\((true|false|F16)\))?").unwrap(),
        TempDir::new().unwrap(),
    );
    let source = lines(&in_crate("src")).join("\n");
    let mut named = Vec::from_iter(option.find_iter(&source).map(|it| it.as_str()));
    let only_in_rust = ["Compiler::new", "Compiler::handler", "Compiler::decoder"];
    named.retain(|name| !only_in_rust.contains(name));
    assert!(named.len() > 20);
    for name in std::collections::BTreeSet::from_iter(named) {
        // The message for a missing file repeats the name.
        let ended = aten_mlx(&folder, &[&"inspect", &name]).failed_with(1, "--");
        assert!(!ended.stderr.contains("Compiler::"), "{}", ended.stderr);
    }
}
