//! Damaged bytes get an error, or decode to something that encodes again.

use std::sync::LazyLock;

use flatbuffers::{FlatBufferBuilder, field_index_to_field_offset};
use proptest::prelude::*;
use proptest::sample::Index;

use super::every_node::graph_of_every_node;
use super::{graph_of, sample_program, slice};
use crate::ErrorKind;
use crate::wire::program::Program;
use crate::wire::*;

fn check_decoders(bytes: &[u8]) {
    if let Ok(graph) = MLXGraph::decode(bytes) {
        assert_eq!(MLXGraph::decode(&graph.encode()).unwrap(), graph);
    }
    if let Ok(program) = Program::decode(bytes) {
        assert_eq!(Program::decode(&program.encode()).unwrap(), program);
    }
}

#[test]
fn any_one_byte_may_be_damaged() {
    for bytes in [graph_of([slice()]).encode(), sample_program().encode()] {
        for position in 0..bytes.len() {
            for value in [0, 1, 4, 0x7F, 0x80, 0xFF] {
                let mut damaged = bytes.clone();
                damaged[position] = value;
                check_decoders(&damaged);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_node_may_be_damaged(edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| graph_of_every_node().encode());
        let mut bytes = BYTES.clone();
        for (position, value) in edits {
            *position.get_mut(&mut bytes) = value;
        }
        check_decoders(&bytes);
    }
}

#[test]
fn a_truncated_buffer_is_refused() {
    let bytes = MLXGraph { version: Some("123".into()), ..graph_of([slice()]) }.encode();
    for length in 0..bytes.len() {
        let error = MLXGraph::decode(&bytes[..length]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{length} bytes: {error}");
    }
}

/// Encodes the node, and replaces the one byte that has the value `old`.
fn decode_patched(node: OpNode, old: u8, new: u8) -> crate::Error {
    let mut bytes = graph_of([node]).encode();
    let mut matches = bytes.iter_mut().filter(|byte| **byte == old);
    *matches.next().unwrap() = new;
    assert!(matches.next().is_none());
    MLXGraph::decode(&bytes).unwrap_err()
}

#[test]
fn an_unknown_node_is_named_by_its_tag() {
    let error = decode_patched(CummaxNode::default().into(), 137, 250);
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(
        error.to_string(),
        "MLXGraph: instruction_chains: item 0: instructions: item 0: op: \
         unknown OpNode 250: the file is damaged, or from a newer ExecuTorch"
    );
}

#[test]
fn a_missing_required_field_is_named() {
    let (abs, add) = (OpNode::from(AbsNode::default()), OpNode::from(AddNode::default()));
    let error = decode_patched(abs.clone(), abs.tag(), add.tag()).to_string();
    assert!(error.ends_with("AddNode: the required field `out` is missing"), "{error}");
}

#[test]
fn shared_tables_cannot_blow_up() {
    // Four hundred million instructions in 160 kB.
    let slot = field_index_to_field_offset;
    let mut builder = FlatBufferBuilder::new();
    let start = builder.start_table();
    let mut table = builder.end_table(start);
    let start = builder.start_table();
    builder.push_slot_always(slot(0), OpNode::from(NoopNode {}).tag());
    builder.push_slot_always(slot(1), table);
    table = builder.end_table(start);
    for id in [0, 7] {
        let repeats = builder.create_vector(&vec![table; 20_000]);
        let start = builder.start_table();
        builder.push_slot_always(slot(id), repeats);
        table = builder.end_table(start);
    }
    builder.finish(table, None);
    assert_eq!(MLXGraph::decode(builder.finished_data()).unwrap_err().kind(), ErrorKind::Limit);
}
