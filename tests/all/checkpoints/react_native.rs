//! What React Native ExecuTorch reads in a folder. `tools/check_react_native.mjs` runs its own code.

use std::fs;

use aten_mlx::{Array, Compiler, DType, Inspection, Interpreter, Target};
use serde_json::{Map, Value, json};
use tempfile::{TempDir, tempdir};

use super::encoders::Encoder;
use super::fixture::{Fixture, compiler, weight, write};
use crate::cli::aten_mlx;
use crate::recorded::program;
use crate::support::bytes;

fn words() -> Value {
    let vocab = Map::from_iter((0..12).map(|id| (id.to_string(), id.into())));
    json!({"added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "0"}})
}

fn saved(compiler: Compiler, model: impl AsRef<std::path::Path>) -> TempDir {
    let out = tempdir().unwrap();
    compiler.compile(model).unwrap().save_folder(&out).unwrap();
    out
}

fn encoder(case: Encoder, target: Target) -> TempDir {
    let folder = case.folder();
    write(&folder, "tokenizer.json", words());
    write(&folder, "preprocessor_config.json", json!({}));
    saved(Compiler::new().target(target), &folder)
}

fn read(folder: &TempDir, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
}

/// That of `forward`, if it passes the test against the file's signature that React Native makes.
fn schema(folder: &TempDir, file: &str) -> Value {
    let pte = fs::read(folder.path().join(file)).unwrap();
    let start = pte.windows(12).position(|it| it == br#"{"forward":{"#).expect("no schema");
    let mut values = serde_json::Deserializer::from_slice(&pte[start..]).into_iter::<Value>();
    let schema = values.next().unwrap().unwrap()["forward"].take();
    let inspection = Inspection::from_bytes(pte).unwrap();
    assert!(inspection.method_names().any(|name| name == "get_model_schema"));
    let facts: Value = serde_json::from_str(&inspection.to_json().unwrap()).unwrap();
    for side in ["inputs", "outputs"] {
        let ports = facts["methods"][0][side].as_array().unwrap();
        assert_eq!(ports.len(), schema[side].as_array().unwrap().len());
        for (at, port) in ports.iter().enumerate().filter(|(_, port)| port["kind"] == "tensor") {
            let axes = schema[side][at]["shape"].as_array().unwrap().iter();
            let bounds = axes.map(|it| it.get("value").unwrap_or(&it["range"]["max"]).clone());
            assert_eq!(Value::from_iter(bounds), port["sizes"]);
            assert_eq!(schema[side][at]["dtype"], port["dtype"]);
        }
    }
    schema
}

fn tensor(dtype: &str, shape: &[Value]) -> Value {
    json!({"kind": "Tensor", "dtype": dtype, "shape": shape})
}

fn fixed(size: i64) -> Value {
    json!({"kind": "constant", "value": size})
}

fn range(min: i64, max: i64, step: i64) -> Value {
    json!({"kind": "range", "range": {"min": min, "max": max, "step": step}})
}

fn place(tensor: usize, axis: usize) -> Value {
    json!({"paramSide": "input", "tensorIdx": tensor, "dimIdx": axis})
}

#[track_caller]
fn assert_same_answer(folder: &TempDir, file: &str, method: &str, inputs: &[Array]) {
    let run = |file, method| {
        let outputs = Interpreter::open(folder.path().join(file)).unwrap().run(method, inputs);
        outputs.unwrap()[0].to_f64().unwrap()
    };
    assert_eq!(run(file, "forward"), run("model.pte", method));
}

fn text() -> [Array; 2] {
    [[3i64, 7, 5], [1; 3]].map(|values| Array::from_slice(&[1, 3], &values).unwrap())
}

#[test]
fn an_embedder_takes_one_text_of_up_to_its_usual_length() {
    let case = Encoder::named("bert").with("sentence_bert_config.json", "max_seq_length", json!(7));
    let folder = encoder(case, Target::V1_4);
    let input = tensor("int64", &[fixed(1), range(1, 7, 1)]);
    let expected = json!({"inputs": [input, input],
        "outputs": [tensor("float32", &[fixed(1), fixed(64)])],
        "runtimeConstraints": [{"kind": "equality", "dims": [place(0, 1), place(1, 1)]}]});
    assert_eq!(schema(&folder, "react_native.pte"), expected);
    assert_same_answer(&folder, "react_native.pte", "forward", &text());
    assert_eq!(schema(&folder, "model.pte")["inputs"][0]["shape"][0], range(1, 64, 1));
}

#[test]
fn an_image_model_takes_one_image() {
    let folder = encoder(Encoder::named("vit_labels"), Target::V1_3);
    let expected = json!({"inputs": [tensor("float32", &[1, 3, 12, 12].map(fixed))],
        "outputs": [tensor("float32", &[1, 3].map(fixed))], "runtimeConstraints": []});
    assert_eq!(schema(&folder, "react_native.pte"), expected);
    let pixels = weight("pixels", &[1, 3, 12, 12], DType::F32);
    assert_same_answer(&folder, "react_native.pte", "forward", &[pixels]);
    let model = Interpreter::open(folder.path().join("react_native.pte")).unwrap();
    assert!(model.method_names().eq(["forward", "get_model_schema", "get_labels"]));
}

#[test]
fn each_of_two_towers_is_a_file() {
    let folder = encoder(Encoder::named("clip"), Target::V1_4);
    for file in ["react_native_text.pte", "react_native_image.pte"] {
        assert_eq!(
            schema(&folder, file)["outputs"],
            json!([tensor("float32", &[1, 16].map(fixed))])
        );
    }
    assert_same_answer(&folder, "react_native_text.pte", "encode_text", &text());
    let pixels = weight("pixels", &[1, 3, 13, 13], DType::F32);
    assert_same_answer(&folder, "react_native_image.pte", "encode_image", &[pixels]);
}

#[test]
fn no_weights_are_copied_for_a_file_that_no_task_could_load() {
    for (name, target) in [("bert", Target::V1_5), ("bert_pairs", Target::V1_4)] {
        let folder = encoder(Encoder::named(name), target);
        assert!(!folder.path().join("react_native.pte").exists(), "{name}");
    }
}

#[test]
fn an_exports_folder_describes_its_sizes() {
    let of = |topic, name| schema(&saved(Compiler::new(), program(topic, name).pt2()), "model.pte");
    let derived = of("dynamic", "bounds_of_a_derived_size");
    assert_eq!(derived["inputs"], json!([tensor("float32", &[range(7, 13, 2)])]));
    let linear = json!({"kind": "linear", "dimLhs": place(1, 0), "dimRhs": place(0, 0),
        "coefficients": [2, 1]});
    assert_eq!(of("dynamic", "derived_sizes")["runtimeConstraints"], json!([linear]));
    assert_eq!(of("dynamic", "size_as_an_output")["outputs"][1], json!({"kind": "Int"}));
    let writing = of("writes", "input_around_a_softmax");
    assert_eq!(writing["outputs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_schema_is_not_forced_on_a_file_a_given_one_or_a_half_type() {
    let pt2 = program("dynamic", "size_as_an_output");
    let plain = Inspection::from_bytes(bytes(&Compiler::new().compile(pt2.pt2()).unwrap()));
    assert!(plain.unwrap().method_names().eq(["forward"]));
    let given = Compiler::new().constant("get_model_schema", "{}").compile(pt2.pt2()).unwrap();

    let mut b = Compiler::new().builder();
    let length = b.dynamic_size("n", 1, 9).unwrap();
    let x = b.input("x", DType::F16, [&length]).unwrap();
    b.output(b.neg(x).unwrap()).unwrap();
    let half = Compiler::new().methods().builder("forward", b).unwrap().finish().unwrap();
    for compiled in [given, half] {
        let out = tempdir().unwrap();
        compiled.save_folder(&out).unwrap();
        assert!(fs::read(out.path().join("model.pte")).unwrap() == bytes(&compiled));
    }
}

#[test]
fn the_command_gives_an_export_a_folder_with_its_tokenizer() {
    let (root, model) = (tempdir().unwrap(), program("decoders", "every_position"));
    let pt2 = model.pt2();
    let compile =
        |more: &str| aten_mlx(&root, &[&"compile", &pt2, &"-o", &"out/", &"--llm", &more]);
    compile("--target=1.4").failed_with(1, "needs its tokenizer; use --tokenizer");
    write(&root, "words.json", "{}");
    compile("--tokenizer=words.json").failed_with(1, "tokenizer.json is damaged");
    assert!(!root.path().join("out").exists());
    write(&root, "words.json", words());
    let ended = compile("--tokenizer=words.json").succeeded();
    assert!(!ended.stderr.contains("does nothing"), "{}", ended.stderr);
    assert_eq!(read(&root, "out/tokenizer.json"), words());
    aten_mlx(&root, &[&"generate", &"out", &"--prompt", &"1 2", &"--max-tokens", &"1"]).succeeded();
}

#[test]
fn an_export_takes_its_end_tokens_and_template_from_the_tokenizers_folder() {
    let (root, model) = (tempdir().unwrap(), program("decoders", "every_position"));
    let pt2 = model.pt2();
    let compile =
        |more: &str| aten_mlx(&root, &[&"compile", &pt2, &"-o", &"out/", &"--llm", &more]);
    compile("--tokenizer=.").failed_with(1, "has no tokenizer");
    let mut tokenizer = words();
    tokenizer["model"]["vocab"].as_object_mut().unwrap().retain(|word, _| word.len() == 1);
    tokenizer["added_tokens"] = json!([{"id": 10, "content": "<end_of_turn>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}]);
    write(&root, "tokenizer.json", tokenizer);
    write(&root, "tokenizer_config.json", json!({"eos_token": "2"}));
    write(&root, "chat_template.jinja", "{{ messages[-1].content }}<end_of_turn>");
    for tokenizer in ["--tokenizer=.", "--tokenizer=out/tokenizer.json"] {
        compile(tokenizer).succeeded();
        let mut program = Interpreter::open(root.path().join("out/model.pte")).unwrap();
        assert_eq!(super::commands::constant(&mut program, "get_eos_ids"), [2, 10]);
        assert!(root.path().join("out/chat_template.jinja").exists());
    }
}

#[test]
fn the_settings_hold_the_template_and_the_tokens_that_it_names() {
    let folder = Fixture::named("llama").folder();
    let mut padded = words();
    padded["padding"] = json!({"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0,
        "pad_type_id": 0, "pad_token": "0", "pad_to_multiple_of": null});
    write(&folder, "tokenizer.json", padded);
    let template = "{{ bos_token }} {{ messages[0].content }}";
    write(&folder, "chat_template.jinja", template);
    write(&folder, "special_tokens_map.json", json!({"bos_token": "1", "eos_token": "2"}));
    write(&folder, "tokenizer_config.json", json!({"model_max_length": 9}));
    let out = saved(compiler(), &folder);
    let whole = "{% set bos_token = bos_token if bos_token is defined else \"1\" %}\n".to_owned();
    let expected =
        json!({"model_max_length": 9, "chat_template": whole + template, "eos_token": "2"});
    assert_eq!(read(&out, "tokenizer_config.json"), expected);
    assert_eq!(read(&out, "tokenizer.json")["padding"], Value::Null);

    // It is enough by itself.
    for name in ["chat_template.jinja", "special_tokens_map.json"] {
        fs::remove_file(out.path().join(name)).unwrap();
    }
    let mut generator = aten_mlx::Generator::open(&out).unwrap().max_tokens(0);
    assert_eq!(generator.generate("5", |_| Ok(())).unwrap().prompt_tokens, [1, 5]);

    compiler().compile(&folder).unwrap().save_folder(&folder).unwrap();
    assert_eq!(read(&folder, "tokenizer_config.json"), json!({"model_max_length": 9}));
}
