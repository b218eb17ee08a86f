//! The instructions that writes and states become.

use aten_mlx::{Compiler, Inspection};
use serde_json::Value;

use crate::recorded::program;
use crate::support::{bytes, nodes};

fn nodes_of(topic: &str, name: &str) -> Vec<String> {
    let mut all = nodes(&program(topic, name).compile());
    all.retain(|node| node != "IdCopy");
    all
}

#[test]
fn writing_back_costs_at_most_one_update() {
    assert_eq!(nodes_of("writes", "one_slice"), ["SliceUpdate"]);
    assert_eq!(nodes_of("writes", "whole_tensor"), ["Add"]);
}

#[test]
fn only_a_start_that_is_read_and_not_zero_is_chosen() {
    assert_eq!(nodes_of("state", "starts_at_zero"), ["Add", "Multiply"]);
    assert_eq!(nodes_of("state", "overwritten_before_it_is_read"), ["Multiply"]);
    assert!(nodes_of("state", "starts_elsewhere").contains(&"Where".into()));
}

#[test]
fn a_state_is_never_the_memory_of_an_input() {
    let all = nodes_of("state", "keeps_a_view_of_the_input");
    assert!(all.contains(&"Maximum".into()) && all.ends_with(&["Where".into()]), "{all:?}");
}

#[test]
fn one_output_waits_for_all_pending_states() {
    let all = nodes_of("state", "updates_that_no_output_reads");
    let anchor = all.iter().skip_while(|node| *node != "Concatenate");
    assert_eq!(anchor.filter(|node| *node == "Where").count(), 1, "{all:?}");
}

/// The host memory of `forward`, which a written input is no part of, and its last delegate's length.
fn planned_and_last(pte: Vec<u8>) -> (Value, Value) {
    let json = Inspection::from_bytes(pte).unwrap().to_json().unwrap();
    let facts: Value = serde_json::from_str(&json).unwrap();
    let last = facts["delegates"].as_array().unwrap().last().unwrap();
    (facts["methods"][0]["planned_bytes"].clone(), last["instructions"].clone())
}

#[test]
fn an_input_that_only_some_sizes_write_is_written_back() {
    let pte = program("writes", "copy_of_an_input").compile();
    assert_eq!(planned_and_last(pte).0, 48);
}

#[test]
fn a_last_delegate_writes_the_inputs_of_a_method_with_kernels() {
    let program = program("writes", "input_around_a_softmax");
    let pte = bytes(&Compiler::new().keep_on_cpu("softmax").compile(program.pt2()).unwrap());
    program.run(pte.clone()).unwrap();
    // Two outputs, the softmax and two new values; the last delegate only hands those on.
    assert_eq!(planned_and_last(pte), ((5 * 48).into(), 0.into()));
}
