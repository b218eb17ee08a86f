//! Calls that do not go on from the last one, or do not fit.

use aten_mlx::{Array, Compiler, Interpreter, Target};

use super::KINDS;
use super::fixture::{CONTEXT, Fixture, TOLERANCE, compiler, load};

fn call(model: &mut Interpreter, tokens: &[i64], start: usize) -> Vec<f64> {
    let positions = Vec::from_iter((start..start + tokens.len()).map(|at| at as i64));
    let inputs = [
        Array::from_slice(&[1, tokens.len()], tokens).unwrap(),
        Array::from_slice(&[tokens.len()], &positions).unwrap(),
    ];
    model.run("forward", &inputs).unwrap()[0].to_f64().unwrap()
}

/// Compares random calls with one pass over the whole conversation, which has no loop and no return.
/// Gives how many of them read no weight.
fn converse_at_random(name: &str, subject: Compiler, context: usize, calls: usize) -> usize {
    let (folder, mut random) = (Fixture::named(name).folder(), fastrand::Rng::with_seed(7));
    let mut model = load(&subject.context(context as u32), &folder);
    let whole = Compiler::new().context(context as u32).chunk(context as u32).target(Target::V1_3);
    let (mut reference, mut tokens, mut prompt) = (load(&whole, &folder), Vec::new(), 0);
    let mut hits = 0;
    for number in 0..calls {
        let start = match random.usize(..20) {
            _ if tokens.len() == context => random.usize(..context),
            0 => 0,
            1 => random.usize(..=tokens.len()),
            2 => prompt.min(tokens.len()),
            _ => tokens.len(),
        };
        let length = if random.usize(..5) > 0 {
            1
        } else {
            random.usize(1..=(context - start).min(context / 2))
        };
        prompt = if length > 1 { start } else { prompt };
        tokens.truncate(start);
        // Few kinds of token, so that they repeat.
        tokens.extend((0..length).map(|_| if random.usize(..4) == 0 { 4 } else { 3 }));
        let pairs = call(&mut model, &tokens[start..], start).into_iter().zip(call(
            &mut reference,
            &tokens,
            0,
        ));
        let error = pairs.map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap();
        assert!(error <= TOLERANCE, "{name}, call {number}: {length} at {start} is off by {error}");
        hits += usize::from(model.last_call().products == 0);
    }
    hits
}

#[test]
fn random_calls_with_returns_give_the_logits_of_a_run_from_scratch() {
    for name in KINDS.into_iter().chain(["llama", "mistral"]) {
        converse_at_random(name, Compiler::new().chunk(4), CONTEXT, 80);
    }
}

#[test]
fn so_do_calls_with_lookahead() {
    for (name, guesses) in
        KINDS.into_iter().chain(["llama", "mistral"]).zip([1, 2, 3].into_iter().cycle())
    {
        let hits =
            converse_at_random(name, Compiler::new().chunk(4).lookahead(guesses), CONTEXT, 120);
        assert!(hits > 3, "{name}: {hits}");
    }
}

#[test]
fn a_right_guess_reads_no_weight_and_no_step_has_a_second_pass_or_wait() {
    for name in ["llama", "mistral", "qwen3_5"] {
        let folder = Fixture::named(name).folder();
        let [mut plain, mut model] =
            [0, 3].map(|guesses| load(&compiler().lookahead(guesses), &folder));
        let prompt = [3, 4, 5, 6, 7, 8, 9, 10, 11];
        for model in [&mut plain, &mut model] {
            call(model, &prompt, 0);
        }
        let mut passes = Vec::new();
        for (token, at) in [3, 4, 5, 6, 7, 8, 9, 10, 3, 9].into_iter().zip(prompt.len()..) {
            for model in [&mut plain, &mut model] {
                call(model, &[token], at);
            }
            let (usual, work) = (plain.last_call(), model.last_call());
            assert_eq!(work.host_waits, 1, "{name}");
            // A sliding last layer also has a mask for guesses, which a step without them never reads.
            let added = if name == "mistral" { 14 } else { 10 };
            assert!(
                at > 10 || work.launches <= usual.launches + added,
                "{name}: {work:?}, {usual:?}"
            );
            passes.push(work.products.min(usual.products) / usual.products);
        }
        assert_eq!(passes, [1, 1, 1, 0, 0, 0, 1, 0, 1, 1], "{name}");
    }
}

#[test]
fn lookahead_is_refused_where_it_cannot_be_built() {
    let folder = Fixture::named("llama").folder();
    for other in [
        compiler().all_logits(true),
        compiler().target(Target::V1_3),
        compiler().chunk(3),
        compiler().context(5),
    ] {
        let message = other.lookahead(3).compile(&folder).unwrap_err().to_string();
        assert!(message.contains("Compiler::lookahead"), "{message}");
    }
}

#[test]
fn so_do_calls_that_make_the_caches_grow_and_shrink() {
    for (name, guesses) in [("gemma3", 0), ("lfm2", 3)] {
        converse_at_random(name, Compiler::new().chunk(100).lookahead(guesses), 600, 24);
    }
}

