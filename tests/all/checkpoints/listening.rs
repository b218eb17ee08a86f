//! Calibrating a speech model, and measuring it on recordings.

use std::path::{Path, PathBuf};

use aten_mlx::{Array, Compiler, DType, Interpreter};

use super::fixture::{Fixture, load, write};
use crate::cli::aten_mlx;

fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/audio").join(name)
}

fn quantized(format: &str) -> Compiler {
    Compiler::new().quantize(format.parse().unwrap())
}

/// The KL divergence of `other` after each token of a greedy transcript that fills the context.
fn divergences(float: &mut Interpreter, other: &mut Interpreter, samples: &[f32]) -> Vec<f64> {
    let samples = Array::from_slice(&[samples.len()], samples).unwrap();
    let features = float.run("preprocessor", &[samples]).unwrap();
    let heard = [&mut *float, other].map(|it| it.run("encoder", &features).unwrap().remove(0));
    let logs = |logits: &Array| {
        let logits = logits.to_f64().unwrap();
        let total = logits.iter().map(|it| it.exp()).sum::<f64>().ln();
        Vec::from_iter(logits.iter().map(|it| it - total))
    };
    let (mut token, mut all) = (3, Vec::new());
    while all.len() < 28 {
        let step = |model: &mut Interpreter, heard: &Array| {
            let position = Array::from_slice(&[1], &[all.len() as i64]).unwrap();
            let inputs = [Array::from_slice(&[1, 1], &[token]).unwrap(), heard.clone(), position];
            model.run("text_decoder", &inputs).unwrap()
        };
        let (exact, given) = (step(float, &heard[0]), step(other, &heard[1]));
        all.push(logs(&exact[0]).iter().zip(logs(&given[0])).map(|(p, q)| p.exp() * (p - q)).sum());
        token = float.run("sampler", &exact).unwrap()[0].to_f64().unwrap()[0] as i64;
    }
    all
}

#[test]
fn the_report_is_that_of_the_compiled_methods_token_by_token() {
    let folder = Fixture::in_folder("formats", "whisper").folder();
    write(&folder, "generation_config.json", r#"{"suppress_tokens": [2]}"#);
    let samples = Vec::from_iter((0..9000).map(|at| ((at * at) as f32 / 12e3).sin() / 2.0));
    let (wav, sample_format) = (folder.path().join("chirp.wav"), hound::SampleFormat::Float);
    let spec =
        hound::WavSpec { channels: 1, sample_rate: 16_000, bits_per_sample: 32, sample_format };
    let mut writer = hound::WavWriter::create(&wav, spec).unwrap();
    samples.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();

    for compiler in [quantized("3w"), quantized("3w").calibration_audio(&wav)] {
        let [mut float, mut other] = [&Compiler::new(), &compiler].map(|it| load(it, &folder));
        let wanted = divergences(&mut float, &mut other, &samples);
        let mean = wanted.iter().sum::<f64>() / wanted.len() as f64;
        let found = compiler.evaluation_audio(&wav).verify(&folder, "forward", &[]).unwrap();
        let quality = found.quality.as_ref().unwrap();
        assert!(found.passed() && mean > 0.0 && quality.tokens == wanted.len(), "{found}");
        assert!((quality.kl_mean / mean - 1.0).abs() < 0.01, "{found} against {mean}");
        assert!(found.uncalibrated.iter().all(|plain| quality.kl_mean < plain.kl_mean), "{found}");
    }
}

#[test]
fn a_budget_and_a_cast_are_calibrated_with_no_layer_left_out() {
    let folder = Fixture::in_folder("formats", "whisper").folder();
    for compiler in [Compiler::new().bits(7.0), quantized("4w").dtype(DType::F16)] {
        let compiler = compiler.calibration_audio(recording("tone.mp3"));
        let compiled = compiler.compile(&folder).unwrap();
        assert!(!compiled.warnings().iter().any(|it| it.contains("calibrated")));
        let found =
            compiler.evaluation_audio(recording("tone.ogg")).verify(&folder, "forward", &[]);
        assert!(found.is_ok_and(|it| it.passed() && it.uncalibrated.is_some()));
    }
}

#[test]
fn the_commands_say_which_recording_they_lack() {
    let (folder, tone) =
        (Fixture::in_folder("formats", "whisper").folder(), recording("tone.flac"));
    let ended = aten_mlx(&folder, &[&"verify", &".", &"--quantize=4w", &"--audio", &tone]);
    assert!(ended.succeeded().stdout.contains("same token"));
    let ended = aten_mlx(&folder, &[&"verify", &".", &"--quantize=4w"]);
    assert!(ended.stderr.contains("give one with --audio"), "{}", ended.stderr);
    let ended = aten_mlx(&folder, &[&"compile", &".", &"-oout/", &"--quantize=4w", &"--calibrate"]);
    assert!(ended.stderr.contains("give some with --calibration-audio"), "{}", ended.stderr);

    let text_model = Fixture::named("phi4").folder();
    let error = quantized("4w").calibration_audio(&tone).compile(&text_model).unwrap_err();
    assert!(error.to_string().contains("is for a speech model"), "{error}");
    let error = Compiler::new().evaluation_audio(&tone).verify(&text_model, "forward", &[]);
    assert!(error.unwrap_err().to_string().contains("is for a speech checkpoint"));
}
