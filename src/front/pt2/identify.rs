//! Says what a file is when it is not a `torch.export` archive.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::zip::Zip;
use crate::base::error::{Error, ErrorKind, Result, invalid};

const HOW_TO_EXPORT: &str = "make a .pt2 with \
    `torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")`";
const LOAD_THEN: &str = "load it into its model, then ";
const FROM_SOURCE: &str = "starting from the PyTorch model, ";

fn wrong_file(what: &str, first: &str) -> Error {
    invalid!("this is {what}, not a torch.export archive; {first}{HOW_TO_EXPORT}")
}

pub(super) fn directory() -> Error {
    wrong_file("a directory", "name the .pt2 file itself, or ")
}

/// Adds advice to the error for a zip whose entries cannot be listed.
pub(super) fn unreadable_zip(error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidInput => invalid!("{error}; copy the file again, or {HOW_TO_EXPORT}"),
        _ => error,
    }
}

/// Refuses a file that does not start as a zip does.
pub(super) fn check_start(file: &File, path: &Path) -> Result<()> {
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start)?;
    let has = |offset: usize, bytes: &[u8]| {
        start.get(offset..).is_some_and(|rest| rest.starts_with(bytes))
    };
    // An ONNX model starts with its small IR version, as protobuf field 1.
    let is_onnx =
        matches!(start[..], [0x08, 1..=0x20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
            || path.extension().is_some_and(|extension| extension == "onnx");
    Err(match () {
        _ if has(0, b"PK\x03\x04") || has(0, b"PK\x05\x06") => return Ok(()),
        _ if start.is_empty() => wrong_file("an empty file", ""),
        _ if has(0, b"version https://git-lfs") => {
            wrong_file("a Git LFS pointer", "fetch the real file with `git lfs pull`, or ")
        }
        _ if has(4, b"ET") => {
            wrong_file("an ExecuTorch .pte, which is already compiled", FROM_SOURCE)
        }
        _ if has(5, b"\0\0\0{") => {
            wrong_file("a safetensors file, which holds only tensors", LOAD_THEN)
        }
        _ if has(0, b"\x1f\x8b") => wrong_file("a gzip file", "unpack it, or "),
        _ if has(0, b"<!DOCTYPE") || has(0, b"<!doctype") || has(0, b"<html") => {
            wrong_file("a web page", "download the file that it links to, or ")
        }
        _ if has(0, b"GGUF") => wrong_file("a GGUF file", FROM_SOURCE),
        _ if matches!(start[..], [0x80, 2..=5, ..]) => {
            wrong_file("a pickle, such as an old torch.save checkpoint", LOAD_THEN)
        }
        _ if is_onnx => wrong_file("an ONNX model", FROM_SOURCE),
        _ => wrong_file("a file of an unknown kind", ""),
    })
}

/// The error for a zip that holds no exported program.
pub(super) fn other_zip(zip: &Zip) -> Error {
    let has_file = |file: &str| zip.names().any(|name| name.rsplit('/').next() == Some(file));
    match () {
        _ if zip.names().any(|name| name.contains("data/aotinductor/")) => {
            wrong_file("an AOTInductor package, which holds machine code and no graph", FROM_SOURCE)
        }
        _ if has_file("archive_format") => wrong_file(
            "what a failed torch.export.save leaves",
            "fix the error that it raised, then ",
        ),
        _ if has_file("constants.pkl") => wrong_file("a TorchScript file", FROM_SOURCE),
        _ if has_file("data.pkl") => wrong_file(
            "a torch.save checkpoint, such as a state_dict, which has no graph",
            LOAD_THEN,
        ),
        _ if zip.names().any(|name| name.ends_with(".pt2")) => {
            wrong_file("a zip with a .pt2 inside it", "unzip it, or ")
        }
        _ => wrong_file("a zip with no exported program in it", ""),
    }
}
