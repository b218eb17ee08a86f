//! Calls that do not go on from the last one, or do not fit.

use super::fixture::{CONTEXT, Fixture, TOLERANCE, compiler, load};

#[test]
fn a_layer_that_has_forgotten_refuses_rewinds_and_skips_and_goes_on() {
    for fixture in ["lfm2", "qwen3_5", "mistral", "gpt_oss"].map(Fixture::named) {
        let (mut model, first) = (load(&compiler(), &fixture.folder()), &fixture.conversations[0]);
        first.error(&mut model, 0..9).unwrap();
        for span in [8..9, 2..6, 10..11] {
            let message = first.error(&mut model, span).unwrap_err().to_string();
            assert!(message.contains("cannot rewind or skip"), "{}: {message}", fixture.name);
        }
        assert!(first.error(&mut model, 9..12).unwrap() <= TOLERANCE, "{}", fixture.name);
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
