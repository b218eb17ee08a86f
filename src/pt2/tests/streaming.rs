//! Reading through a window gives what parsing the whole text gives, or leaves the text to that.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::zip_writer::{CRC, patch};
use super::*;
use crate::pt2::payload::Payloads;
use crate::pt2::trace::Metadata;
use crate::pt2::{outline, read_whole};
use crate::weights::Storage;

fn text_of(model: &str) -> String {
    String::from_utf8(models().0[&format!("models/{model}.json")].clone()).unwrap()
}

/// The graph that a model has with this text, if the window reads it.
#[track_caller]
fn streamed(model: &str, text: impl Into<Vec<u8>>) -> Option<Graph> {
    let payloads = Payloads::open(&open(MODELS).unwrap().zip, Some(model)).unwrap();
    let (json, options) = (Storage::in_memory(text.into()), ReadOptions::default());
    let graph = outline::read(&json, || Ok(&payloads), &options)?;
    let whole = read_whole(model, &json, Ok(&payloads), &options).unwrap();
    assert_eq!(format!("{graph:?}"), format!("{whole:?}"));
    Some(graph)
}

#[test]
fn what_export_writes_is_streamed() {
    for model in open(MODELS).unwrap().model_names() {
        assert!(streamed(&model, text_of(&model)).is_some(), "{model}");
    }
}

#[test]
fn traces_are_found_past_the_first_window() {
    let padded = format!(r#""metadata": {{"note": "{}", "#, "é".repeat(100_000));
    let text = text_of("state").replace(r#""metadata": {"stack"#, &(padded + r#""stack"#));
    let lines = |graph: Graph| -> Vec<_> {
        graph.nodes.iter().map(|node| Metadata::of(&node.source).python_line().unwrap()).collect()
    };
    let expected = lines(read(MODELS, "state").unwrap());
    assert!(text.len() > 200_000 * expected.len());
    assert_eq!(lines(streamed("state", &*text).unwrap()), expected);
    assert_eq!(lines(models().with("models/state.json", text).graph("state").unwrap()), expected);
}

#[test]
fn another_layout_is_parsed_whole() {
    let edits = [
        (r#""nodes": ["#, r#""nodes":["#),
        (r#"], "tensor_values": {"#, r#"], "tensor_values":{"#),
        (r#"], "tensor_values": {"#, r#"], "new": 1, "tensor_values": {"#),
        (r#"}, {"target""#, "},\n{\"target\""),
    ];
    let nodes = read(MODELS, "regions").unwrap().nodes.len();
    for (old, new) in edits {
        assert!(streamed("regions", text_of("regions").replace(old, new)).is_none(), "{new}");
        let graph = models().replace("models/regions.json", old, new).graph("regions");
        assert_eq!(graph.unwrap().nodes.len(), nodes, "{new}");
    }
}

#[test]
fn the_list_of_weights_is_verified_and_may_have_any_layout() {
    const CONFIG: &str = "data/weights/weights_weights_config.json";
    let damaged = patch(models().zip(), CONFIG, CRC, &[1; 4]);
    assert_refused(read(&damaged, "weights"), &[CONFIG, "CRC-32"]);
    let entries = models().replace(CONFIG, r#"}}, ""#, "}},\n\"");
    assert_weights(&entries.graph("weights").unwrap());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// [`streamed`] compares the two.
    #[test]
    fn no_edit_makes_the_two_readers_differ(
        model in prop::sample::select(&["state", "sizes", "regions"]),
        at: Index,
        len in 0..3usize,
        new in r#"[0-9a-z_"{}\[\],: \\-]{0,2}"#,
    ) {
        let mut text = text_of(model).into_bytes();
        let at = at.index(text.len() - len);
        text.splice(at..at + len, new.bytes());
        streamed(model, text);
    }
}
