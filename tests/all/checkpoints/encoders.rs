//! Embedders and classifiers, against what `tools/record_encoders.py` recorded of their own libraries.

use std::collections::BTreeMap;
use std::fs;

use aten_mlx::{Array, Compiler, DType, Inspection, Interpreter, Target, Task};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{TOLERANCE, load, save, weight};
use crate::support::{bytes, in_crate};

#[derive(Deserialize)]
pub struct Encoder {
    files: BTreeMap<String, Value>,
    shapes: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    calls: BTreeMap<String, Call>,
}

#[derive(Clone, Deserialize)]
struct Call {
    /// Pixels have no values here.
    inputs: Vec<(String, Vec<usize>, Vec<i64>)>,
    shape: Vec<usize>,
    output: Vec<f64>,
}

impl Encoder {
    pub fn named(name: &str) -> Self {
        serde_json::from_slice(&fs::read(in_crate(format!("tests/encoders/{name}.json"))).unwrap())
            .unwrap()
    }

    pub fn with(mut self, file: &str, key: &str, value: Value) -> Self {
        self.files.entry(file.into()).or_insert(json!({}))[key] = value;
        self
    }

    pub fn folder(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, settings) in &self.files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, settings.to_string()).unwrap();
        }
        for (file, shapes) in &self.shapes {
            let tensors =
                shapes.iter().map(|(name, shape)| (name, weight(name, shape, DType::F32)));
            save(&folder.path().join(file), tensors);
        }
        folder
    }

    fn refusal(&self, compiler: Compiler) -> String {
        compiler.compile(self.folder()).unwrap_err().to_string()
    }
}

impl Call {
    fn run(&self, model: &mut Interpreter, method: &str) -> aten_mlx::Result<Array> {
        let inputs = self.inputs.iter().map(|(name, shape, values)| match values.is_empty() {
            true => weight(name, shape, DType::F32),
            false => Array::from_slice(shape, values).unwrap(),
        });
        Ok(model.run(method, &Vec::from_iter(inputs))?.remove(0))
    }

    fn error(&self, model: &mut Interpreter, method: &str) -> f64 {
        let output = self.run(model, method).unwrap();
        assert_eq!((output.dtype(), output.shape()), (DType::F32, &self.shape[..]));
        let errors =
            output.to_f64().unwrap().into_iter().zip(&self.output).map(|(a, b)| (a - b).abs());
        // A tagger's logits for padding mean nothing.
        let counts = |at: usize| self.shape.len() < 3 || self.inputs[1].2[at / self.shape[2]] == 1;
        errors
            .enumerate()
            .filter(|(at, _)| counts(*at))
            .map(|(_, error)| error)
            .max_by(f64::total_cmp)
            .unwrap()
    }
}

#[test]
fn every_family_and_task_gives_what_its_own_library_does() {
    let files = Vec::from_iter(fs::read_dir(in_crate("tests/encoders")).unwrap().flatten());
    assert!(files.len() > 20);
    for file in files {
        let name = file.path().file_stem().unwrap().to_str().unwrap().to_owned();
        let encoder = Encoder::named(&name);
        let options = [
            (Compiler::new(), TOLERANCE),
            (Compiler::new().target(Target::V1_3).dtype(DType::F16), 0.05),
        ];
        for (compiler, tolerance) in options {
            let mut model = load(&compiler, &encoder.folder());
            for (method, call) in &encoder.calls {
                let error = call.error(&mut model, method);
                assert!(error <= tolerance, "{name}, {method}: {error}");
                assert!(model.last_call().host_waits <= 1, "{name}");
            }
        }
    }
}

#[test]
fn what_pads_a_text_changes_nothing() {
    for name in [
        "bert",
        "xlm_roberta_labels",
        "modernbert_labels",
        "qwen3_labels",
        "gemma3",
        "clip_old",
        "siglip",
    ] {
        let encoder = Encoder::named(name);
        let (method, mut call) = encoder.calls.clone().pop_last().unwrap();
        let (mask, padding) = (call.inputs[1].2.clone(), 11);
        call.inputs[0]
            .2
            .iter_mut()
            .zip(mask)
            .filter(|(_, seen)| *seen == 0)
            .for_each(|(id, _)| *id = padding);
        let error = call.error(&mut load(&Compiler::new(), &encoder.folder()), &method);
        assert!(error <= TOLERANCE, "{name}: {error}");
    }
}

#[test]
fn a_file_names_its_ports_and_has_its_labels() {
    let pte =
        bytes(&Compiler::new().context(20).compile(Encoder::named("bert_pairs").folder()).unwrap());
    let text = Inspection::from_bytes(pte).unwrap().to_string();
    for line in [
        "token_type_ids: int64[1..=64, 1..=20]",
        "logits: float32[1..=64, 3]",
        "output 2      \"yes\"",
        "\"classify\"",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
}

#[test]
fn another_task_can_be_asked_for() {
    let (labels, plain) = (Encoder::named("bert_pairs"), Encoder::named("bert_pretrained"));
    let mut model = load(&Compiler::new().task(Task::Embed), &labels.folder());
    assert!(plain.calls["forward"].error(&mut model, "forward") <= TOLERANCE);
    assert!(plain.refusal(Compiler::new().task(Task::Classify)).contains("is missing"));
    assert!(plain.refusal(Compiler::new().task(Task::Chat)).contains("cannot chat"));
    assert!(
        Encoder::named("gemma3").refusal(Compiler::new().task(Task::Chat)).contains("cannot chat")
    );
}

#[test]
fn an_embedding_is_cut_where_its_settings_say() {
    let encoder =
        Encoder::named("nomic").with("config_sentence_transformers.json", "truncate_dim", json!(5));
    let mut call = encoder.calls["forward"].clone();
    (call.shape[1], call.output) =
        (5, call.output.chunks(32).flat_map(|row| row[..5].to_vec()).collect());
    assert!(call.error(&mut load(&Compiler::new(), &encoder.folder()), "forward") <= TOLERANCE);
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let config = |key, value| Encoder::named("bert").with("config.json", key, value);
    let mut foreign = Encoder::named("bert");
    foreign.files.get_mut("modules.json").unwrap()[2]["type"] = json!("own_code.Normalize");
    let mut incomplete = Encoder::named("bert");
    incomplete.files.remove("1/config.json");
    let cases = [
        (config("position_embedding_type", json!("relative_key")), "relative_key"),
        (config("is_decoder", json!(true)), "is_decoder"),
        (config("model_type", json!("novel")), "python -m aten_mlx.export"),
        (
            Encoder::named("bert_pairs").with(
                "config.json",
                "architectures",
                json!(["BertForQuestionAnswering"]),
            ),
            "python -m aten_mlx.export",
        ),
        (Encoder::named("bert").with("1/config.json", "pooling_mode", json!("median")), "median"),
        (foreign, "own_code.Normalize"),
        (incomplete, "no config.json"),
    ];
    for (encoder, cause) in cases {
        let message = encoder.refusal(Compiler::new());
        assert!(message.contains(cause), "{message}");
    }
    assert!(
        Encoder::named("roberta").refusal(Compiler::new().context(159)).contains("1 to 158 tokens")
    );
}

#[test]
fn a_token_or_a_type_that_the_model_lacks_fails_the_call() {
    let encoder = Encoder::named("bert_pairs");
    let mut model = load(&Compiler::new(), &encoder.folder());
    for (input, id) in [(0, 12), (2, 2)] {
        let mut call = encoder.calls["forward"].clone();
        call.inputs[input].2[0] = id;
        assert!(call.run(&mut model, "forward").unwrap_err().to_string().contains("outside"));
    }
}
