//! Each test damages `t2 = t0 + t1`, where t0 is a constant, t1 the input and t2 the output.

use crate::ir::node;
use crate::serialize::tests::damaged;
use crate::wire::program::{self, ExecutionPlan, InstructionArguments, KernelTypes};
use crate::wire::*;
use crate::{Inspection, Target};

type Change<'a> = &'a dyn Fn(&mut MLXGraph, &mut ExecutionPlan);

fn inspect(change: impl FnOnce(&mut MLXGraph, &mut ExecutionPlan)) -> Inspection {
    Inspection::from_bytes(damaged(change)).unwrap()
}

/// Chain 0 is the main one. There are the temporaries t3 and t4, and the integers v0 and v1.
fn set_chains(graph: &mut MLXGraph, chains: Vec<Vec<OpNode>>) {
    let chain = |nodes: Vec<OpNode>| InstructionChain {
        instructions: nodes.into_iter().map(|op| Instruction { op }).collect(),
    };
    (graph.num_temp_tensors, graph.num_values) = (2, 2);
    graph.instruction_chains = chains.into_iter().map(chain).collect();
}

fn with_chains(chains: Vec<Vec<OpNode>>) -> Inspection {
    inspect(|graph, _| set_chains(graph, chains))
}

/// Makes t3 a state.
fn add_state(graph: &mut MLXGraph) {
    graph.num_mutable_buffer_tensors = 1;
    graph.mutable_buffer_map.push(SlotVariant { idx: 3, slot_type: SlotType::TensorSlot });
    graph.tensor_meta.push(graph.tensor_meta[0].clone());
}

fn exp(x: u32, out: u32) -> OpNode {
    node!(ExpNode { x: Tid(x), out: Tid(out) })
}

fn size() -> OpNode {
    node!(SymSizeNode { a: Tid(1), out: Vid(0) })
}

fn branch(then_chain_idx: u32, else_chain_idx: u32) -> OpNode {
    node!(IfNode { cond: Vid(0).into(), then_chain_idx, else_chain_idx })
}

#[track_caller]
fn expect(inspection: Inspection, fragments: &[&str]) {
    let problems = inspection.problems();
    assert_eq!(problems.len(), fragments.len(), "{problems:#?}");
    for (problem, fragment) in problems.iter().zip(fragments) {
        assert!(problem.contains(fragment), "no {fragment:?} in {problem:?}");
    }
}

#[test]
fn a_slot_must_exist_and_be_written_before_it_is_read() {
    let main = |nodes| with_chains(vec![nodes]);
    expect(main(vec![exp(1, 3), exp(3, 2)]), &[]);
    expect(
        main(vec![exp(3, 2), exp(1, 3)]),
        &["delegate 0, chain 0, instruction 0 (Exp): t3 can be read before it is written"],
    );
    let sum = node!(AddIntNode { a: Vid(1).into(), out: Vid(2) });
    expect(main(vec![sum, exp(1, 2)]), &["there is no slot v2", "v1 can be read before"]);
    expect(main(vec![exp(5, 6), exp(1, 2)]), &["there is no slot t5", "there is no slot t6"]);
    expect(main(vec![exp(1, 3)]), &["delegate 0, output 0: a call can end without writing t2"]);
}

#[test]
fn a_node_may_not_write_an_input_or_allocate_past_the_cap() {
    let (out, many, one) = (Tid(3), IntOrVid::Literal(2_000_000_000), IntOrVid::Literal(1));
    for (node, fragment) in [
        (exp(0, 1), "rebinding the input t1"),
        (node!(ARangeNode { out, stop: many, step: one }), "takes 8000000000 bytes"),
        (node!(ARangeNode { out, stop: one }), "the step is zero"),
        (node!(RandomBitsNode { out, shape: vec![many] }), "takes 8000000000 bytes"),
        (node!(GatherNode { out, slice_sizes: vec![1, 0] }), "takes 0 bytes"),
    ] {
        expect(with_chains(vec![vec![node, exp(1, 2)]]), &[fragment]);
    }
}

