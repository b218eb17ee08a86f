//! Weights that `torch.save` wrote.

use std::fs;

use aten_mlx::DType;
use serde_json::{Map, json};
use tempfile::TempDir;

use super::fixture::{Fixture, TOLERANCE, WEIGHTS, compiler, load, write};
use crate::support::unpacked;

fn pickle(name: &str) -> Vec<u8> {
    unpacked(&format!("tests/pickled/{name}.bin.xz"))
}

fn without_weights(fixture: &Fixture) -> TempDir {
    let folder = fixture.folder();
    fs::remove_file(folder.path().join(WEIGHTS)).unwrap();
    folder
}

#[test]
fn shards_of_both_formats_are_one_checkpoint() {
    let fixture = Fixture::named("llama");
    let shard = |name: &str| if name.contains("layers.0") { "before_zips" } else { "zipped" };
    let (folder, names) = (without_weights(&fixture), fixture.shapes.keys());
    let places =
        Map::from_iter(names.map(|name| (name.clone(), format!("{}.bin", shard(name)).into())));
    write(&folder, "pytorch_model.bin.index.json", json!({"weight_map": places}));
    for name in ["before_zips", "zipped"] {
        fs::write(folder.path().join(format!("{name}.bin")), pickle(name)).unwrap();
    }
    fixture.converse(&mut load(&compiler().dtype(DType::F32), &folder), TOLERANCE);
}

#[test]
fn code_and_damage_are_refused() {
    let (folder, old) = (without_weights(&Fixture::named("llama")), pickle("before_zips"));
    for (bytes, expected) in [
        (&pickle("code")[..], "pickled code is never run"),
        (&old[..old.len() - 9], "truncated"),
        (&old[..99], "ends early"),
        (b"<html>", "torch.save did not write it"),
    ] {
        fs::write(folder.path().join("pytorch_model.bin"), bytes).unwrap();
        let message = compiler().compile(&folder).unwrap_err().to_string();
        assert!(message.contains("pytorch_model.bin") && message.contains(expected), "{message}");
    }
}
