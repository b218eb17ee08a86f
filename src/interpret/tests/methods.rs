//! Whole files: the boundary of a call, state and control flow.

use super::{assert_fails, ones, scalar, vector};
use crate::serialize::tests::{adder, bytes_of};
use crate::serialize::{Literal, Method, Port};
use crate::weights::Weight;
use crate::wire::*;
use crate::{Array, DType, Interpreter, Result};

const BIAS: Tid = Tid(0);
const X: Tid = Tid(1);
const OUT: Tid = Tid(2);
const STATE: Tid = Tid(3);
const TEMP: Tid = Tid(4);

/// A method from up to 3 rows of 2 floats to the same, with a constant `[1, 2]` and such a buffer.
fn method(chains: Vec<Vec<OpNode>>) -> Method {
    let mut method = adder("forward", &[("bias", Weight::from_array(vector(&[1f32, 2.0])))]);
    let graph = &mut method.graph;
    (graph.num_mutable_buffer_tensors, graph.num_temp_tensors, graph.num_values) = (1, 1, 1);
    graph.tensor_meta.push(graph.tensor_meta[0].clone());
    graph.mutable_buffer_map.push(SlotVariant { idx: STATE.0, ..Default::default() });
    let chain = |nodes: Vec<_>| InstructionChain {
        instructions: nodes.into_iter().map(|op| Instruction { op }).collect(),
    };
    graph.instruction_chains = chains.into_iter().map(chain).collect();
    method
}

fn add(a: Tid, b: Tid, out: Tid) -> OpNode {
    AddNode { a, b, out }.into()
}

fn load(method: Method) -> Interpreter {
    Interpreter::from_bytes(bytes_of(vec![method])).unwrap()
}

fn call(model: &mut Interpreter, inputs: &[Array]) -> Result<Vec<f32>> {
    model.run("forward", inputs)?[0].to_vec()
}

#[test]
fn inputs_are_checked_against_the_signature() {
    let model = &mut load(method(vec![vec![add(X, BIAS, OUT)]]));
    assert_eq!(model.method_names().collect::<Vec<_>>(), ["forward"]);
    assert_fails(model.run("backward", &[]), "the file has [\"forward\"]");
    assert_fails(call(model, &[]), "inputs is 0, but it takes 1");
    assert_fails(call(model, &[vector(&[1i32])]), "input 0: is int32");
    assert_fails(call(model, &[ones(&[2])]), "rank 2");
    assert_fails(call(model, &[ones(&[4, 2])]), "past the bounds [3, 2]");
    assert_fails(call(model, &[ones(&[1, 3])]), "past the bounds [3, 2]");
    assert_fails(call(model, &[ones(&[0, 2])]), "empty");
    assert_eq!(call(model, &[ones(&[2, 2])]).unwrap(), [2.0, 3.0, 2.0, 3.0]);
}

#[test]
fn results_are_cast_and_must_fit_the_signature() {
    let mut method = method(vec![vec![add(X, BIAS, OUT)]]);
    method.outputs[0] = Port::Tensor { dtype: DType::I64, sizes: vec![1, 2], dynamic: false };
    let mut model = load(method);
    let expected = Array::from_slice(&[1, 2], &[2i64, 3]).unwrap();
    assert_eq!(model.run("forward", &[ones(&[1, 2])]).unwrap(), [expected]);
    assert_fails(model.run("forward", &[ones(&[2, 2])]), "output 0: has shape [2, 2]");
}

#[test]
fn frozen_values_are_compared_and_returned() {
    let literals = [Literal::Int(7), Literal::None, Literal::Bool(true), Literal::Float(0.1)];
    let ports = literals.map(Port::Fixed).to_vec();
    let (name, graph) = ("forward".into(), MLXGraph::default());
    let mut model =
        load(Method { name, inputs: ports.clone(), outputs: ports, graph, constants: Vec::new() });
    let mut run = |int: i64, flag: bool, float: f32| {
        model.run("forward", &[scalar(int), scalar(flag), scalar(float)])
    };
    assert_eq!(run(7, true, 0.1).unwrap(), [scalar(7i64), scalar(true), scalar(0.1f64)]);
    assert_fails(run(8, true, 0.1), "input 0: is 8, but the export froze it at 7");
    assert_fails(run(7, false, 0.1), "input 1");
    assert_fails(run(7, true, 0.2), "input 2");
}

