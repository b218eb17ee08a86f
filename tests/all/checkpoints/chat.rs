//! Conversations of several turns, through `Generator::reply` and `aten-mlx chat`.

use std::io::Write;
use std::process::{Command, Stdio};

use aten_mlx::{Compiler, Generation, Generator, Target};
use serde_json::json;
use tempfile::TempDir;

use super::fixture::{Fixture, write};
use super::tokenizers::tokenizer;

/// Each message's words, and then a 0. The second drops all answers but the last, as Qwen 3's drops thoughts.
const TEMPLATES: [&str; 2] = [
    "{% for m in messages %}{{ m.content }} 0 {% endfor %}",
    "{% for m in messages %}{% if m.role == 'user' or loop.revindex == 2 %}{{ m.content }} 0 {% endif %}{% endfor %}",
];

fn folder(name: &str, template: &str, compiler: Compiler) -> TempDir {
    let mut fixture = Fixture::named(name);
    fixture.config["eos_token_id"] = json!(null);
    let (source, output) = (fixture.folder(), tempfile::tempdir().unwrap());
    let mut words = tokenizer(&[]);
    (9..12).for_each(|id| words["model"]["vocab"][id.to_string()] = id.into());
    write(&source, "tokenizer.json", words);
    write(&source, "chat_template.jinja", template);
    write(&source, "generation_config.json", json!({"temperature": 50, "top_k": 1}));
    compiler.compile(&source).unwrap().save_folder(&output).unwrap();
    output
}

#[test]
fn a_reply_from_the_cache_is_that_from_the_start() {
    let (usual, old) = (Compiler::new, || Compiler::new().target(Target::V1_3));
    for (name, compiler) in
        [("llama", usual()), ("qwen3_5_text", usual().lookahead(2)), ("mistral", old())]
    {
        for template in TEMPLATES {
            let output = folder(name, template, compiler.clone());
            let open = || Generator::open(&output).unwrap().max_tokens(4);
            let mut chat = open();
            for (turn, message) in ["3 4 5", "6", "7 8"].into_iter().enumerate() {
                let answer = chat.reply(message, |_| Ok(())).unwrap();
                let words = answer.prompt_tokens.split_last().unwrap().1.iter().map(u32::to_string);
                let fresh = open().generate(&Vec::from_iter(words).join(" "), |_| Ok(())).unwrap();
                assert_eq!(
                    (&answer.prompt_tokens[..3], &answer.tokens),
                    (&[3, 4, 5][..], &fresh.tokens)
                );
                let is_reused = answer.to_string().contains("in the cache");
                assert!(is_reused == (turn > 0) || name == "mistral", "{name}: {answer}");
            }
        }
    }
}

#[test]
fn the_models_own_sampling_is_used_on_request() {
    let output = folder("llama", TEMPLATES[0], Compiler::new());
    let tokens = |set: fn(Generator) -> Generator| {
        let mut generator = set(Generator::open(&output).unwrap().max_tokens(20).seed(1));
        generator.reply("3", |_| Ok(())).map(|it: Generation| it.tokens).unwrap()
    };
    assert_eq!(tokens(|it| it.sample(true)), tokens(|it| it));
    assert_ne!(tokens(|it| it.temperature(50.0)), tokens(|it| it));
}

#[test]
fn the_command_takes_a_turn_for_each_line() {
    let output = folder("llama", TEMPLATES[0], Compiler::new().context(16));
    let chat = |lines: &[u8]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aten-mlx"));
        command.arg("chat").arg(output.path()).arg("--max-tokens=2");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(lines).unwrap();
        let ended = child.wait_with_output().unwrap();
        let [out, errors] = [ended.stdout, ended.stderr].map(|it| String::from_utf8(it).unwrap());
        (ended.status.code().unwrap(), out.lines().count(), errors)
    };
    let (status, answers, errors) = chat("\u{feff}3 4\r\n\n5".as_bytes());
    assert!((status, answers) == (0, 2) && errors.contains("after 4 in the cache"), "{errors}");
    let (status, answers, errors) = chat(b"3 4\n5\n6 6 6 6 6 6\n");
    assert!((status, answers) == (1, 2) && errors.contains("line 3: the prompt has"), "{errors}");
    assert!(chat(b"\xff\n").2.contains("line 1"));
}
