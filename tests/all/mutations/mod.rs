//! Seeded mutations of every kind of input. `.fuzz/` shares the edits and the targets.

mod bundle;
mod edits;
mod findings;
mod seeds;
mod targets;

use std::path::Path;
use std::{env, fs, panic};

use aten_mlx::Result;
use edits::Edit;
use fastrand::Rng;
use seeds::Seeds;

/// Writes a fuzzer's seeds below `ATEN_MLX_CORPUS`, if that is set.
fn write_corpus(name: &str, seeds: impl FnOnce() -> Seeds) {
    let Some(corpus) = env::var_os("ATEN_MLX_CORPUS") else { return };
    let folder = Path::new(&corpus).join(name);
    fs::create_dir_all(&folder).unwrap();
    for seed in seeds() {
        fs::write(folder.join(format!("seed-{:08x}", crc32fast::hash(&seed))), seed).unwrap();
    }
}

fn survives(name: &str, rounds: u64, seeds: Seeds, edit: Edit, target: fn(&[u8]) -> Result<()>) {
    write_corpus(name, || seeds.clone());
    let mut accepted = 0;
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let mut input = rng.choice(&seeds).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| edit(&mut input, &mut rng, edits::binary));
        let Ok(result) = panic::catch_unwind(|| target(&input)) else {
            let (_, path) = targets::saved(&input).keep().unwrap();
            panic!(
                "round {round}; repeat it with `cargo fuzz run --fuzz-dir .fuzz -s none {name} {path:?}`"
            );
        };
        accepted += u64::from(result.is_ok());
    }
    // Otherwise the edits do nothing, or the inputs stop at the first check.
    assert!((rounds / 50..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

#[test]
fn archive() {
    survives("archive", 300, seeds::archive(), edits::any, targets::archive);
}

#[test]
fn model() {
    write_corpus("model", seeds::single_nodes);
    survives("model", 400, seeds::model(), edits::model, targets::model);
}

#[test]
fn expression() {
    survives("expression", 400, seeds::expression(), edits::expression, targets::expression);
}

#[test]
fn pickle() {
    survives("pickle", 200, seeds::pickle(), edits::pickle, targets::pickle);
}

#[test]
fn pte() {
    write_corpus("pte", seeds::compiled);
    survives("pte", 400, seeds::pte(), edits::pte, targets::pte);
}

#[test]
fn safetensors() {
    survives("safetensors", 400, seeds::safetensors(), edits::safetensors, targets::safetensors);
}

#[test]
fn gguf() {
    survives("gguf", 400, seeds::gguf(), edits::gguf, targets::gguf);
}

#[test]
fn text() {
    survives("text", 400, seeds::text(), edits::any, targets::text);
}