#[test]
fn only_what_both_branches_write_counts() {
    let after = |then, other| with_chains(vec![vec![size(), branch(1, 2), exp(3, 2)], then, other]);
    expect(after(vec![exp(1, 3)], vec![exp(0, 3)]), &[]);
    expect(after(vec![exp(1, 3)], vec![]), &["chain 0, instruction 2 (Exp): t3 can be read"]);
    expect(
        after(vec![exp(1, 4), exp(4, 3)], vec![exp(4, 3)]),
        &["chain 2, instruction 0 (Exp): t4"],
    );
    expect(with_chains(vec![vec![size(), branch(1, 7)], vec![exp(1, 2)]]), &["no chain 7"]);
    let fixed = node!(IfNode { cond: IntOrVid::Literal(1), then_chain_idx: 1, else_chain_idx: 7 });
    expect(with_chains(vec![vec![fixed], vec![exp(1, 2)]]), &[]);
}

#[test]
fn a_scan_sets_its_slices_and_needs_its_outputs() {
    let scan = |originals: &[Tid], body| {
        let (originals, sliced, outputs) = (originals.to_vec(), vec![Tid(3)], vec![Tid(2)]);
        with_chains(vec![
            vec![node!(ScanNode { originals, sliced, outputs, body_chain_idx: 1 })],
            body,
        ])
    };
    expect(scan(&[Tid(1)], vec![exp(3, 2)]), &[]);
    expect(scan(&[Tid(1)], vec![exp(3, 4)]), &["(Scan): t2 can be read"]);
    expect(scan(&[Tid(1)], vec![exp(4, 2), exp(3, 4)]), &["chain 1, instruction 0 (Exp): t4"]);
    expect(scan(&[], vec![exp(1, 2)]), &["it needs operands"]);
}

#[test]
fn the_init_chain_has_no_inputs_and_leaves_only_constants_and_state() {
    let with_init = |init, main| {
        inspect(|graph, _| {
            set_chains(graph, vec![main, init]);
            add_state(graph);
            graph.init_chain_idx = 1;
        })
    };
    expect(with_init(vec![exp(3, 0), exp(0, 3)], vec![exp(3, 2)]), &[]);
    expect(with_init(vec![exp(1, 3)], vec![exp(3, 2)]), &["chain 1, instruction 0 (Exp): t1"]);
    expect(with_init(vec![exp(0, 4)], vec![exp(4, 2)]), &["chain 0, instruction 0 (Exp): t4"]);
    expect(with_init(vec![], vec![exp(1, 0), exp(0, 2)]), &["only the init chain may write"]);
    let update = node!(SliceUpdateNode { dst: Tid(0), update: Tid(0), out: Tid(4) });
    expect(with_init(vec![update], vec![exp(1, 2)]), &["cannot update a constant"]);
}

#[test]
fn shared_and_recursive_chains_are_checked_quickly() {
    let tower = |height: u32| {
        let levels = (1..height).map(|next| vec![size(), branch(next, next), branch(next, next)]);
        with_chains(levels.chain([vec![exp(1, 2)]]).collect())
    };
    expect(tower(64), &[]);
    assert!(tower(64).to_dot().len() < 100_000);
    assert!(tower(5000).problems()[0].contains("chains nest more than 64 deep"));
    let looped = with_chains(vec![vec![size(), branch(0, 1)], vec![exp(1, 2)]]);
    assert!(looped.to_dot().contains("chain 0 is not drawn here"));
    expect(looped, &["instruction 1 (If): chain 0 runs itself"]);
    let tangled = inspect(|graph, _| {
        let split = node!(SplitNode { x: Tid(1), outs: (2..2000).map(Tid).collect() });
        set_chains(graph, vec![[vec![size()], vec![branch(1, 1); 2000]].concat(), vec![split]]);
        graph.num_temp_tensors = 2000;
    });
    expect(tangled, &["run from too many places"]);
}

