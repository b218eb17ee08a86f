//! What checks cost and say, and those that no recorded graph has.

use aten_mlx::{Arg, Array, Compiler, DType, Inspection, Interpreter, Target};

use crate::recorded::program;
use crate::support::{bytes, delegate};

/// Older archives hold these. Today's export erases them.
pub const OPS: [&str; 2] = ["aten.sym_constrain_range", "aten.sym_constrain_range_for_size"];

#[test]
fn a_size_outside_its_constraint_fails_the_call() {
    for op in OPS {
        let mut builder = Compiler::new().builder();
        let length = builder.dynamic_size("length", 1, 8).unwrap();
        let x = builder.input("x", DType::F32, [&length]).unwrap();
        let arguments = [("size", Arg::from(length)), ("min", 2.into()), ("max", 4.into())];
        builder.call_all(op, arguments).unwrap();
        builder.output(x).unwrap();
        let mut model = Interpreter::from_bytes(bytes(&builder.finish().unwrap())).unwrap();
        for length in 1..=8 {
            let input = Array::from_slice(&[length], &vec![0f32; length]).unwrap();
            let runs = model.run("forward", &[input]).is_ok();
            assert_eq!(runs, (2..=4).contains(&length), "{op} of {length}");
        }
    }
}

/// Returns the first of so many inputs of one dynamic length.
fn first_of(count: usize, target: Target) -> Vec<u8> {
    let mut builder = Compiler::new().target(target).builder();
    let length = builder.dynamic_size("length", 2, 8).unwrap();
    let mut input = |n| builder.input(&format!("x{n}"), DType::F32, [&length]).unwrap();
    let inputs: Vec<_> = (0..count).map(&mut input).collect();
    builder.output(inputs[0]).unwrap();
    bytes(&builder.finish().unwrap())
}

#[test]
fn each_of_many_checks_has_its_own_message_and_none_is_a_kernel() {
    let pte = first_of(100, Target::default());
    let delegate = delegate(&pte);
    assert_eq!((&delegate["kernels"], &delegate["host_waits"]), (&0.into(), &0.into()));
    assert_eq!(delegate["checks"].as_array().unwrap().len(), 101);
    assert!(Inspection::from_bytes(pte.clone()).unwrap().problems().is_empty());
    let mut model = Interpreter::from_bytes(pte).unwrap();
    let zeros = |length| Array::from_slice(&[length], &vec![0f32; length]).unwrap();
    for wrong in 1..100 {
        let inputs: Vec<_> = (0..100).map(|n| zeros(if n == wrong { 4 } else { 3 })).collect();
        let error = model.run("forward", &inputs).unwrap_err().to_string();
        assert!(error.ends_with(&format!(": x{wrong}: axis 0 is not x0.shape[0]")), "{error}");
        assert!(!error.contains("chain"), "{error}");
    }
}

#[test]
fn the_oldest_target_checks_without_a_branch() {
    assert!(delegate(&first_of(2, Target::V1_3))["nodes"]["If"].is_null());
}

#[test]
fn inspect_lists_inputs_by_name_with_both_bounds_and_the_checks() {
    let inspection = Inspection::from_bytes(first_of(2, Target::default())).unwrap();
    let text = inspection.to_string();
    for line in ["input 1       x1: float32[2..=8]\n", "checks        x0: axis 0 is under 2\n"] {
        assert!(text.contains(line), "{text}");
    }
    assert!(inspection.to_dot().contains("check: x0: axis 0 is over 8"));
}

#[test]
fn a_check_on_data_leaves_the_activations_known() {
    let pte = program("checks", "asynchronous_assertion").compile();
    assert!(delegate(&pte)["peak_activation_bytes"].is_u64());
}

#[test]
fn a_full_cache_says_so_even_where_export_asserted_it_first() {
    let mut builder = Compiler::new().builder();
    let start = builder.dynamic_size("start", 1, 8).unwrap();
    builder.input("past", DType::F32, [&start]).unwrap();
    let cache = builder.input("cache", DType::F32, [1, 1, 6, 1]).unwrap();
    let values = builder.input("values", DType::F32, [1, 1, 3, 1]).unwrap();
    let range = [("size", Arg::from(&start + 3)), ("max", 6.into())];
    builder.call_all("aten.sym_constrain_range", range).unwrap();
    let write =
        [("cache", cache.into()), ("new_values", values.into()), ("start_pos", start.into())];
    builder.call_all("mlx.kv_cache_update", write).unwrap();
    builder.output(values).unwrap();
    let mut model = Interpreter::from_bytes(bytes(&builder.finish().unwrap())).unwrap();
    let zeros = |shape: &[usize]| Array::from_slice(shape, &vec![0f32; shape.iter().product()]);
    let mut call = |start| {
        let shapes = [&[start][..], &[1, 1, 6, 1], &[1, 1, 3, 1]];
        model.run("forward", &shapes.map(|shape| zeros(shape).unwrap()))
    };
    call(3).unwrap();
    assert!(call(4).unwrap_err().to_string().ends_with("the cache is full: 6 positions"));
}

fn waits(compiler: Compiler, name: &str) -> u64 {
    let pte = bytes(&compiler.compile(program("indices", name).pt2()).unwrap());
    delegate(&pte)["host_waits"].as_u64().unwrap()
}

#[test]
fn all_the_indices_and_divisors_of_a_program_cost_one_wait() {
    for name in ["computed", "zero_divisors", "offsets_of_bags", "in_a_loop", "state_is_kept"] {
        assert_eq!(waits(Compiler::new(), name), 1, "{name}");
        assert_eq!(waits(Compiler::new().optimize(false), name), 1, "{name}");
        assert_eq!(waits(Compiler::new().trust_indices(true), name), 0, "{name}");
    }
}

#[test]
fn an_index_that_is_proved_or_that_the_host_knows_costs_no_wait() {
    for name in ["proved_in_range", "range_past_a_table"] {
        assert_eq!(waits(Compiler::new(), name), 0, "{name}");
    }
}
