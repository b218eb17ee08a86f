//! A decoder that is written outside the crate.

#[allow(dead_code, reason = "its main takes arguments")]
#[path = "../../../examples/own_model.rs"]
mod example;

use aten_mlx::{Generator, Task};

use super::fixture::{Fixture, TOLERANCE, compiler, load, write};
use super::tokenizers::tokenizer;

#[test]
fn it_gives_transformers_logits_and_a_runners_folder() {
    let (mut fixture, output) = (Fixture::named("llama"), tempfile::tempdir().unwrap());
    fixture.config["model_type"] = "my_model".into();
    let (folder, own) = (fixture.folder(), compiler().decoder(example::llama));
    fixture.converse(&mut load(&own, &folder), TOLERANCE);
    fixture.converse(&mut load(&own.clone().lookahead(2), &folder), TOLERANCE);
    write(&folder, "tokenizer.json", tokenizer(&[]));
    own.compile(&folder).unwrap().save_folder(&output).unwrap();
    let answer = Generator::open(&output).unwrap().max_tokens(1).generate("3 4", |_| Ok(()));
    assert_eq!(answer.unwrap().tokens.len(), 1);
    let message = own.task(Task::Embed).compile(&folder).unwrap_err().to_string();
    assert!(message.contains("makes a chat model"), "{message}");
}

#[test]
fn what_it_leaves_unread_is_refused() {
    let mut fixture = Fixture::named("llama");
    fixture.config["sliding_window"] = 4.into();
    let folder = fixture.folder();
    let message = compiler().decoder(example::llama).compile(&folder).unwrap_err().to_string();
    assert!(message.contains("\"sliding_window\" is unknown"), "{message}");
}