#[test]
fn caches_grow_with_use_and_position_0_gives_the_memory_back() {
    let mut model = load(&compiler().context(2048), &Fixture::named("llama").folder());
    let mut held = |length, start| {
        call(&mut model, &vec![3; length], start);
        model.last_call().state_bytes as f64
    };
    let (short, long, again) = (held(2, 0), held(300, 2), held(2, 0));
    assert!((long / short - 2.0).abs() < 0.05 && again == short, "{short}, {long}, {again}");
}

#[test]
fn a_decode_step_waits_once_and_launches_what_it_does_without_returns() {
    for fixture in KINDS.map(Fixture::named) {
        let [usual, subject, plain] =
            [compiler(), compiler().chunk(1), compiler().chunk(1).target(Target::V1_3)].map(
                |compiler| {
                    let mut model = load(&compiler, &fixture.folder());
                    (0..8).for_each(|at| drop(call(&mut model, &[3], at)));
                    model.last_call()
                },
            );
        assert_eq!(usual.host_waits, 1, "{}", fixture.name);
        assert!(subject.launches <= plain.launches + 4, "{}: {subject:?}, {plain:?}", fixture.name);
    }
}

#[test]
fn a_return_to_where_the_last_prompt_began_replays_nothing() {
    for name in ["lfm2", "mistral"] {
        let mut model = load(&compiler().chunk(4), &Fixture::named(name).folder());
        let mut products = |length, start| {
            call(&mut model, &vec![3; length], start);
            model.last_call().products
        };
        let [_, prompt, _, again, earlier] = [(12, 0), (3, 12), (1, 15), (3, 12), (3, 8)]
            .map(|(length, start)| products(length, start));
        assert_eq!([again, earlier], [prompt, 3 * prompt], "{name}");
    }
}

#[test]
fn a_call_that_skips_positions_fails_and_the_conversation_goes_on() {
    for fixture in ["llama", "lfm2", "mistral"].map(Fixture::named) {
        let (mut model, first) = (load(&compiler(), &fixture.folder()), &fixture.conversations[0]);
        first.error(&mut model, 0..9).unwrap();
        let message = first.error(&mut model, 10..11).unwrap_err().to_string();
        assert!(message.contains("cannot skip positions"), "{}: {message}", fixture.name);
        assert!(first.error(&mut model, 9..12).unwrap() <= TOLERANCE, "{}", fixture.name);
    }
}

#[test]
fn without_branches_a_layer_that_has_forgotten_refuses_to_go_back() {
    for fixture in ["lfm2", "mistral"].map(Fixture::named) {
        let mut model = load(&compiler().target(Target::V1_3), &fixture.folder());
        fixture.conversations[0].error(&mut model, 0..9).unwrap();
        assert!(fixture.conversations[0].error(&mut model, 2..6).is_err(), "{}", fixture.name);
    }
}

#[test]
fn a_plain_cache_rewinds_and_so_does_a_ring_that_has_not_wrapped() {
    for (name, length) in [("llama", 20), ("mistral", 5)] {
        let fixture = Fixture::named(name);
        let (mut model, [first, other]) =
            (load(&compiler(), &fixture.folder()), &fixture.conversations);
        first.error(&mut model, 0..2).unwrap();
        model.run("forward", &other.inputs(2..length)).unwrap();
        for span in [2..3, 3..9] {
            assert!(first.error(&mut model, span).unwrap() <= TOLERANCE, "{name}");
        }
    }
}

#[test]
fn a_full_context_is_refused_and_a_new_conversation_follows() {
    for fixture in ["llama", "mistral", "lfm2"].map(Fixture::named) {
        let (mut model, [first, second]) =
            (load(&compiler(), &fixture.folder()), &fixture.conversations);
        let refuse = |model: &mut _, span| {
            let message = first.error(model, span).unwrap_err().to_string();
            assert!(message.contains("the cache is full: 28 positions"), "{message}");
        };
        first.error(&mut model, 0..CONTEXT - 1).unwrap();
        refuse(&mut model, CONTEXT - 1..CONTEXT + 1);
        assert!(first.error(&mut model, CONTEXT - 1..CONTEXT).unwrap() <= TOLERANCE);
        refuse(&mut model, CONTEXT..CONTEXT + 1);
        assert!(second.error(&mut model, 0..4).unwrap() <= TOLERANCE);
    }
}

#[test]
fn the_context_ends_where_positions_are_encoded_in_another_way() {
    for (name, limit) in [("phi4", 32), ("ministral3", 32), ("llama_dynamic", 128)] {
        let folder = Fixture::named(name).folder();
        let mut model = load(&aten_mlx::Compiler::new(), &folder);
        let context = model.run("get_max_context_len", &[]).unwrap()[0].to_f64().unwrap();
        assert_eq!(context, [f64::from(limit)]);
        let message = compiler().context(limit + 1).compile(&folder).unwrap_err().to_string();
        assert!(message.contains(&format!("Compiler::context to {limit} or less")), "{message}");
    }
}
