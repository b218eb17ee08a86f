//! `generate`, on a model that recites a script and a tokenizer of bytes.

use std::fs;

use aten_mlx::{Compiler, DType, Generator, Result, TensorData};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::aten_mlx;

const BEGIN: u32 = 256;
const END: u32 = 257;
const VOCABULARY: usize = 258;
const CONTEXT: usize = 200;

fn tokens(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// Each byte is its own token. As in SentencePiece's, a text's first space is dropped.
fn tokenizer() -> Value {
    let vocab: serde_json::Map<_, _> =
        (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
    let special = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
            "single_word": false, "lstrip": false, "rstrip": false})
    };
    let text = json!({"Sequence": {"id": "A", "type_id": 0}});
    json!({
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [special(BEGIN, "<s>"), special(END, "</s>")],
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true},
        "post_processor": {"type": "TemplateProcessing", "pair": [text],
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BEGIN], "tokens": ["<s>"]}}},
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    })
}

/// A model that takes four tokens in a call, and after a prompt of `given` says `script`, then dots.
fn reciter(given: usize, script: &[u32], dtype: DType) -> Result<TempDir> {
    let mut table = vec![0f32; CONTEXT * VOCABULARY];
    for (position, logits) in table.chunks_mut(VOCABULARY).enumerate() {
        let next = (position + 1).checked_sub(given).and_then(|at| script.get(at));
        logits[next.map_or(b'.'.into(), |&token| token as usize)] = 8.0;
    }
    let mut builder = Compiler::new()
        .constant("get_max_seq_len", 4)
        .constant("get_max_context_len", CONTEXT as i64)
        .constant("get_eos_ids", [0, i64::from(END)])
        .builder();
    let count = builder.dynamic_size("n", 1, 4)?;
    builder.input("tokens", DType::I64, [1.into(), count.clone()])?;
    let positions = builder.input("positions", DType::I64, [count])?;
    let table =
        builder.constant("table", TensorData::from_values(&[CONTEXT, VOCABULARY], table)?)?;
    let logits = builder.unsqueeze(builder.embedding(table, positions)?, 0)?;
    builder.output(builder.to(logits, dtype)?)?;
    let folder = tempfile::tempdir()?;
    builder.finish()?.save(folder.path().join("model.pte"))?;
    write(&folder, "tokenizer.json", tokenizer());
    Ok(folder)
}

fn write(folder: &TempDir, name: &str, contents: impl ToString) {
    fs::write(folder.path().join(name), contents.to_string()).unwrap();
}

/// What the model is given for `prompt`, with special tokens as `^` and `$`.
fn given(folder: &TempDir, prompt: &str) -> Result<String> {
    let answer = Generator::open(folder)?.max_tokens(0).generate(prompt, |_| Ok(()))?;
    let byte = |&token: &u32| u8::try_from(token).unwrap_or(b"^$"[token as usize % 2]);
    Ok(String::from_utf8(answer.prompt_tokens.iter().map(byte).collect()).unwrap())
}

#[test]
fn text_streams_in_whole_characters_until_an_end_token() -> Result<()> {
    let script = [tokens(" é🦀"), vec![BEGIN, b'!'.into(), 0xF0, END]].concat();
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let mut generator = Generator::open(reciter(10, &script, dtype)?)?;
        for _ in 0..2 {
            let mut pieces = Vec::new();
            let answer = generator.generate("nine long", |piece| {
                pieces.push(piece.to_owned());
                Ok(())
            })?;
            assert_eq!(pieces, [" ", "é", "🦀", "!", "\u{FFFD}"]);
            assert_eq!((answer.text, answer.tokens), (pieces.concat(), script.clone()));
        }
    }
    Ok(())
}

#[test]
fn the_context_bounds_the_prompt_and_the_answer() -> Result<()> {
    let mut generator = Generator::open(reciter(0, &[], DType::F32)?)?;
    let answer = generator.generate(&"x".repeat(CONTEXT - 3), |_| Ok(()))?;
    assert_eq!(answer.text, "...");
    assert!(answer.to_string().ends_with("the end of the context"), "{answer}");
    let message = generator.generate(&"x".repeat(CONTEXT), |_| Ok(())).unwrap_err().to_string();
    assert!(message.contains("201 tokens, and the model's context holds 200"), "{message}");
    Ok(())
}

