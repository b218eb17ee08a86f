//! Parakeet, against what `tools/record_parakeet.py` recorded of transformers.

use std::collections::BTreeMap;
use std::fs;

use aten_mlx::{Array, Compiler, DType, Interpreter, Target};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{TOLERANCE, load, save, weight};
use crate::support::in_crate;

#[derive(Deserialize)]
struct Recorded {
    files: BTreeMap<String, Value>,
    shapes: BTreeMap<String, Vec<usize>>,
    sounds: Vec<Sound>,
    /// A token, the decoder's output after it, and the joint's choices.
    steps: Vec<(i64, Vec<f64>, [f64; 2])>,
}

#[derive(Deserialize)]
struct Sound {
    samples: usize,
    encoded: Vec<f64>,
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
        let tensors = self.shapes.iter().map(|(name, it)| (name, weight(name, it, DType::F32)));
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
            for Sound { samples, encoded } in &recorded.sounds {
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
    recorded.shapes.insert("adapter.weight".into(), vec![2, 2]);
    assert!(refusal(recorded).contains("left over"));
}
