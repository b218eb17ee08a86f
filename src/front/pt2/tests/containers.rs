//! The layouts of releases and zip tools, and files that are something else.

use super::zip_writer::{CRC, patch};
use super::*;

#[test]
fn several_models_are_listed_in_order() {
    let archive = open(MODELS).unwrap();
    let names = ["weights", "state", "sizes", "regions", "nested", "quantised"];
    assert_eq!(archive.model_names(), names);
    assert_refused(archive.graph("model", &ReadOptions::default()), &["no model", "quantised"]);
    assert_refused(archive.sample_inputs("model"), &["no model"]);
}

#[test]
fn every_layout_reads_in_every_kind_of_zip() {
    let torch_2_6 = Entries::default()
        .with("serialized_exported_program.json", &*models().0["models/weights.json"])
        .with("serialized_state_dict.pt", STATE_DICT)
        .with("serialized_constants.pt", CONSTANTS)
        .with("serialized_example_inputs.pt", "")
        .with("version", "8.2");
    assert!(open(&torch_2_6.zip()).unwrap().sample_inputs("model").unwrap().is_empty());
    let layouts = [(torch_2_6, "model"), (torch_2_8(STATE_DICT), "model"), (models(), "weights")];
    for (entries, model) in layouts {
        for style in [Style::Stored, Style::Deflated, Style::Zip64] {
            assert_weights(&read(&zip_writer::write(&entries, style), model).unwrap());
        }
    }
}

#[test]
fn any_root_folder_and_model_name_will_do() {
    for root in ["", "./", "a/b c/", "模型/", "models/"] {
        let entries = models().renamed(|name| {
            let name = name.replace("/weights.", "/é v1.2.");
            format!("{root}{}", name.replace("/weights_", "/é v1.2_"))
        });
        assert_weights(&entries.graph("é v1.2").unwrap());
    }
}

#[test]
fn what_other_zip_tools_add_is_skipped() {
    let entries = models()
        .renamed(|name| format!("m/{name}").replace('/', "\\"))
        .with("m\\models\\", "")
        .with("m/models/", "")
        .with("m/.DS_Store", "?")
        .with("m/models/._state.json", "?")
        .with("__MACOSX/archive_format", "?");
    assert_eq!(open(&entries.zip()).unwrap().model_names().len(), 6);
    assert_weights(&entries.graph("weights").unwrap());
}

#[test]
fn other_files_are_named_with_the_way_to_a_pt2() {
    let zip_of = |name: &str| Entries::default().with(name, "x").zip();
    let compiled = Entries::default().with("archive_format", "pt2");
    let cases: [(&[u8], &str); 17] = [
        (&compiled.zip(), "failed torch.export.save"),
        (STATE_DICT, "state_dict"),
        (&Entries::of(STATE_DICT).with("constants.pkl", ".").zip(), "TorchScript"),
        (&compiled.with("data/aotinductor/model/a.so", "x").zip(), "AOTInductor"),
        (&zip_of("download/model.pt2"), "unzip it"),
        (&zip_of("notes.txt"), "no exported program"),
        (b"\x08\x09\x12\x07pytorch", "ONNX"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x1c\0\0\0ET12", ".pte"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"<!DOCTYPE html>", "web page"),
        (b"", "empty"),
        (b"hello", "unknown kind"),
        (&MODELS[..MODELS.len() / 2], "truncated"),
    ];
    for (bytes, kind) in cases {
        assert_refused(open(bytes), &[kind, "torch.export.save("]);
    }
    let folder = tempfile::tempdir().unwrap();
    assert_refused(Archive::open(folder.path()), &["a directory", "torch.export.save("]);
    assert_refused(Archive::open(folder.path().join("absent.pt2")), &["absent.pt2"]);
}

#[test]
fn other_schemas_and_byte_orders_are_refused() {
    let entries = models().set("models/state.json", "/schema_version/major", 7);
    assert_refused(entries.graph("state"), &["version 7", "2.6 to 2.15"]);
    assert_refused(models().with("byteorder", "big").graph("state"), &["big-endian"]);
}

#[test]
fn an_archive_from_before_torch_2_6_is_told_so() {
    for version in ["2", r#"{"major": 2, "minor": 1}"#, r#"{"major": 7, "minor": 3}"#] {
        let program = format!(r#"{{"graph_module": {{}}, "schema_version": {version}}}"#);
        let entries = Entries::default()
            .with("serialized_exported_program.json", program)
            .with("serialized_state_dict.json", "")
            .with("version", "2");
        assert_refused(entries.graph("model"), &["too old", "torch from 2.6"]);
    }
}

#[test]
fn the_list_of_weights_is_verified() {
    const CONFIG: &str = "data/weights/weights_weights_config.json";
    let damaged = patch(models().zip(), CONFIG, CRC, &[1; 4]);
    assert_refused(read(&damaged, "weights"), &[CONFIG, "CRC-32"]);
}
