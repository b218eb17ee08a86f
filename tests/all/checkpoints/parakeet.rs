//! Parakeet, against what `tools/record_parakeet.py` recorded of transformers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use aten_mlx::{Array, Compiler, DType, Interpreter, Target, Transcriber};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{TOLERANCE, load, save, weight, write};
use crate::support::in_crate;

#[derive(Deserialize)]
struct Recorded {
    files: BTreeMap<String, Value>,
    /// The shape of each, and a factor on its formula.
    tensors: BTreeMap<String, (Vec<usize>, f64)>,
    sounds: Vec<Sound>,
    /// A token, the decoder's output after it, and the joint's choices.
    steps: Vec<(i64, Vec<f64>, [f64; 2])>,
}

#[derive(Deserialize)]
struct Sound {
    samples: usize,
    encoded: Vec<f64>,
    /// Of the greedy search, unless it stays too long at a position.
    tokens: Option<Vec<u32>>,
}

impl Recorded {
    fn named(name: &str) -> Self {
        serde_json::from_slice(&fs::read(in_crate(format!("tests/parakeet/{name}.json"))).unwrap())
            .unwrap()
    }

    fn folder(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, settings) in &self.files {
            fs::write(folder.path().join(name), settings.to_string()).unwrap();
        }
        let tensors = self.tensors.iter().map(|(name, (shape, gain))| {
            let values = weight(name, shape, DType::F32).to_f64().unwrap();
            let values = Vec::from_iter(values.iter().map(|x| (x * gain) as f32));
            (name, Array::from_slice(shape, &values).unwrap())
        });
        save(&folder.path().join("model.safetensors"), tensors);
        folder
    }
}

/// Of the first `length` of so many samples.
fn encode(model: &mut Interpreter, samples: usize, length: usize) -> aten_mlx::Result<Vec<Array>> {
    let length = Array::from_slice(&[1], &[length as i64])?;
    let samples = weight("samples.bias", &[samples], DType::F32);
    let features = model.run("preprocessor", &[samples, length])?;
    model.run("encoder", &features)
}

fn assert_close(got: &Array, wanted: &[f64], tolerance: f64) {
    let got = got.to_f64().unwrap();
    assert_eq!(got.len(), wanted.len());
    let error = got.iter().zip(wanted).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap();
    assert!(error <= tolerance, "{error} in {} values", got.len());
}

#[test]
fn sound_of_any_length_is_encoded_as_by_transformers() {
    for recorded in ["ctc", "tdt"].map(Recorded::named) {
        let half = Compiler::new().target(Target::V1_3).dtype(DType::F16);
        for (compiler, tolerance) in [(Compiler::new(), TOLERANCE), (half, 0.05)] {
            let mut model = load(&compiler, &recorded.folder());
            for Sound { samples, encoded, .. } in &recorded.sounds {
                for padding in [0, 500] {
                    let outputs = encode(&mut model, samples + padding, *samples).unwrap();
                    assert_close(&outputs[0], encoded, tolerance);
                    assert_eq!(outputs[1].to_f64().unwrap(), [outputs[0].shape()[1] as f64]);
                }
            }
            assert!(encode(&mut model, 1000, 1001).is_err());
            assert!(encode(&mut model, 319, 319).is_err());
        }
    }
}

#[test]
fn the_transducer_answers_the_calls_of_executorchs_runner() {
    let recorded = Recorded::named("tdt");
    let mut model = load(&Compiler::new(), &recorded.folder());
    let [blank, layers, width] = ["blank_id", "num_rnn_layers", "pred_hidden"]
        .map(|name| model.run(name, &[]).unwrap()[0].to_f64().unwrap()[0] as usize);
    assert_eq!([blank, layers, width], [11, 2, 20]);
    let zeros = Array::from_slice(&[layers, 1, width], &vec![0.0_f32; layers * width]).unwrap();
    let mut state = vec![zeros; 3];
    let encoded = weight("encoded", &[recorded.steps.len(), width], DType::F32).to_f64().unwrap();
    for ((token, decoded, choices), row) in recorded.steps.iter().zip(encoded.chunks(width)) {
        state[0] = Array::from_slice(&[1, 1], &[*token]).unwrap();
        state = model.run("decoder_step", &state).unwrap();
        assert_close(&state[0], decoded, TOLERANCE);
        let row = Vec::from_iter(row.iter().map(|&x| 8.0 * x as f32));
        let inputs = [Array::from_slice(&[1, 1, width], &row).unwrap(), state[0].clone()];
        let chosen = model.run("joint", &inputs).unwrap();
        assert!(chosen.iter().all(|it| it.dtype() == DType::I64));
        assert_eq!(Vec::from_iter(chosen.iter().flat_map(|it| it.to_f64().unwrap())), choices);
    }
}

#[test]
fn a_recording_gives_the_words_of_transformers_greedy_search() {
    for recorded in ["ctc", "tdt"].map(Recorded::named) {
        let folder = recorded.folder();
        let words = serde_json::Map::from_iter((0..12).map(|id| (format!("w{id}"), id.into())));
        let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "w0"});
        write(&folder, "tokenizer.json", json!({"model": model}));
        Compiler::new().compile(&folder).unwrap().save_folder(&folder).unwrap();
        let mut transcriber = Transcriber::open(&folder).unwrap();
        let (path, sample_format) = (folder.path().join("speech.wav"), hound::SampleFormat::Float);
        let spec =
            hound::WavSpec { channels: 1, sample_rate: 16_000, bits_per_sample: 32, sample_format };
        let mut texts = BTreeSet::new();
        for Sound { samples, tokens, .. } in &recorded.sounds {
            let mut writer = hound::WavWriter::create(&path, spec).unwrap();
            for sample in weight("samples.bias", &[*samples], DType::F32).to_f64().unwrap() {
                writer.write_sample(sample as f32).unwrap();
            }
            writer.finalize().unwrap();
            let text = transcriber.transcribe(&path, None, |_| Ok(())).unwrap();
            if let Some(tokens) = tokens {
                assert_eq!(
                    text,
                    Vec::from_iter(tokens.iter().map(|id| format!("w{id}"))).join(" ")
                );
                texts.insert(text);
            }
        }
        assert!(texts.len() > 2);
        let refusal = transcriber.transcribe(&path, Some("de"), |_| Ok(())).unwrap_err();
        assert!(refusal.to_string().contains("no language"));
    }
}

#[test]
fn what_is_not_built_is_refused() {
    let refusal = |it: Recorded| Compiler::new().compile(it.folder()).unwrap_err().to_string();
    for (file, group, key, value) in [
        ("config.json", "", "mystery", json!(1)),
        ("config.json", "", "durations", json!([0, 2, 4, 6, 8])),
        ("config.json", "/encoder_config", "att_context_size", json!([128, 128])),
        ("config.json", "/encoder_config", "subsampling_conv_stride", json!(3)),
        ("preprocessor_config.json", "", "dither", json!(0.1)),
        ("preprocessor_config.json", "", "feature_size", json!(80)),
        ("preprocessor_config.json", "", "win_length", json!(1)),
    ] {
        let mut recorded = Recorded::named("tdt");
        recorded.files.get_mut(file).unwrap().pointer_mut(group).unwrap()[key] = value;
        assert!(refusal(recorded).contains(key), "{key}");
    }
    let mut recorded = Recorded::named("ctc");
    recorded.tensors.insert("adapter.weight".into(), (vec![2, 2], 1.0));
    assert!(refusal(recorded).contains("left over"));
}
