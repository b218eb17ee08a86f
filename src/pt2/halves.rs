//! Parses the two large parts of a program's JSON, its nodes and its types, at the same time.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::thread;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::schema::{Program, Types};

/// Less JSON than this is parsed sooner than a thread starts.
pub(super) const LEAST_FOR_A_THREAD: usize = 256 << 10;

/// As Python's `json` writes the keys. Subgraphs have them too, but lie inside the outer nodes.
const NODES: &str = r#""nodes": "#;
const TYPES: &str = r#", "tensor_values": "#;

/// Runs both, side by side if that is `worthwhile` and a thread can be had.
pub(super) fn both<A, B: Send>(
    worthwhile: bool,
    first: impl FnOnce() -> A,
    second: impl Fn() -> B + Sync,
) -> (A, B) {
    thread::scope(|scope| {
        let other = worthwhile.then(|| thread::Builder::new().spawn_scoped(scope, &second).ok());
        let first = first();
        let second = other.flatten().map_or_else(&second, |other| {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        (first, second)
    })
}

/// `None` if the text is short, faulty or not laid out as export writes it; then parse it whole.
///
/// `outline` receives the text without those two parts, which the rest of the program borrows.
pub(super) fn parse<'a>(text: &'a str, outline: &'a OnceLock<String>) -> Option<Program<'a>> {
    (text.len() >= LEAST_FOR_A_THREAD).then_some(())?;
    let nodes_start = text.find(NODES)? + NODES.len();
    let rest = || {
        let types_key = text.rfind(TYPES)?;
        let (types, after) = types(&text[types_key + TYPES.len()..])?;
        let parts = [&text[..nodes_start], "[]", TYPES, "{}", after];
        let mut program: Program =
            serde_json::from_str(outline.get_or_init(|| parts.concat())).ok()?;
        let graph = &mut program.graph_module.graph;
        (graph.nodes.is_empty() && graph.tensor_values.is_empty()).then_some(())?;
        graph.tensor_values = types;
        Some((program, types_key))
    };
    let (nodes, rest) = both(true, || value(&text[nodes_start..]), rest);
    let ((nodes, after_nodes), (mut program, types_key)) = (nodes?, rest?);
    program.graph_module.graph.nodes = nodes;
    (text.len() - after_nodes.len() == types_key).then_some(program)
}

/// The value that the text starts with, and what follows it.
fn value<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, &'a str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// As [`value`]. Most types repeat a recent one, and comparing is far quicker than parsing.
fn types(text: &str) -> Option<(Types<'_>, &str)> {
    const RECENT: usize = 4;
    let (mut types, mut recent) = (Types::default(), VecDeque::<&RawValue>::new());
    let mut rest = text.strip_prefix('{')?;
    loop {
        let (name, after) = value(rest)?;
        rest = after.strip_prefix(": ")?;
        let repeated = recent.iter().find_map(|&ty| Some((ty, rest.strip_prefix(ty.get())?)));
        let (ty, after) = repeated.or_else(|| value(rest))?;
        if repeated.is_none() {
            recent.truncate(RECENT - 1);
            recent.push_front(ty);
        }
        types.insert(name, ty);
        let Some(next) = after.strip_prefix(", ") else {
            return Some((types, after.strip_prefix('}')?));
        };
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(nodes: &str, tensor: &str) -> String {
        format!(
            r#"{{"inputs": [], "outputs": [], "nodes": [{nodes}], "tensor_values": {{"{tensor}": 1}}, "sym_int_values": {{}}}}"#
        )
    }

    /// One node, which holds a subgraph, and enough padding to be split.
    fn program() -> String {
        let (inner, padding) = (graph("", "inner"), " ".repeat(LEAST_FOR_A_THREAD));
        let node = format!(
            r#"{{"target": "cond", "inputs": [{{"name": "", "arg": {{"as_graph": {{"graph": {inner}}}}}}}], "outputs": []}}"#
        );
        let graph = graph(&node, "outer");
        format!(
            r#"{{"graph_module": {{"graph": {graph}, "signature": {{"input_specs": [], "output_specs": []}}}}, "range_constraints": {{}}, "schema_version": {{"major": 8}}}}{padding}"#
        )
    }

    #[test]
    fn the_halves_are_those_of_the_outer_graph() {
        let (text, outline) = (program(), OnceLock::new());
        let graph = parse(&text, &outline).unwrap().graph_module.graph;
        assert_eq!(&*graph.nodes[0].target, "cond");
        assert!(graph.tensor_values.contains_key("outer"));
    }

    #[test]
    fn a_repeated_type_is_found_but_not_a_longer_one() {
        let (found, after) = types(r#"{"a": [1], "b": [1, 2], "c": [1], "d": 3}!"#).unwrap();
        let texts: Vec<_> = found.values().map(|ty| ty.get()).collect();
        assert_eq!((texts, after), (vec!["[1]", "[1, 2]", "[1]", "3"], "!"));
        assert!(types(r#"{"a": 1, "b": 12}"#).is_none());
    }

    #[test]
    fn another_layout_is_left_to_the_whole_parse() {
        let edits = [
            (r#""tensor_values": {"outer""#, r#""tensor_values":{"outer""#),
            (r#""nodes": [{"#, r#""nodes":[{"#),
            (r#"], "tensor_values": {"outer""#, r#"], "new": 1, "tensor_values": {"outer""#),
        ];
        for (old, new) in edits {
            let text = program().replace(old, new);
            assert!(parse(&text, &OnceLock::new()).is_none(), "{new}");
            assert!(serde_json::from_str::<Program>(&text).is_ok(), "{new}");
        }
    }
}
