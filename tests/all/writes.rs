//! The instructions that writes and states become.

use aten_mlx::Compiler;

use crate::recorded::program;
use crate::support::nodes;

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

#[test]
fn a_view_or_copy_that_nothing_can_tell_apart_costs_nothing() {
    assert!(!nodes_of("writes", "copy_of_an_input").contains(&"If".into()));
}

#[test]
fn methods_that_write_buffers_of_one_name_get_a_warning() {
    let warnings = |[first, second]: [(&str, &str); 2]| {
        let (first, second) = (program(first.0, first.1), program(second.0, second.1));
        let methods = Compiler::new().methods().archive_as("prefill", first.pt2()).unwrap();
        methods.archive_as("decode", second.pt2()).unwrap().finish().unwrap().warnings().to_vec()
    };
    let stateful = ("state", "starts_elsewhere");
    for other in [stateful, ("state", "overwritten_before_it_is_read")] {
        let [warning] = &warnings([other, stateful])[..] else { panic!("{other:?}") };
        assert!(warning.contains(r#""prefill" and "decode""#), "{warning}");
        assert!(warning.contains("held0\""), "{warning}");
    }
    assert!(warnings([stateful, ("writes", "one_slice")]).is_empty());
}
