//! LoRA adapters, against what PEFT and mlx-lm compute with them.

use std::fs;

use aten_mlx::{Compiler, DType, Interpreter};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{Fixture, TOLERANCE, compiler, load, write};
use super::quantized::quantized;
use super::tokenizers::tokenizer;
use crate::cli::aten_mlx;
use crate::support::in_crate;

const SETTINGS: &str = "adapter_config.json";

struct Case {
    /// Its configuration is the adapter's.
    answers: Fixture,
    base: TempDir,
    adapter: TempDir,
}

impl Case {
    fn named(name: &str) -> Self {
        let (answers, adapter) =
            (Fixture::in_folder("adapters", name), tempfile::tempdir().unwrap());
        let json: Value = serde_json::from_slice(
            &fs::read(in_crate(format!("tests/adapters/{name}.json"))).unwrap(),
        )
        .unwrap();
        let base = match name.strip_prefix("on_") {
            Some(form) => quantized(form).1,
            None => Fixture::named(json["base"].as_str().unwrap()).folder(),
        };
        let case = Self { answers, base, adapter };
        case.save_in(&case.adapter, json!({}));
        case
    }

    fn save_in(&self, folder: &TempDir, changes: Value) {
        let (name, mut settings) = (&self.answers.name, self.answers.config.clone());
        settings.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        write(folder, SETTINGS, settings);
        let file = if name.starts_with("mlx") {
            "adapters.safetensors"
        } else {
            "adapter_model.safetensors"
        };
        fs::copy(in_crate(format!("tests/adapters/{name}.safetensors")), folder.path().join(file))
            .unwrap();
    }

    fn compiler(&self) -> Compiler {
        compiler().adapter(self.adapter.path())
    }
}

fn split(compiler: Compiler, base: &TempDir) -> [Vec<u8>; 2] {
    let (mut program, mut weights) = (Vec::new(), Vec::new());
    compiler
        .swappable(true)
        .compile(base)
        .unwrap()
        .write_split(&mut program, &mut weights)
        .unwrap();
    [program, weights]
}

fn open(program: &[u8], weights: &[u8]) -> aten_mlx::Result<Interpreter> {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["a.pte", "a.ptd"].map(|name| folder.path().join(name));
    fs::write(&paths[0], program).and(fs::write(&paths[1], weights)).unwrap();
    Interpreter::open_split(&paths[0], &paths[1])
}

#[test]
fn every_setting_is_right_merged_and_apart() {
    let names = Fixture::names_in("adapters");
    assert!(names.len() > 15);
    for case in names.iter().map(|name| Case::named(name)) {
        case.answers.converse(&mut load(&case.compiler(), &case.base), TOLERANCE);
        let [program, weights] = split(case.compiler(), &case.base);
        case.answers.converse(&mut open(&program, &weights).unwrap(), TOLERANCE);
    }
}

#[test]
fn a_merge_adds_no_launch_and_keeps_the_models_type() {
    let (case, base) = (Case::named("saved"), Fixture::named("llama").folder_in(DType::BF16));
    let costs = [compiler(), case.compiler()].map(|compiler| {
        let mut model = load(&compiler, &base);
        let logits = model.run("forward", &case.answers.conversations[0].inputs(0..1)).unwrap();
        (logits[0].dtype(), model.last_call().launches)
    });
    assert_eq!(costs[0], costs[1]);
}

#[test]
fn an_adapter_finds_its_base_or_lies_beside_it() {
    let case = Case::named("plain");
    let message = compiler().compile(&case.adapter).unwrap_err().to_string();
    assert!(message.contains("does not name its base"), "{message}");
    case.save_in(&case.adapter, json!({"base_model_name_or_path": case.base.path()}));
    case.answers.converse(&mut load(&compiler(), &case.adapter), TOLERANCE);
    case.save_in(&case.base, json!({}));
    case.answers.converse(&mut load(&compiler(), &case.base), TOLERANCE);
    assert!(case.compiler().compile(&case.base).unwrap_err().to_string().contains("of its own"));
}

