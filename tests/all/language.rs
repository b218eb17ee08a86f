//! `--llm`: the signature, the last token's logits, chunks, constants and a half cache.

use aten_mlx::{Array, Compiler, DType, Interpreter};

use crate::recorded::program;
use crate::support::{bytes, delegate, instructions, nodes};

fn llm() -> Compiler {
    Compiler::new().llm(true)
}

fn compiled(compiler: &Compiler, case: &str) -> aten_mlx::Result<Vec<u8>> {
    Ok(bytes(&compiler.compile(program("decoders", case).pt2())?))
}

fn call(model: &mut Interpreter, positions: &[i64]) -> aten_mlx::Result<Vec<Array>> {
    let tokens = Array::from_slice(&[1, positions.len()], &vec![3i64; positions.len()])?;
    model.run("forward", &[tokens, Array::from_slice(&[positions.len()], positions)?])
}

#[test]
fn the_logits_are_pytorchs_for_the_last_token_or_for_all() {
    for case in ["every_position", "first_position"] {
        let program = program("decoders", case);
        for compiler in [llm(), llm().optimize(false), llm().target(aten_mlx::Target::V1_3)] {
            let verified = compiler.verify(program.pt2(), "forward", &program.examples()).unwrap();
            assert!(verified.passed(), "{case}: {verified}");
            let mut model = Interpreter::from_bytes(compiled(&compiler, case).unwrap()).unwrap();
            assert_eq!(call(&mut model, &[0, 1, 2]).unwrap()[0].shape(), [1, 1, 11]);
            program.run(compiled(&compiler.all_logits(true), case).unwrap()).unwrap();
        }
        // Two more waits lie in the branches that only a call of several chunks takes.
        for (compiler, waits) in [(llm().all_logits(true), 1), (llm(), 3)] {
            let pte = compiled(&compiler, case).unwrap();
            assert_eq!(delegate(&pte)["host_waits"], waits, "{case}");
        }
    }
}

#[test]
fn the_runners_constants_follow_from_the_graph() {
    let constants = |compiler: Compiler, case| {
        let mut model = Interpreter::from_bytes(compiled(&compiler, case).unwrap()).unwrap();
        [
            "get_max_seq_len",
            "get_max_context_len",
            "get_vocab_size",
            "get_activation_dtype",
            "get_logits_to_keep_mode",
            "use_kv_cache",
            "enable_dynamic_shape",
        ]
        .map(|name| model.run(name, &[]).unwrap()[0].to_f64().unwrap()[0] as i64)
    };
    assert_eq!(constants(llm(), "last_logits"), [16, 16, 11, 6, 1, 1, 1]);
    let other = llm().chunk(4).all_logits(true).dtype(DType::F16).constant("get_vocab_size", 11);
    assert_eq!(constants(other, "every_position"), [4, 16, 11, 5, 0, 1, 1]);
}

#[test]
fn what_is_no_language_model_or_contradicts_it_is_refused() {
    let refusal = |compiler: Compiler, topic, case| {
        compiler.compile(program(topic, case).pt2()).unwrap_err().to_string()
    };
    for (message, fragment) in [
        (refusal(llm(), "fusions", "cache"), "takes int64 tokens [1, n]"),
        (refusal(llm().all_logits(true), "decoders", "last_logits"), "cannot give all"),
        (refusal(llm().chunk(0), "decoders", "last_logits"), "at least one token"),
        (
            refusal(llm().constant("get_max_context_len", 99), "decoders", "last_logits"),
            "get_max_context_len is given as 99, but the graph makes it 16",
        ),
    ] {
        assert!(message.contains(fragment), "{message}");
    }
}

#[test]
fn calls_that_the_model_cannot_honour_fail() {
    let pte = compiled(&llm().chunk(4).all_logits(true), "every_position").unwrap();
    let mut model = Interpreter::from_bytes(pte).unwrap();
    for (positions, fragment) in [
        (&[0, 1, 2, 3, 4][..], "is over 4"),
        (&[0, 2, 1], "not consecutive"),
        (&[-1], "negative"),
        (&[15, 16], "the cache is full: 16 positions"),
    ] {
        let message = call(&mut model, positions).unwrap_err().to_string();
        assert!(message.contains(fragment), "{message}");
    }
    call(&mut model, &[15]).unwrap();
}

#[test]
fn a_cast_model_holds_its_cache_in_the_half_type() {
    let program = program("decoders", "first_position");
    for optimize in [true, false] {
        let compiler = llm().all_logits(true).dtype(DType::BF16).optimize(optimize);
        assert!(program.error(compiled(&compiler, "first_position").unwrap()) < 0.05);
    }
    let pte = compiled(&llm().dtype(DType::BF16), "first_position").unwrap();
    // It widens the logits.
    assert_eq!(nodes(&pte).iter().filter(|node| *node == "AsType").count(), 1);
    for line in instructions(&pte) {
        if let Some((slot, call)) = line.split_once(" = SliceUpdate ") {
            assert!(call.starts_with(&format!("dst={slot} ")), "{line}");
        }
    }
}

#[test]
fn much_planned_memory_warns_and_names_the_way_out() {
    let warnings = |longest| {
        let mut builder = Compiler::new().builder();
        let length = builder.dynamic_size("length", 1, longest).unwrap();
        let x = builder.input("x", DType::F32, [length, 32768.into()]).unwrap();
        builder.output(builder.neg(x).unwrap()).unwrap();
        builder.finish().unwrap().warnings().concat()
    };
    assert_eq!(warnings(1024), "");
    assert!(
        warnings(2048).contains("512.0 MiB of host memory")
            && warnings(2048).contains("Compiler::llm")
    );
}
