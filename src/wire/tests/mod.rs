mod every_node;
mod malformed;
mod pins;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::*;

fn graph_of(nodes: impl IntoIterator<Item = OpNode>) -> MLXGraph {
    let instructions = nodes.into_iter().map(|op| Instruction { op }).collect();
    MLXGraph { instruction_chains: vec![InstructionChain { instructions }], ..Default::default() }
}

fn slice() -> OpNode {
    let (start, stop) = (IntOrVid::Literal(-3), IntOrVid::Vid(Vid(7)));
    SliceNode { x: Tid(1), out: Tid(2), start, stop, ..Default::default() }.into()
}

fn sample_program() -> program::Program {
    use program::*;
    let tensor = Tensor {
        scalar_type: 6,
        sizes: vec![2, 3],
        dim_order: vec![0, 1],
        shape_dynamism: TensorShapeDynamism::DynamicBound,
        allocation_info: Some(AllocationDetails::default()),
        ..Default::default()
    };
    let values = [
        Some(tensor.into()),
        Some(Null {}.into()),
        Some(String { string_val: Some("naïve\0".into()) }.into()),
        Some(DoubleList { items: vec![f64::NAN, -0.0] }.into()),
        Some(BoolList { items: vec![true, false, true] }.into()),
        None,
    ];
    let plan = ExecutionPlan {
        name: Some("forward".into()),
        values: values.into_iter().map(|val| EValue { val }).collect(),
        non_const_buffer_sizes: vec![0, i64::MAX],
        ..Default::default()
    };
    Program {
        execution_plan: vec![plan],
        segments: vec![DataSegment { offset: u64::MAX, size: 5 }],
        ..Default::default()
    }
}

#[test]
fn containers_round_trip_under_their_identifiers() {
    let bytes = sample_program().encode();
    assert_eq!(&bytes[4..8], b"ET12");
    assert_eq!(program::Program::decode(&bytes).unwrap(), sample_program());

    let weights = flat_tensor::FlatTensor { version: 3, ..Default::default() };
    assert_eq!(flat_tensor::FlatTensor::decode(&weights.encode()).unwrap(), weights);
    let error = program::Program::decode(&weights.encode()).unwrap_err();
    assert_eq!(error.to_string(), r#"Program: the file identifier is "FT01", not "ET12""#);
}

#[test]
fn inline_data_is_aligned_to_16_bytes() {
    for length in 4..40 {
        let mut program = sample_program();
        let data = vec![0xAB; length];
        program.backend_delegate_data.push(program::BackendDelegateInlineData { data });
        let start = program.encode().iter().position(|&byte| byte == 0xAB).unwrap();
        assert_eq!(start % 16, 0, "{length} bytes");
    }
}

#[test]
fn values_that_look_absent_survive() {
    let graph = graph_of([
        ARangeNode { scalar_type: Some(0), ..Default::default() }.into(),
        ARangeNode { scalar_type: None, ..Default::default() }.into(),
        AddmmNode { alpha: 0.0, bias: Some(Tid(0)), ..Default::default() }.into(),
        PadNode { constant_value: -0.0, ..Default::default() }.into(),
        FullNode { v: FloatOrVid::Literal(-0.0), ..Default::default() }.into(),
        TakeNode { index: IntOrVidOrTid::Vid(Vid(0)), ..Default::default() }.into(),
        RopeNode { offset: VidOrTid::Tid(Tid(0)), ..Default::default() }.into(),
    ]);
    assert_eq!(MLXGraph::decode(&graph.encode()).unwrap(), graph);
}

#[test]
fn defaults_are_the_schemas() {
    assert_eq!(MLXGraph::default().init_chain_idx, -1);
    assert_eq!(RopeNode::default().base, 500_000.0);
    assert!(CumsumNode::default().inclusive);
    assert_eq!(SlotVariant::default().slot_type, SlotType::TensorSlot);
}

#[test]
fn floats_compare_by_their_bits() {
    let nodes = [f32::NAN, f32::NAN, 0.0, -0.0].into_iter().flat_map(|value| {
        let pad = PadNode { constant_value: value, ..Default::default() };
        let full = FullNode { v: FloatOrVid::Literal(value.into()), ..Default::default() };
        [OpNode::from(pad), full.into()]
    });
    assert_eq!(nodes.collect::<HashSet<_>>().len(), 6);
}

#[test]
fn a_hash_depends_on_operands_but_not_on_results() {
    let hasher = RandomState::new();
    let hash = |x, out| {
        hasher.hash_one(OpNode::from(PadNode { x: Tid(x), out: Tid(out), ..Default::default() }))
    };
    assert_eq!(hash(1, 2), hash(1, 3));
    assert_ne!(hash(1, 3), hash(2, 3));
}

#[test]
fn text_leaves_out_absent_fields() {
    assert_eq!(slice().to_string(), "t2 = Slice x=t1 axis=0 start=-3 stop=v7 step=1");
    let text = |node: OpNode| node.to_string();
    assert_eq!(text(SumNode::default().into()), "t0 = Sum x=t0 keepdims=false");
    assert_eq!(text(ClipNode::default().into()), "t0 = Clip x=t0");
    assert_eq!(text(ReshapeNode::default().into()), "t0 = Reshape x=t0 shape=[]");
}

#[test]
fn tables_are_counted_as_the_verifier_counts_them() {
    // The root and the chain, then two for each instruction and one for each IntOrVid.
    assert_eq!(graph_of([slice(), NoopNode {}.into()]).table_count(), 2 + (2 + 3) + 2);
}

#[test]
fn the_densest_graph_is_within_the_decoders_budget() {
    let graph = graph_of(vec![NoopNode {}.into(); 100_000]);
    assert!(MLXGraph::decode(&graph.encode()).unwrap() == graph);
}
