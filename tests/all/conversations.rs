//! `--llm` exports: caches that grow, and calls of several chunks.

use std::ops::Range;

use aten_mlx::{Array, Compiler, Interpreter, Target};

use crate::recorded::program;
use crate::support::{bytes, instructions};

fn llm(chunk: u32) -> Compiler {
    Compiler::new().llm(true).chunk(chunk)
}

fn compiled(compiler: &Compiler, case: &str) -> Vec<u8> {
    bytes(&compiler.compile(program("decoders", case).pt2()).unwrap())
}

fn open(compiler: &Compiler, case: &str) -> Interpreter {
    Interpreter::from_bytes(compiled(compiler, case)).unwrap()
}

fn run(model: &mut Interpreter, tokens: &[i64], positions: &[i64]) -> aten_mlx::Result<Vec<f64>> {
    let tokens = Array::from_slice(&[1, tokens.len()], tokens)?;
    model.run("forward", &[tokens, Array::from_slice(&[positions.len()], positions)?])?[0].to_f64()
}

/// Each turn has other tokens, so that stale rows show.
fn call(model: &mut Interpreter, turn: usize, span: Range<i64>) -> aten_mlx::Result<Vec<f64>> {
    let tokens = Vec::from_iter(span.clone().map(|at| (at * at / 7 + turn as i64) % 11));
    run(model, &tokens, &Vec::from_iter(span))
}

fn assert_close(actual: &[f64], expected: &[f64]) {
    let is_close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_close && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

#[test]
fn growing_caches_give_pytorchs_logits_wherever_a_call_starts() {
    let program = program("decoders", "long_context");
    for compiler in [llm(512), llm(7), llm(1000)] {
        let pte = compiled(&compiler, "long_context");
        let writes = instructions(&pte).into_iter().filter_map(|line| {
            let (slot, call) = line.split_once(" = SliceUpdate ")?;
            Some(call.starts_with(&format!("dst={} ", slot.trim())))
        });
        assert_eq!(Vec::from_iter(writes), [true; 2]);
        program.run(pte).unwrap();
    }
    assert!(llm(7).verify(program.pt2(), "forward", &program.examples()).unwrap().passed());
}

#[test]
fn a_long_call_is_its_chunks() {
    let mut whole = open(&llm(64), "long_context");
    let mut plain = open(&llm(64).optimize(false), "long_context");
    let spans = [0..600, 599..600, 300..365, 0..64, 64..65, 30..542, 10..11, 0..257, 257..258];
    for (turn, span) in spans.into_iter().enumerate() {
        let chunks = span.clone().step_by(50).map(|at| at..span.end.min(at + 50));
        let expected = Vec::from_iter(chunks.map(|chunk| call(&mut plain, turn, chunk).unwrap()));
        assert_close(&call(&mut whole, turn, span).unwrap(), expected.last().unwrap());
    }
}

#[test]
fn only_what_is_proved_takes_a_whole_context() {
    let lengths = |compiler: Compiler, case| {
        let mut model = open(&compiler, case);
        ["get_max_seq_len", "get_max_prefill_chunk", "get_max_context_len"]
            .map(|name| model.run(name, &[]).unwrap()[0].to_f64().unwrap()[0] as i64)
    };
    assert_eq!(lengths(llm(64), "long_context"), [600, 64, 600]);
    assert_eq!(lengths(llm(4), "every_position"), [16, 4, 16]);
    // Its chunks differ from one call, so only a call past the export's bound may be cut.
    assert_eq!(lengths(llm(4), "tokens_that_mix"), [4, 4, 16]);
    assert_eq!(lengths(llm(64), "tokens_that_mix"), [16, 15, 16]);
    assert_eq!(lengths(llm(64), "reads_past_the_end"), [64, 64, 600]);
    assert_eq!(lengths(llm(4).all_logits(true), "every_position"), [4, 4, 16]);
    assert_eq!(lengths(llm(64).target(Target::V1_3), "long_context"), [64, 64, 600]);
}

#[test]
fn a_failed_call_leaves_a_conversation_that_can_go_on() {
    let [mut model, mut fresh] = [(); 2].map(|()| open(&llm(64), "long_context"));
    call(&mut model, 0, 0..600).unwrap();
    let (steps, mut tokens) = (Vec::from_iter(0..100), [1; 100]);
    tokens[99] = 11;
    let with_gap = Vec::from_iter((0..64).chain(65..101));
    for (result, fragment) in [
        (call(&mut model, 0, 0..601), "is over 600"),
        (call(&mut model, 0, 500..601), "the cache is full: 600 positions"),
        (run(&mut model, &[1; 100], &with_gap), "not consecutive"),
        // Its first chunk has shrunk the caches.
        (run(&mut model, &tokens, &steps), "an index is outside"),
        (call(&mut model, 0, 257..258), "has dropped from the cache"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(fragment), "{message}");
    }
    run(&mut fresh, &tokens[..64], &steps[..64]).unwrap();
    for span in [64..400, 400..401] {
        let expected = call(&mut fresh, 1, span.clone()).unwrap();
        assert_close(&call(&mut model, 1, span).unwrap(), &expected);
    }
}

#[test]
fn memory_follows_use_and_a_decode_step_does_no_more_for_it() {
    let mut model = open(&llm(64), "long_context");
    let mut fixed = open(&llm(64).target(Target::V1_3), "long_context");
    for (span, capacity) in [(0..2, 256), (2..300, 512), (300..590, 600), (0..5, 256)] {
        call(&mut model, 0, span.clone()).unwrap();
        let [step, plain] = [&mut model, &mut fixed].map(|model| {
            call(model, 0, span.end..span.end + 1).unwrap();
            model.last_call()
        });
        assert_eq!((step.launches, step.host_waits), (plain.launches, 1));
        // The interpreter also counts a byte for each step of the two counters.
        let caches = 2 * capacity * 8 * 4;
        assert!((caches..caches + 1200).contains(&step.state_bytes), "{span:?}: {step:?}");
    }
}
