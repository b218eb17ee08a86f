//! Token ids that a model does not have.

use aten_mlx::Array;

use super::fixture::{Fixture, TOLERANCE, compiler, load};
use crate::support::{bytes, delegate};

#[test]
fn a_token_past_the_table_fails_the_call_and_the_conversation_goes_on() {
    for fixture in ["llama", "lfm2", "gemma4"].map(Fixture::named) {
        let (mut model, first) = (load(&compiler(), &fixture.folder()), &fixture.conversations[0]);
        first.error(&mut model, 0..3).unwrap();
        for tokens in [&[1i64 << 20][..], &[-1], &[1, (1 << 32) + 1]] {
            let [_, positions] = first.inputs(3..3 + tokens.len());
            let tokens = Array::from_slice(&[1, tokens.len()], tokens).unwrap();
            let message = model.run("forward", &[tokens, positions]).unwrap_err().to_string();
            assert!(message.contains("embedding: an index is outside 0 to"), "{message}");
        }
        assert!(first.error(&mut model, 3..6).unwrap() <= TOLERANCE, "{}", fixture.name);
    }
}

#[test]
fn the_check_shares_the_wait_for_the_position() {
    let compiled = compiler().compile(Fixture::named("llama").folder()).unwrap();
    assert_eq!(delegate(&bytes(&compiled))["host_waits"], 1);
}
