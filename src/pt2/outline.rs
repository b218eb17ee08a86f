//! Reads a program without holding its JSON, nearly all of which is nodes and types.

use super::ReadOptions;
use super::payload::Payloads;
use super::schema::{self, Program};
use super::signature::Reader;
use super::types::Types;
use super::window::{self, Window};
use crate::error::Result;
use crate::graph::Graph;
use crate::weights::Storage;

/// As Python's `json` writes the keys. Subgraphs have them too, but lie inside the outer nodes.
const NODES: &str = r#""nodes": "#;
const TYPES: &str = r#", "tensor_values": "#;

/// Parses the types, then the outline, which is the text without those two parts, and then each
/// node as it is converted.
///
/// `None` if anything is faulty or not laid out as export writes it; then parse the text whole.
pub(super) fn read<'w>(
    json: &Storage,
    payloads: impl FnOnce() -> Result<&'w Payloads>,
    options: &ReadOptions,
) -> Option<Graph> {
    let mut front = Window::new(json, 0);
    let head = front.through(NODES)?;
    let types_key = window::find_last(json, TYPES)?;
    let mut back = Window::new(json, types_key);
    let mut types = Types::for_text_of(json.len() - types_key);
    back.skip(TYPES)?;
    back.object(|name, text| types.add(name, text))?;
    let outline = head + "[]" + TYPES + "{}" + &back.rest()?;

    let mut program = serde_json::from_str::<Program>(&outline).ok()?.of_known_version().ok()?;
    let graph = &mut program.graph_module.graph;
    (graph.nodes.is_empty() && graph.tensor_values.is_empty()).then_some(())?;
    graph.tensor_values = types;

    let mut nodes = Vec::with_capacity(graph.tensor_values.len());
    let mut reader = Reader::new(&program, json, options).ok()?;
    front.array(|window| {
        let position = window.position();
        let node = window.take(|text| {
            let (node, left) = window::value::<schema::Node>(text)?;
            reader.converter.locate(text, position);
            Some((reader.converter.node(&mut reader.scope, &node), left))
        });
        node?.ok().map(|node| nodes.push(node))
    })?;
    (front.position() == types_key).then_some(())?;
    json.finish(json.len()).ok()?;
    reader.finish(nodes, payloads().ok()?).ok()
}
