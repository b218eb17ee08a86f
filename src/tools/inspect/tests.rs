use serde_json::json;

use super::*;
use crate::DType;
use crate::ir::node;
use crate::serialize::tests::{adder, bytes_of};
use crate::serialize::{Literal, Method, Port};
use crate::weights::Weight;
use crate::wire::delegate::{FlipNode, Instruction, InstructionChain, MLXGraph};
use crate::wire::{IntOrVid, OpNode, Tid, Vid};

fn model(method: &str, constant: &str) -> Method {
    adder(method, &[(constant, Weight::from_bytes(DType::F32, &[2], vec![0; 8]).unwrap())])
}

fn inspect(methods: Vec<Method>) -> Inspection {
    Inspection::from_bytes(bytes_of(methods)).unwrap()
}

#[test]
fn the_text_shows_signatures_counts_and_instructions() {
    let constant = Method {
        name: "get_max_seq_len".into(),
        inputs: Vec::new(),
        outputs: vec![Port::Fixed(Literal::Int(2048))],
        graph: MLXGraph::default(),
        constants: Vec::new(),
    };
    let text = inspect(vec![model("forward", "bias"), constant]).with_listing().to_string();
    let expected = r#"weights         8 B in 1 tensor
state           0.0 MiB
memory          0.0 MiB, and a call's activations
runs on         ExecuTorch 1.3 and later

method forward
  input 0       float32[3, 2] at most
  output 0      float32[3, 2] at most
  host memory   64 B
  delegates     0

method get_max_seq_len
  output 0      2048 (fixed)
  host memory   0 B

delegate 0: MLXBackend
  slots         1 constant, 1 input, 1 output, 0 state, 0 temporary, 0 integer
  constants     8 B
  chains        1
  instructions  1
  kernels       1
  launches      1
  host waits    0
  activations   about 24 B at peak
  nodes         1 Add

  constant t0: float32[2] "forward/bias"
  input t1: float32[3, 2]
  output t2: float32[3, 2]
  chain 0 (main):
    t2 = Add a=t0 b=t1

no problem found for ExecuTorch 1.6
"#;
    assert_eq!(text.split_once('\n').unwrap().1, expected);
}

#[test]
fn the_newest_node_sets_the_oldest_release() {
    let mut method = model("forward", "bias");
    let flip = Instruction { op: FlipNode::default().into() };
    method.graph.instruction_chains[0].instructions.push(flip);
    let inspection = inspect(vec![method]);
    assert_eq!(inspection.oldest_release(), Target::V1_5);
    let json: serde_json::Value = serde_json::from_str(&inspection.to_json().unwrap()).unwrap();
    assert_eq!(json["oldest_release"], "1.5");
    assert_eq!(json["delegates"][0]["nodes"], json!({"Add": 1, "Flip": 1}));
    let input = json!({"kind": "tensor", "dtype": "float32", "sizes": [3, 2], "dynamic": true});
    assert_eq!(json["methods"][0]["inputs"], json!([input]));
}

#[test]
fn a_missing_workaround_sets_the_oldest_release() {
    let oldest = |nodes: &[OpNode]| {
        let mut method = model("forward", "bias");
        let added = nodes.iter().map(|op| Instruction { op: op.clone() });
        method.graph.instruction_chains[0].instructions.extend(added);
        inspect(vec![method]).oldest_release()
    };
    let (x, out) = (Tid(2), Tid(2));
    let (reverse, sort) = (node!(SliceNode { x, out, step: -1 }), node!(SortNode { x, out }));
    assert_eq!(oldest(&[reverse.clone(), sort.clone()]), Target::V1_5);
    assert_eq!(oldest(&[reverse, node!(ContiguousNode { x, out }), sort]), Target::V1_3);
    assert_eq!(oldest(&[node!(AnyNode { x, out })]), Target::V1_5);
}

/// The delegate's JSON, with these nodes after `t2 = t0 + t1`, which takes 24 bytes.
fn cost_with(nodes: Vec<OpNode>) -> serde_json::Value {
    let mut method = model("forward", "bias");
    (method.graph.num_temp_tensors, method.graph.num_values) = (2, 1);
    let chain = &mut method.graph.instruction_chains[0].instructions;
    chain.extend(nodes.into_iter().map(|op| Instruction { op }));
    let json: serde_json::Value =
        serde_json::from_str(&inspect(vec![method]).to_json().unwrap()).unwrap();
    let cost = &json["delegates"][0];
    json!([cost["kernels"], cost["host_waits"], cost["peak_activation_bytes"]])
}

