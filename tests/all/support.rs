//! Looks into compiled programs.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use aten_mlx::{Compiled, Inspection};
use serde_json::Value;

/// How the compiler refuses a node whose types do not fit together.
pub const WRONG_HANDLER: &str = "the graph is damaged, or the op's handler is wrong";

/// A path below the crate's root.
pub fn in_crate(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn write_zip(path: &Path, entries: impl IntoIterator<Item = (String, impl AsRef<[u8]>)>) {
    let mut archive = rawzip::ZipArchiveWriter::new(File::create(path).unwrap());
    for (name, data) in entries {
        let (mut entry, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(data.as_ref()).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
}

/// The `.pte` file.
pub fn bytes(compiled: &Compiled) -> Vec<u8> {
    let mut bytes = Vec::new();
    compiled.write(&mut bytes).unwrap();
    bytes
}

/// What `inspect --json` says of the file's one delegate, with the listing.
pub fn delegate(pte: &[u8]) -> Value {
    let json = Inspection::from_bytes(pte.to_vec()).unwrap().with_listing().to_json().unwrap();
    let mut summary: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(summary["delegates"].as_array().unwrap().len(), 1);
    summary["delegates"][0].take()
}

/// The instructions of every chain, each as `t2 = Add a=t0 b=t1`, without the branches and failures
/// of checks.
pub fn instructions(pte: &[u8]) -> Vec<String> {
    let delegate = delegate(pte);
    let listing = delegate["listing"].as_array().unwrap().iter().filter_map(Value::as_str);
    let (mut chain, mut failures, mut kept) = ("", Vec::new(), Vec::new());
    for line in listing {
        match line.strip_prefix("  ") {
            None => chain = line.trim_start_matches("chain ").trim_end_matches(':'),
            Some(line) if line.contains("mode=\"check failed: ") => failures.push(chain),
            Some(line) => kept.push(line),
        }
    }
    let is_check = |line: &str| {
        let otherwise = line.split_once("else_chain_idx=").map_or("0", |(_, chain)| chain);
        line.starts_with("If ") && failures.contains(&otherwise)
    };
    kept.into_iter().filter(|line| !is_check(line)).map(String::from).collect()
}

/// The kind of each instruction, as `Add`.
pub fn nodes(pte: &[u8]) -> Vec<String> {
    let kind = |line: &String| {
        let call = line.split_once(" = ").map_or(line.as_str(), |(_, call)| call);
        call.split(' ').next().unwrap().to_owned()
    };
    instructions(pte).iter().map(kind).collect()
}

/// How many slots hold neither a constant, an input, an output nor state.
pub fn temporaries(pte: &[u8]) -> u64 {
    delegate(pte)["slots"]["temporaries"].as_u64().unwrap()
}

/// The contents of an `.xz` file of the crate.
pub fn unpacked(path: &str) -> Vec<u8> {
    let (file, mut bytes) = (std::fs::File::open(in_crate(path)).unwrap(), Vec::new());
    std::io::Read::read_to_end(&mut lzma_rust2::XzReader::new(file, false), &mut bytes).unwrap();
    bytes
}