#[test]
fn a_folder_gets_the_adapters_tokens_and_the_bases_template() {
    let (case, output) = (Case::named("added_tokens"), tempfile::tempdir().unwrap());
    write(&case.base, "tokenizer.json", tokenizer(&["a", "b", "c"]));
    write(
        &case.base,
        "tokenizer_config.json",
        json!({"chat_template": "{{ messages[0].content }} 1"}),
    );
    write(&case.adapter, "tokenizer.json", tokenizer(&["a", "b", "c", "d", "<end>"]));
    write(&case.adapter, "tokenizer_config.json", json!({"eos_token": "<end>"}));
    case.compiler().compile(&case.base).unwrap().save_folder(&output).unwrap();
    let mut model = Interpreter::open(output.path().join("model.pte")).unwrap();
    assert_eq!(super::commands::constant(&mut model, "get_eos_ids"), [2, 13]);
    assert!(fs::read_to_string(output.path().join("tokenizer.json")).unwrap().contains("<end>"));
    let mut generator = aten_mlx::Generator::open(&output).unwrap().max_tokens(1);
    assert_eq!(generator.generate("5", |_| Ok(())).unwrap().prompt_tokens, [5, 1]);
    assert!(case.compiler().compile(&case.base).unwrap().save_folder(&case.adapter).is_err());
}

#[test]
fn a_quantised_base_keeps_its_codes() {
    for form in ["gptq_act_order", "nvfp4", "fp8_rows"] {
        let case = Case::named(&format!("on_{form}"));
        let lines = crate::support::instructions(&crate::support::bytes(
            &case.compiler().compile(&case.base).unwrap(),
        ));
        assert!(lines.iter().any(|line| line.contains("QuantizedMatmul")), "{form}");
    }
}

#[test]
fn every_adapter_fits_one_file_of_the_base() {
    let (cases, four) =
        (["plain", "saved", "embedding", "head"].map(Case::named), "4w".parse().unwrap());
    for rounded in [|it: Compiler, _| it, Compiler::quantize] {
        let [alone, weights] = split(rounded(compiler(), four), &cases[0].base);
        for case in &cases {
            // Each has its own copy of the base, and may have another context.
            let [program, own] = split(rounded(case.compiler(), four).context(99), &case.base);
            let size =
                fs::metadata(case.adapter.path().join("adapter_model.safetensors")).unwrap().len();
            assert!(own == weights, "{}", case.answers.name);
            assert!(program.len() < alone.len() + size as usize + 12_000, "{}", case.answers.name);
        }
    }
    let [program, _] = split(cases[0].compiler(), &cases[0].base);
    let other = Fixture::named("llama")
        .folder_of(|name, shape| super::fixture::weight(&format!("x{name}"), shape, DType::F32));
    let [_, wrong] = split(compiler(), &other);
    let call = cases[0].answers.conversations[0].inputs(0..1);
    assert!(open(&program, &wrong).and_then(|mut it| it.run("forward", &call)).is_err());
}

#[test]
fn no_family_repeats_its_base_in_the_program() {
    for name in ["granite", "gpt2", "wrapped", "dora", "biases"] {
        let case = Case::named(name);
        let quantized = |it: Compiler| split(it.quantize("4w".parse().unwrap()), &case.base);
        let ([program, weights], [_, alone]) = (quantized(case.compiler()), quantized(compiler()));
        let keys = |file: &[u8]| file.windows(8).filter(|it| it == b".scales@").count();
        assert!(
            weights == alone && keys(&weights) > 0 && keys(&program) == keys(&weights),
            "{name}"
        );
    }
}

#[test]
fn a_calibrated_base_serves_its_adapters_too() {
    let case = Case::named("plain");
    let calibrated =
        |it: Compiler| split(it.quantize("4w".parse().unwrap()).calibrate(true), &case.base);
    let ([alone, weights], [program, own]) =
        (calibrated(compiler().chunk(8)), calibrated(case.compiler().chunk(8)));
    assert!(weights == own && program.len() < alone.len() + 40_000);
}

#[test]
fn what_is_not_lora_or_does_not_fit_is_refused_by_name() {
    let case = Case::named("plain");
    for (changes, expected) in [
        (json!({"peft_type": "IA3"}), "its method is IA3"),
        (json!({"init_lora_weights": "pissa"}), "\"pissa\", which changes the base"),
        (json!({"alora_invocation_tokens": [3]}), "\"alora_invocation_tokens\" is not built"),
        (json!({"layer_replication": [[0, 1]]}), "\"layer_replication\" is not built"),
        (json!({"alpha_pattern": {"(": 1}}), "alpha_pattern has"),
    ] {
        case.save_in(&case.adapter, changes);
        let message = case.compiler().compile(&case.base).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    case.save_in(&case.adapter, json!({}));
    for (base, expected) in [("qwen3", "does not fit the base's"), ("gpt2", "the base has no")] {
        let message =
            case.compiler().compile(Fixture::named(base).folder()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let ended = aten_mlx(&case.base, &[&"compile", &".", &"-o", &"a.pte", &"--swappable"]);
    assert!(ended.stderr.contains("--swappable needs --weights"));
}