#[test]
fn views_are_free_and_a_slot_pins_its_last_value() {
    let flat = node!(ReshapeNode { x: Tid(2), out: Tid(3), shape: vec![IntOrVid::Literal(-1)] });
    assert_eq!(cost_with(vec![flat]), json!([1, 0, 24]));
    let exp = |x, out| node!(ExpNode { x: Tid(x), out: Tid(out) });
    assert_eq!(cost_with(vec![exp(2, 2), exp(2, 2)]), json!([3, 0, 48]));
    assert_eq!(cost_with(vec![exp(2, 3), exp(3, 4), exp(4, 2)]), json!([4, 0, 72]));
}

#[test]
fn a_size_from_data_is_unknown_unless_an_axis_bounds_it() {
    let item = node!(ItemIntNode { x: Tid(2), out: Vid(0) });
    let ([zero, one], stop) = ([0, 1].map(IntOrVid::Literal), IntOrVid::Vid(Vid(0)));
    let range = node!(ARangeNode { out: Tid(3), start: zero, stop, step: one });
    assert_eq!(cost_with(vec![item.clone(), range]), json!([3, 1, null]));
    let rows = node!(SliceNode { x: Tid(2), out: Tid(3), axis: zero, start: zero, stop, step: 1 });
    let exp = node!(ExpNode { x: Tid(3), out: Tid(3) });
    assert_eq!(cost_with(vec![item, rows, exp]), json!([3, 1, 48]));
}

#[test]
fn launches_follow_one_call() {
    let (x, out) = (Tid(2), Tid(2));
    let gelu = |kind: &str| node!(GeluNode { x, out, approximate: kind.into() });
    let branch = |then_chain_idx, else_chain_idx| node!(IfNode { then_chain_idx, else_chain_idx });
    let failure = node!(DequantizeNode { mode: "check failed: never".into() });
    let others = [vec![gelu("none")], vec![gelu("tanh")], vec![], vec![gelu("none"), failure]];
    let launches = |op: OpNode| {
        let mut method = model("forward", "bias");
        let chains = &mut method.graph.instruction_chains;
        chains[0].instructions = vec![Instruction { op }];
        for nodes in others.clone() {
            let instructions = nodes.into_iter().map(|op| Instruction { op }).collect();
            chains.push(InstructionChain { instructions });
        }
        cost::Cost::of(&method.graph).launches
    };
    assert_eq!(launches(node!(SiluNode { x, out })), 2);
    assert_eq!(
        [branch(1, 3), branch(1, 2), branch(2, 1), branch(3, 4)].map(launches),
        [5, 9, 9, 0]
    );
    assert_eq!(launches(node!(ScanNode { body_chain_idx: 1 })), 5);
    assert_eq!([branch(0, 0), branch(9, 3)].map(launches), [0, 0]);
}

#[test]
fn names_stay_plain_text() {
    let name = "a\x1b[2J\nmethod b\u{202e}";
    let inspection = inspect(vec![model(name, name)]).with_listing();
    let text = inspection.to_string();
    assert!(text.contains(r"method a\u{1b}[2J\nmethod b\u{202e}"), "{text}");
    assert!(text.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{text}");
    assert!(inspection.method_names().eq([name]));
}

#[test]
fn a_corrupt_byte_anywhere_is_no_panic() {
    let whole = bytes_of(vec![model("forward", "bias")]);
    let mut refused = 0;
    for (position, flip) in (0..whole.len()).flat_map(|position| [(position, 1), (position, 255)]) {
        let mut bytes = whole.clone();
        bytes[position] ^= flip;
        match Inspection::from_bytes(bytes) {
            Ok(inspection) => {
                assert!(inspection.to_dot().ends_with("}\n"));
                assert!(inspection.with_listing().to_string().starts_with("file"));
            }
            Err(error) => {
                assert_ne!(error.kind(), crate::ErrorKind::Internal, "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 100);
}
