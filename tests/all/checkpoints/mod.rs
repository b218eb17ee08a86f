//! Language models that are built from checkpoints, against transformers' answers.

mod adapters;
mod agreement;
mod bad_input;
mod calibration;
mod chat;
mod commands;
mod encoders;
mod fixture;
mod folders;
mod formats;
mod identity;
mod listening;
mod own_model;
mod parakeet;
mod pickles;
mod positions;
mod quantized;
mod react_native;
mod runners;
mod speech_hosts;
mod tokenizers;
mod tokens;
mod trials;
mod vision;
mod whisper;

use aten_mlx::{DType, Target};

use self::fixture::{CONTEXT, Fixture, TOLERANCE, compiler, load};
use crate::support::{bytes, instructions};

/// Between them, these have every kind of layer.
const KINDS: [&str; 5] = ["phi4", "gemma4", "lfm2", "qwen3_5_moe", "gpt_oss_mxfp4"];

#[test]
fn every_family_gives_transformers_logits() {
    let fixtures = Fixture::all();
    assert!(fixtures.len() > KINDS.len());
    for fixture in fixtures {
        fixture.converse(&mut load(&compiler(), &fixture.folder()), TOLERANCE);
    }
}

#[test]
fn options_leave_the_logits_as_they_are() {
    for fixture in KINDS.map(Fixture::named) {
        let folder = fixture.folder();
        for other in [compiler().optimize(false), compiler().target(Target::V1_3)] {
            fixture.converse(&mut load(&other, &folder), TOLERANCE);
        }
        let first = &fixture.conversations[0];
        let mut model = load(&compiler().all_logits(true), &folder);
        fixture.converse(&mut model, TOLERANCE);
        assert_eq!(model.run("forward", &first.inputs(0..3)).unwrap()[0].shape(), [1, 3, 12]);
        let mut model = load(&compiler().chunk(1), &folder);
        for at in 0..8 {
            assert!(first.error(&mut model, at..at + 1).unwrap() <= TOLERANCE, "{}", fixture.name);
        }
    }
}

#[test]
fn shards_are_one_checkpoint() {
    let fixture = Fixture::named("qwen3_moe");
    fixture.converse(&mut load(&compiler(), &fixture.sharded()), TOLERANCE);
}

#[test]
fn a_half_checkpoint_keeps_its_type_unless_another_is_asked_for() {
    let fixture = Fixture::named("qwen3_5");
    for (dtype, tolerance) in [(DType::F16, 0.03), (DType::BF16, 0.2)] {
        let folder = fixture.folder_in(dtype);
        let mut model = load(&compiler(), &folder);
        fixture.converse(&mut model, tolerance);
        let logits = model.run("forward", &fixture.conversations[0].inputs(0..1)).unwrap();
        assert_eq!(logits[0].dtype(), dtype);
        fixture.converse(&mut load(&compiler().dtype(DType::F32), &folder), TOLERANCE);
    }
}

#[test]
fn a_prompt_is_sorted_by_expert() {
    for name in ["qwen3_moe", "qwen3_5_moe", "gemma4_moe", "gpt_oss", "gpt_oss_mxfp4"] {
        // Otherwise the last layer's experts get one token.
        let compiled = compiler().all_logits(true).compile(Fixture::named(name).folder());
        let pte = bytes(&compiled.unwrap());
        let is_sorted = |line: &String| line.contains("sorted_indices=true");
        assert!(instructions(&pte).iter().any(is_sorted), "{name}");
    }
}

#[test]
fn a_sliding_layer_holds_only_its_window() {
    let folder = Fixture::named("mistral").folder();
    let states = |context| {
        let (sender, lines) = std::sync::mpsc::channel();
        let show = move |_: &str, program: &dyn std::fmt::Display| {
            sender.send(program.to_string()).unwrap()
        };
        compiler().context(context).dump_ir(show).compile(&folder).unwrap();
        let program = lines.recv().unwrap();
        Vec::from_iter(
            program
                .lines()
                .filter(|line| line.starts_with("state") && line.contains("float32"))
                .map(String::from),
        )
    };
    assert!(states(128).iter().any(|line| line.contains("[1, 2, 5, 16]")), "{:?}", states(128));
    assert_eq!(states(CONTEXT as u32), states(128));
}
