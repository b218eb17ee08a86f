//! Ops on the CPU, between delegates.

use std::sync::{Arc, Mutex};

use aten_mlx::{Compiled, Compiler, ErrorKind, Inspection, Interpreter};
use serde_json::Value;

use crate::recorded::fixture::TOPICS;
use crate::recorded::program;
use crate::support::bytes;

fn delegate_count(compiled: &Compiled) -> usize {
    let json = Inspection::from_bytes(bytes(compiled)).unwrap().to_json().unwrap();
    serde_json::from_str::<Value>(&json).unwrap()["delegates"].as_array().unwrap().len()
}

/// Covers dynamic sizes, states and regions on both sides of a cut.
#[test]
fn recorded_programs_stay_right_with_ops_on_the_cpu() {
    let (mut cut, mut failures) = (0, Vec::new());
    for topic in TOPICS.iter() {
        for entry in topic.entries().unwrap().iter() {
            let program = program(&topic.name, &entry.name);
            for pattern in ["add", "mul", "*"] {
                let Some(compiler) = program.compiler() else { continue };
                let outcome = match compiler.keep_on_cpu(pattern).compile(program.pt2()) {
                    Ok(compiled) if compiled.report().fallbacks.is_empty() => continue,
                    Ok(compiled) => program.run(bytes(&compiled)).map(|()| cut += 1),
                    Err(error) if error.kind() == ErrorKind::Unsupported => continue,
                    Err(error) => Err(error.to_string()),
                };
                failures
                    .extend(outcome.err().map(|why| format!("{} {pattern}: {why}", entry.name)));
            }
        }
    }
    // A tensor that is empty on some call cannot reach a kernel, and that call fails.
    let [failure] = &failures[..] else { panic!("{}", failures.join("\n")) };
    assert!(
        failure.starts_with("no_region *") && failure.ends_with("an empty tensor"),
        "{failure}"
    );
    assert!(cut >= 100, "only {cut} programs were cut");
}

#[test]
fn independent_kernels_share_a_cut_and_are_reported() {
    let program = program("fallback", "two_branches");
    let compiled = Compiler::new().keep_on_cpu("softmax").compile(program.pt2()).unwrap();
    assert_eq!(delegate_count(&compiled), 2);
    let ops: Vec<_> = compiled.report().fallbacks.iter().map(|call| call.op.as_str()).collect();
    assert_eq!(ops, ["aten.softmax.int"; 2]);
    assert_eq!(compiled.warnings(), ["aten.softmax.int runs on the CPU: it matches \"softmax\""]);
    assert!(compiled.blob("forward").unwrap_err().to_string().contains("not one blob"));
    program.run(bytes(&compiled)).unwrap();
}

#[test]
fn kernels_read_weights() {
    let program = program("fallback", "embedding_and_convolution");
    let compiler = Compiler::new().keep_on_cpu("embedding").keep_on_cpu("convolution");
    let compiled = compiler.compile(program.pt2()).unwrap();
    assert_eq!(compiled.report().fallbacks.len(), 2);
    program.run(bytes(&compiled)).unwrap();
}

#[test]
fn an_op_of_the_user_needs_its_kernel() {
    let program = program("fallback", "op_of_the_user");
    let refusal = |compiler: Compiler| compiler.compile(program.pt2()).unwrap_err().to_string();
    let schema = "fallback::blur.out(Tensor x, int radius=1, *, Tensor(a!) out) -> Tensor(a!)";
    assert!(refusal(Compiler::new()).contains("no handler"));
    assert!(refusal(Compiler::new().kernel(schema).fallback(false)).contains("no handler"));
    assert!(refusal(Compiler::new().kernel("fallback::blur(Tensor x)")).contains("kernel schema"));
    let other = schema.replace("radius", "width");
    assert!(refusal(Compiler::new().kernel(other)).contains("no argument \"radius\""));

    let compiled = Compiler::new().kernel(schema).compile(program.pt2()).unwrap();
    assert!(compiled.report().fallbacks[0].reason.contains("no handler"));
    let error = Interpreter::from_bytes(bytes(&compiled)).unwrap().run("forward", &[]).unwrap_err();
    assert!(error.to_string().contains("needs ExecuTorch"), "{error}");
}

#[test]
fn a_kernel_between_the_read_and_the_write_of_a_state_is_refused() {
    let program = program("state", "starts_at_zero");
    let error = Compiler::new().keep_on_cpu("add").compile(program.pt2()).unwrap_err();
    assert!(error.to_string().contains("the write of the state"), "{error}");
}

/// The portable kernels fail a call in which they would have to promote as PyTorch does.
#[test]
fn operands_are_promoted_before_a_kernel() {
    let program = program("fallback", "mixed_kinds");
    let text = Arc::new(Mutex::new(String::new()));
    let shared = text.clone();
    let compiler = Compiler::new().keep_on_cpu("*");
    let compiler = compiler.dump_ir(move |_, ir| *shared.lock().unwrap() = ir.to_string());
    let compiled = compiler.compile(program.pt2()).unwrap();
    assert_eq!(compiled.report().fallbacks.len(), 6);
    // To float32 from both inputs, the flags to int64, and the step to int32.
    assert_eq!(text.lock().unwrap().matches("AsType").count(), 4);
    program.run(bytes(&compiled)).unwrap();
}
