//! GGUF files and MLX folders, which `tools/record_formats.py` has their own tools write.

use std::fs;
use std::path::PathBuf;

use aten_mlx::{DType, Interpreter};
use tempfile::TempDir;

use super::fixture::{Fixture, TOLERANCE, WEIGHTS, compiler, write};
use crate::support::{bytes, in_crate, instructions, unpacked};

/// The fixture, a folder to keep, and the path to compile.
fn saved(name: &str) -> (Fixture, TempDir, PathBuf) {
    let (fixture, folder) = (Fixture::in_folder("formats", name), tempfile::tempdir().unwrap());
    let is_gguf = name.starts_with("gguf");
    let file = folder.path().join(if is_gguf { "model.gguf" } else { WEIGHTS });
    fs::write(&file, unpacked(&format!("tests/formats/{name}.xz"))).unwrap();
    write(&folder, "config.json", &fixture.config);
    let path = if is_gguf { file } else { folder.path().into() };
    (fixture, folder, path)
}

#[test]
fn every_family_gives_its_logits_from_the_packed_codes() {
    let files = fs::read_dir(in_crate("tests/formats")).unwrap().flatten();
    let names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".xz")?.to_owned()));
    let names = Vec::from_iter(names);
    assert!(names.len() >= 30);
    for name in names {
        let (fixture, _folder, path) = saved(&name);
        let pte = bytes(&compiler().compile(path).unwrap());
        let lines = instructions(&pte);
        let count = |text| lines.iter().filter(|line| line.contains(text)).count();
        assert!(count("= QuantizedMatmul") >= 4 && count("= Dequantize") <= 2, "{name}");
        assert_eq!(count("= GatherQmm") > 0, count("sorted_indices=true") > 0, "{name}");
        fixture.converse(&mut Interpreter::from_bytes(pte).unwrap(), TOLERANCE);
    }
}

#[test]
fn scales_follow_the_type_that_is_asked_for() {
    let (fixture, _folder, path) = saved("gguf-qwen3");
    assert!(compiler().compile(&path).unwrap().warnings()[0].contains("Compiler::dtype(F16)"));
    for (dtype, tolerance) in [(DType::F16, 0.03), (DType::BF16, 0.2)] {
        let compiled = compiler().dtype(dtype).compile(&path).unwrap();
        assert_eq!(compiled.warnings(), [""; 0]);
        let floats = compiled.named_data().map(|(_, data)| data.unwrap());
        assert!(
            floats
                .filter(|data| data.shape().len() == 2)
                .all(|data| [dtype, DType::U32].contains(&data.dtype()))
        );
        fixture.converse(&mut Interpreter::from_bytes(bytes(&compiled)).unwrap(), tolerance);
    }
}

#[test]
fn quantize_leaves_packed_layers_alone_and_says_so() {
    let (_, _folder, path) = saved("mlx-qwen3");
    let again = compiler().quantize("2w".parse().unwrap()).compile(&path).unwrap();
    assert!(
        again.warnings()[0].starts_with("only float layers are quantised: 0 weights, beside 15")
    );
    assert!(bytes(&again) == bytes(&compiler().compile(&path).unwrap()));
}

#[test]
fn a_cut_or_altered_gguf_file_is_named_for_what_it_is() {
    let (_, _folder, path) = saved("gguf-llama");
    let whole = fs::read(&path).unwrap();
    let refusal = |contents: &[u8]| {
        fs::write(&path, contents).unwrap();
        compiler().compile(&path).unwrap_err().to_string()
    };
    for len in [6, 20, 300, 2000, whole.len() - 40] {
        assert!(refusal(&whole[..len]).contains("truncated"), "{len}");
    }
    let replaced = |old: &[u8], new: &[u8]| {
        let at = whole.windows(old.len()).position(|found| found == old).unwrap();
        refusal(&[&whole[..at], new, &whole[at + old.len()..]].concat())
    };
    assert!(replaced(b"GGUF", b"GGML").contains("not a GGUF file"));
    assert!(replaced(b"GGUF\x03\0\0\0", b"GGUF\0\0\0\x03").contains("big-endian"));
    assert!(replaced(b"llama", b"mamba").contains("architecture \"mamba\""));
    assert!(
        replaced(b"llama.vocab_size", b"llama.alibi_bias")
            .contains("\"llama.alibi_bias\" is unknown")
    );
    assert!(
        replaced(b"blk.0.ffn_up", b"blk.0.ffn_xy").contains("\"blk.0.ffn_xy.weight\" has no place")
    );
}