#[test]
fn what_fails_a_load_is_found() {
    let dim = |value| ShapeDim { value, ..Default::default() };
    let state = |graph: &mut MLXGraph, shape| {
        add_state(graph);
        graph.tensor_meta[3].shape = shape;
    };
    let cases: [(Change, &str); 16] = [
        (
            &|g, _| g.tensor_meta[0].shape[0].value = 3,
            "\"forward/bias\": it has 8 bytes, but float32[3]",
        ),
        (&|g, _| g.tensor_meta[0].shape[0].value = -1, "its shape is not static"),
        (&|g, _| g.tensor_meta[0].scalar_type = 7, "no scalar type 7"),
        (&|g, _| g.tensor_meta.clear(), "constant t0: it has no type"),
        (&|g, _| g.named_slots.clear(), "constant t0: it has no name"),
        (&|g, _| g.version = Some("2.0".into()), "version \"2.0\""),
        (&|g, _| g.main_chain_idx = 1, "main chain: there is no chain 1"),
        (&|g, _| g.init_chain_idx = 9, "init chain: there is no chain 9"),
        (&|g, _| g.num_temp_tensors = u32::MAX, "4294967298 tensor slots"),
        (&|g, _| g.num_values = 1_000_001, "1000001 integer slots"),
        (&|g, _| g.tensor_meta[2].shape = vec![dim(1); 17], "t2: a tensor has 17 dimensions"),
        (&|g, _| g.tensor_meta[1].shape[0].value = -2, "axis 0 has size -2"),
        (&|g, _| state(g, vec![dim((1 << 30) + 1)]), "takes 4294967300 bytes"),
        (&|g, _| state(g, vec![dim(0)]), "state t3: a mutable buffer of shape [0]"),
        (&|g, _| g.output_map[0].slot_type = SlotType::BoolValueSlot, "cannot pass a slot"),
        (&|g, _| g.tensor_meta[1].shape = vec![dim(1); 1_000_000], "FlatBuffer tables"),
    ];
    for (change, fragment) in cases {
        let inspection = inspect(change);
        assert!(inspection.problems()[0].contains(fragment), "{fragment}: {inspection}");
    }
    expect(inspect(|graph, _| state(graph, vec![dim(1 << 30)])), &[]);
    expect(inspect(|graph, _| graph.named_slots[0].name = "elsewhere".into()), &[]);
    let full = node!(FullNode { out: Tid(2), shape: vec![IntOrVid::Literal(1 << 20); 2] });
    expect(with_chains(vec![vec![full]]), &["(Full): its result takes 1099511627776 bytes"]);
}

#[test]
fn a_call_must_fit_its_delegate() {
    fn call(plan: &mut ExecutionPlan) -> &mut program::DelegateCall {
        match &mut plan.chains[0].instructions[0].instr_args {
            Some(InstructionArguments::DelegateCall(call)) => call,
            _ => unreachable!(),
        }
    }
    fn input(plan: &mut ExecutionPlan) -> &mut program::Tensor {
        match &mut plan.values[0].val {
            Some(KernelTypes::Tensor(tensor)) => tensor,
            _ => unreachable!(),
        }
    }
    let cases: [(Change, &str); 9] = [
        (&|_, p| call(p).args[0] = 1, "value 1 is read before it is written"),
        (&|_, p| call(p).args.truncate(1), "(delegate 0): it passes 1 argument for 1 input and 1"),
        (&|_, p| call(p).args[1] = 9, "method \"forward\", instruction 0: there is no value 9"),
        (&|_, p| call(p).delegate_index = 1, "there is no delegate 1"),
        (&|_, p| p.values[1].val = Some(program::Int::default().into()), "1 is not a tensor"),
        (&|_, p| input(p).scalar_type = 3, "it is int32, but the delegate takes float32"),
        (&|_, p| input(p).dim_order = vec![1, 0], "only row-major"),
        (&|_, p| input(p).sizes[0] = 100, "value 0: its 800 bytes at offset 0 lie outside"),
        (&|_, p| (input(p).allocation_info, input(p).data_buffer_idx) = (None, 1), "lacks the 24"),
    ];
    for (change, fragment) in cases {
        expect(inspect(change), &[fragment]);
    }
}

#[test]
fn a_node_too_new_for_the_target_counts_even_if_it_never_runs() {
    let flips = vec![FlipNode::default().into(); 2];
    let old = with_chains(vec![vec![exp(1, 2)], flips]).with_target(Target::V1_4);
    expect(
        old.clone(),
        &["chain 1, instruction 0 (Flip): it needs ExecuTorch 1.5; the target is 1.4"],
    );
    expect(old.with_target(Target::V1_5), &[]);
}

#[test]
fn only_the_first_problems_are_listed() {
    let inspection = with_chains(vec![vec![exp(9, 2); 250]]);
    assert_eq!(inspection.problems().len(), 100);
    let text = inspection.to_string();
    assert!(text.contains("\n250 problems found") && text.ends_with("  and 150 more\n"), "{text}");
    assert!(inspection.to_json().unwrap().contains("\"problem_count\": 250"));
}