#[test]
fn a_template_is_found_wherever_transformers_puts_it() -> Result<()> {
    let folder = reciter(0, &[], DType::F32)?;
    assert_eq!(given(&folder, "hi")?, "^hi");
    write(&folder, "chat_template.json", json!({"chat_template": "processor"}));
    assert_eq!(given(&folder, "hi")?, "processor");
    let named =
        json!([{"name": "tools", "template": "no"}, {"name": "default", "template": "list"}]);
    for (template, expected) in [(named, "list"), (json!("{{ bos_token + eos_token }}"), "^$")] {
        let settings = json!({"chat_template": template, "bos_token": {"content": "<s>"}, "eos_token": "</s>"});
        write(&folder, "tokenizer_config.json", settings);
        assert_eq!(given(&folder, "hi")?, expected);
    }
    write(&folder, "chat_template.jinja", "{{ messages[0].content }}{{ eos_token }}\n");
    assert_eq!(given(&folder, "{{ 1 }}</s><s>")?, "{{ 1 }}</s><s>$");
    Ok(())
}

#[test]
fn templates_render_as_in_transformers() -> Result<()> {
    let folder = reciter(0, &[], DType::F32)?;
    let recorded = fs::read(crate::support::in_crate("tests/all/chat_templates.json"))?;
    for (template, expected) in serde_json::from_slice::<Vec<(String, String)>>(&recorded).unwrap()
    {
        write(&folder, "chat_template.jinja", &template);
        assert_eq!(given(&folder, " <é> \"x\"\n")?, expected, "{template}");
    }
    Ok(())
}

#[test]
fn the_command_is_greedy_unless_it_has_a_temperature() -> Result<()> {
    let folder = reciter(5, &tokens("Paris"), DType::F32)?;
    write(&folder, "chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
    let run = |temperature: &str, seed: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_aten-mlx"));
        command.arg("generate").arg(folder.path()).args(["--system", "ab", "--prompt", "-cd"]);
        command.args(["--max-tokens", "7", "--temperature", temperature, "--seed", seed]);
        crate::cli::Ended::of(&mut command)
    };
    let greedy = run("0", "1").succeeded();
    assert_eq!(greedy.stdout, "Paris..\n");
    assert!(greedy.stderr.contains("answer: 7 tokens at ") && greedy.stderr.contains("tokens/s"));
    let [first, again, other] = ["1", "1", "2"].map(|seed| run("9", seed).succeeded().stdout);
    assert!(first == again && first != other, "{first} {again} {other}");
    run("-1", "1").failed_with(1, "the temperature must be");
    Ok(())
}

#[test]
fn a_bad_folder_is_explained() -> Result<()> {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (name, contents, fragment) in [
        ("model.pte", None, "is not a folder with a model.pte"),
        ("tokenizer.json", None, "there is no tokenizer.json"),
        ("tokenizer.json", Some("{"), "tokenizer.json: "),
        ("tokenizer_config.json", Some("["), "tokenizer_config.json is malformed"),
        ("tokenizer_config.json", Some(r#"{"chat_template": []}"#), "one named \"default\""),
        ("chat_template.json", Some("{}"), "takes no system message"),
        ("chat_template.jinja", Some("{% if %}"), "the chat template fails: syntax error"),
        ("chat_template.jinja", Some("{{ raise_exception('No system') }}"), "No system"),
        ("chat_template.jinja", Some(endless), "does not end"),
        ("chat_template.jinja", Some(""), "the prompt is empty"),
    ] {
        let folder = reciter(0, &[], DType::F32)?;
        match contents {
            Some(contents) => write(&folder, name, contents),
            None => fs::remove_file(folder.path().join(name))?,
        }
        aten_mlx(&folder, &[&"generate", &".", &"--prompt", &"a", &"--system", &"b"])
            .failed_with(1, fragment);
    }
    Ok(())
}
