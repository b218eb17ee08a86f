//! Generated Metal kernels, as the interpreter runs them. `tools/check_kernels.py` runs their text.

use aten_mlx::{Compiler, ErrorKind, Interpreter};

use crate::recorded::fixture::TOPICS;
use crate::recorded::program;
use crate::support::{bytes, delegate};

fn with_kernels(topic: &str, name: &str) -> Vec<u8> {
    bytes(&Compiler::new().metal_kernels(true).compile(program(topic, name).pt2()).unwrap())
}

#[test]
fn recorded_programs_stay_right_and_take_fewer_launches() {
    let (mut fused, mut failures) = (0, Vec::new());
    for topic in TOPICS.iter() {
        for entry in topic.entries().unwrap().iter() {
            let program = program(&topic.name, &entry.name);
            let Some(compiler) = program.compiler() else { continue };
            let pte = bytes(&compiler.metal_kernels(true).compile(program.pt2()).unwrap());
            let summary = delegate(&pte);
            if summary["nodes"]["MetalKernel"].is_null() {
                continue;
            }
            fused += 1;
            let plain = delegate(&program.compile());
            assert!(plain["nodes"]["MetalKernel"].is_null());
            assert!(summary["launches"].as_u64() <= plain["launches"].as_u64(), "{}", entry.name);
            failures.extend(program.run(pte).err().map(|why| format!("{}: {why}", entry.name)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(fused >= 50, "only {fused} programs have a kernel");
}

#[test]
fn a_step_of_the_delta_rule_is_one_launch() {
    let summary = delegate(&with_kernels("delta_rule", "of_one_token"));
    assert_eq!(summary["nodes"]["MetalKernel"], 1);
    // One more gives the state its first value, and two anchor it.
    assert_eq!(summary["launches"], 1 + 3);
}

/// A file's kernel runs only if its text is what its description gives, so this must never change.
#[test]
fn the_text_of_kernels_is_fixed() {
    let mut text = String::new();
    for (topic, name) in [("fusions", "activations"), ("delta_rule", "of_one_token")] {
        for kernel in delegate(&with_kernels(topic, name))["generated_kernels"].as_array().unwrap()
        {
            let [name, source] = ["name", "source"].map(|key| kernel[key].as_str().unwrap());
            text += &format!("// {name} {}\n{source}\n", kernel["description"]);
        }
    }
    insta::assert_snapshot!(text);
}

#[test]
fn a_kernel_whose_text_was_changed_is_not_run() {
    let mut pte = with_kernels("delta_rule", "of_one_token");
    let at = pte.windows(8).position(|text| text == b"*= decay").unwrap();
    pte[at] = b'+';
    let inputs = program("delta_rule", "of_one_token").examples().remove(0).inputs;
    let outcome = Interpreter::from_bytes(pte).and_then(|mut it| it.run("forward", &inputs));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unsupported);
}
