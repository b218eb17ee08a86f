//! State that looks shared, and options that change nothing.

use aten_mlx::{Array, Compiled, Compiler, DType, Interpreter, Result};

use crate::recorded::program;
use crate::support::{bytes, in_crate};

fn both(compiler: Compiler, first: &str, second: &str) -> Result<Compiled> {
    let (first, second) = (program("state", first), program("state", second));
    compiler.methods().archive_as("a", first.pt2())?.archive_as("b", second.pt2())?.finish()
}

/// The first element that each call gives, on ones.
fn calls(compiled: Result<Compiled>, methods: &[(&str, usize)]) -> Vec<f64> {
    let mut interpreter = Interpreter::from_bytes(bytes(&compiled.unwrap())).unwrap();
    let call = |&(method, len): &(&str, usize)| {
        let ones = Array::from_slice(&[len], &vec![1f32; len]).unwrap();
        interpreter.run(method, &[ones]).unwrap()[0].to_f64().unwrap()[0]
    };
    methods.iter().map(call).collect()
}

fn assert_refused(compiled: Result<Compiled>, text: &str) {
    let refusal = compiled.unwrap_err().to_string();
    assert!(refusal.contains(text), "{refusal}");
}

#[test]
fn methods_that_hold_one_buffer_need_an_answer() {
    for (a, b) in [
        ("starts_at_zero", "starts_at_zero"),
        ("starts_at_zero", "only_read"),
        ("only_read", "overwritten_before_it_is_read"),
        ("written_only_through_its_twin", "only_read"),
    ] {
        assert_refused(both(Compiler::new(), a, b), "Compiler::share_state(false)");
    }
    assert_eq!(both(Compiler::new(), "only_read", "only_read").unwrap().warnings(), [""; 0]);

    let compile = |share| both(Compiler::new().share_state(share), "starts_at_zero", "only_read");
    assert_eq!(calls(compile(false), &[("a", 3), ("b", 2)]), [1.0, 0.0]);
    assert_eq!(calls(compile(true), &[("forward", 3), ("forward", 2)]), [1.0, 2.0]);
}

#[test]
fn a_tensor_that_an_archive_holds_twice_needs_an_answer() {
    let compile =
        |share, name| Compiler::new().share_state(share).compile(program("state", name).pt2());
    assert_eq!(calls(compile(true, "held_twice"), &[("forward", 3); 2]), [2.0, 4.0]);
    assert_eq!(calls(compile(false, "held_twice"), &[("forward", 3); 2]), [1.0, 2.0]);
    assert_refused(compile(true, "two_held_twice"), "others look just like them");
}

#[test]
fn builders_cannot_share_state() {
    let compile = |compiler: Compiler| {
        let counter = || {
            let mut builder = compiler.builder();
            let total = builder.state("total", DType::F32, [1])?;
            let x = builder.input("x", DType::F32, [1])?;
            let sum = builder.add(total, x)?;
            builder.update(total, sum)?;
            builder.output(sum).map(|()| builder)
        };
        compiler.methods().builder("a", counter()?)?.builder("b", counter()?)?.finish()
    };
    assert_refused(compile(Compiler::new()), "only exported programs");
    assert_refused(compile(Compiler::new().share_state(true)), "only exported programs");
    let apart = compile(Compiler::new().share_state(false));
    assert_eq!(calls(apart, &[("a", 1), ("a", 1), ("b", 1)]), [1.0, 2.0, 1.0]);
}

#[test]
fn an_option_that_does_nothing_says_so() {
    let (export, plain) = (program("state", "only_read"), Compiler::new);
    let built = |compiler: Compiler| {
        let mut builder = compiler.builder();
        let x = builder.input("x", DType::F32, [1])?;
        builder.output(x)?;
        builder.finish()
    };
    let exported = |compiler: Compiler| compiler.compile(export.pt2());
    let eight_bits: aten_mlx::Quantization = "8w".parse().unwrap();
    for (flag, compiled) in [
        ("Compiler::share_state(true)", built(plain().share_state(true))),
        ("Compiler::state_inputs", built(plain().state_inputs("*"))),
        ("Compiler::metal_kernels", built(plain().metal_kernels(true))),
        ("Compiler::share_state(true)", exported(plain().share_state(true))),
        ("Compiler::default_bound", exported(plain().default_bound(8))),
        ("Compiler::float_activations", exported(plain().float_activations(true))),
        ("Compiler::kernel", exported(plain().kernel("my::op.out(Tensor x, *, Tensor(a!) out)"))),
        ("Compiler::tokenizer", exported(plain().tokenizer(in_crate("tokenizer.json")))),
        ("Compiler::quantize_embeddings", exported(plain().quantize_embeddings(eight_bits))),
    ] {
        let warnings = compiled.unwrap().warnings().concat();
        assert!(warnings.contains(&format!("{flag} does nothing")), "{flag}: {warnings}");
    }
    let convolution = program("fallback", "embedding_and_convolution");
    let compiled = plain().quantize(eight_bits).compile(convolution.pt2()).unwrap();
    assert!(compiled.warnings().concat().contains("convolutions are not quantised"));
}