#[test]
fn the_init_chain_runs_once_and_state_persists() {
    let step = vec![add(STATE, BIAS, STATE), add(X, STATE, OUT)];
    let mut method = method(vec![step, vec![add(STATE, BIAS, STATE)]]);
    method.graph.init_chain_idx = 1;
    let model = &mut load(method);
    assert_eq!(call(model, &[ones(&[1, 2])]).unwrap(), [3.0, 5.0]);
    assert_eq!(call(model, &[ones(&[1, 2])]).unwrap(), [4.0, 7.0]);
}

#[test]
fn an_integer_input_picks_a_branch_and_must_be_the_one_in_the_file() {
    let branch = IfNode { cond: Vid(0).into(), then_chain_idx: 1, else_chain_idx: 2 };
    let mut method = method(vec![vec![branch.into()], vec![], vec![add(X, X, OUT)]]);
    method.inputs.push(Port::Int);
    method.graph.input_map.push(SlotVariant { idx: 0, slot_type: SlotType::IntValueSlot });
    let mut other_way = method.clone();
    other_way.graph.instruction_chains.swap(1, 2);
    let run = |method, condition| call(&mut load(method), &[ones(&[1, 2]), condition]);
    assert_eq!(run(method.clone(), scalar(0i64)).unwrap(), [2.0, 2.0]);
    assert_fails(run(other_way, scalar(0i64)), "t2 is read before it is set");
    assert_fails(run(method.clone(), scalar(5i64)), "froze it at 0");
    assert_fails(run(method, scalar(0i32)), "0-d int64");
}

#[test]
fn a_scan_stacks_its_outputs() {
    let (originals, sliced, outputs, carry) = (vec![X], vec![TEMP], vec![OUT], vec![STATE]);
    let scan = ScanNode { originals, sliced, outputs, carry, body_chain_idx: 1, scan_axis: 0 };
    let body = vec![add(STATE, TEMP, STATE), add(STATE, BIAS, OUT)];
    let model = &mut load(method(vec![vec![scan.into()], body]));
    assert_eq!(call(model, &[ones(&[2, 2])]).unwrap(), [2.0, 3.0, 3.0, 4.0]);
}

#[test]
fn unsafe_uses_of_slots_and_views_fail() {
    let fails = |nodes, cause| {
        assert_fails(call(&mut load(method(vec![nodes])), &[ones(&[2, 2])]), cause);
    };
    fails(vec![add(X, X, BIAS)], "only the init chain");
    fails(vec![add(X, X, X)], "rebinding the input");
    fails(vec![add(X, X, Tid(5))], "no slot t5");
    fails(vec![IdCopyNode { x: X, out: STATE }.into()], "view of the input");
    fails(vec![SliceUpdateNode { dst: BIAS, ..Default::default() }.into()], "update a constant");
    fails(vec![IfNode::default().into()], "nest more than");
    let [axis, start, stop] = [1, -1, -3].map(IntOrVid::Literal);
    let flip = SliceNode { x: X, out: TEMP, axis, start, stop, step: -1 };
    fails(vec![flip.into(), SortNode { x: TEMP, out: OUT, axis: 1 }.into()], "reversed view");
}

#[test]
fn no_damaged_byte_causes_a_panic_or_an_internal_error() {
    let whole = bytes_of(vec![method(vec![vec![add(X, BIAS, OUT)]])]);
    let mut failures = 0;
    for (at, flipped) in (0..whole.len()).flat_map(|at| [(at, 0x01), (at, 0x80)]) {
        let mut bytes = whole.clone();
        bytes[at] ^= flipped;
        let model = Interpreter::from_bytes(bytes);
        if let Err(error) = model.and_then(|mut model| model.run("forward", &[ones(&[1, 2])])) {
            assert_ne!(error.kind(), crate::ErrorKind::Internal, "byte {at}: {error}");
            failures += 1;
        }
    }
    assert!(failures > 100, "{failures}");
}
