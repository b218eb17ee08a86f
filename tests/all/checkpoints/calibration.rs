//! Quantising by running the model.

use std::sync::{Arc, Mutex};

use aten_mlx::{Array, Compiler, DType, Interpreter, Progress, TensorData};
use serde_json::json;
use tempfile::TempDir;

use super::fixture::{Fixture, compiler, write};
use crate::support::bytes;

fn three_bits() -> Compiler {
    compiler().quantize("3w:32".parse().unwrap())
}

/// A checkpoint whose tokens are the digits, and a text of them.
fn with_tokenizer(name: &str) -> (TempDir, String) {
    let (folder, mut random) = (Fixture::named(name).folder(), fastrand::Rng::with_seed(1));
    let digits = serde_json::Map::from_iter((0..10).map(|id| (id.to_string(), id.into())));
    let model = json!({"type": "WordLevel", "vocab": digits, "unk_token": "0"});
    write(
        &folder,
        "tokenizer.json",
        json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}}),
    );
    (folder, (0..512).map(|_| format!("{} ", random.u8(..10))).collect())
}

/// The mean KL divergences in a report.
fn divergences(report: &str) -> Vec<f64> {
    report
        .split("KL mean ")
        .skip(1)
        .map(|rest| rest.split(',').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn calibration_lowers_the_divergence_of_every_kind_of_layer() {
    for name in ["llama", "qwen3_5_moe", "gemma4", "lfm2"] {
        let (folder, text) = with_tokenizer(name);
        let compiler = three_bits().calibration_text(&text[..768]).evaluation_text(&text[768..]);
        let found = compiler.verify(&folder, "forward", &[]).unwrap();
        let report = found.to_string();
        let [calibrated, plain] = [found.quality, found.uncalibrated].map(|it| it.unwrap().kl_mean);
        assert!((divergences(&report)[0] - calibrated).abs() < 1e-4, "{report}");
        assert!(
            calibrated < 0.7 * plain && !report.contains("worse than none"),
            "{name}: {report}"
        );
    }
}

#[test]
fn verify_says_when_calibration_did_harm() {
    let (folder, text) = with_tokenizer("qwen3");
    let reports = ["1 1", "2 2", "3 3 3", "4 4"].map(|little| {
        let compiler = three_bits().calibration_text(little).evaluation_text(&text[..256]);
        compiler.verify(&folder, "forward", &[]).unwrap().to_string()
    });
    for report in &reports {
        let found = divergences(report);
        assert_eq!(found[0] > found[1], report.contains("worse than none"), "{report}");
    }
    assert!(reports.iter().any(|report| report.contains("worse than none")));
}

#[test]
fn a_model_with_no_tokenizer_samples_its_text_the_same_way_each_time() {
    let mut fixture = Fixture::named("llama_biases");
    fixture.config["max_position_embeddings"] = 28.into();
    let (folder, told) = (fixture.folder(), Arc::new(Mutex::new(Vec::new())));
    let log = told.clone();
    let compiler = three_bits().calibrate(true).progress(move |progress| {
        if let Progress::Measured { done, total } = progress {
            log.lock().unwrap().push(done as f64 / total as f64);
        }
    });
    let [first, second] = [(); 2].map(|()| bytes(&compiler.compile(&folder).unwrap()));
    assert!(first == second && first != bytes(&three_bits().compile(&folder).unwrap()));
    let told = told.lock().unwrap();
    assert_eq!((told[0], told[told.len() - 1]), (0.0, 1.0));
}

#[test]
fn bits_are_shared_out_and_siblings_get_one_format() {
    let (folder, text) = with_tokenizer("qwen3");
    let compiler = compiler().dtype(DType::F16).calibration_text(&text[..400]);
    let compiled =
        compiler.clone().bits(5.0).quantize_embeddings("8w".parse().ok()).compile(&folder).unwrap();
    let formats = &compiled.report().formats;
    let of = |name: &str| formats.iter().find(|(own, _)| own.contains(name)).unwrap().1.to_string();
    assert_eq!(
        (of("embed_tokens"), of("0.self_attn.q"), of("1.mlp.gate")),
        ("8w:64".into(), of("0.self_attn.v"), of("1.mlp.up"))
    );
    let shapes = Fixture::named("qwen3").shapes;
    let count = |name: &String| shapes[name].iter().product::<usize>() as f64;
    let bits = formats.iter().map(|(name, format)| {
        count(name)
            * (format.to_string()[..1].parse::<f64>().unwrap() + 32.0 / format.group_size() as f64)
    });
    let average = bits.sum::<f64>() / formats.iter().map(|(name, _)| count(name)).sum::<f64>();
    assert!((4.9..=5.0).contains(&average), "{average}");
    assert!(compiler.bits(2.0).compile(&folder).unwrap_err().to_string().contains("is too few"));
}

#[test]
fn what_calibration_lacks_is_named() {
    let ((folder, _), bare) = (with_tokenizer("qwen3"), Fixture::named("qwen3").folder());
    for (compiler, path, cause) in [
        (compiler().calibrate(true), folder.path(), "nothing to calibrate"),
        (compiler().bits(f64::NAN), folder.path(), "not a positive number"),
        (three_bits().calibration_text(""), folder.path(), "only 0 tokens"),
        (three_bits().calibration_text("1 2"), bare.path(), "use Compiler::tokenizer"),
        (
            three_bits().calibration_calls("forward", vec![vec![]]),
            bare.path(),
            "call 0: it has 0 inputs",
        ),
    ] {
        let message = compiler.compile(path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn recorded_calls_calibrate_any_model_in_any_format() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut noise = |count: usize| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
    let (weights, mix) = ([noise(64 * 64), noise(64 * 64)], noise(8 * 64));
    // Inputs that lie in eight of 64 dimensions leave room for the error.
    let calls = Vec::from_iter((0..5).map(|_| {
        let rows = noise(32 * 8);
        let value =
            |at: usize| (0..8).map(|k| rows[at / 64 * 8 + k] * mix[k * 64 + at % 64]).sum::<f32>();
        vec![Array::from_slice(&[32, 64], &Vec::from_iter((0..32 * 64).map(value))).unwrap()]
    }));
    let output = |compiler: Compiler| {
        let mut builder = compiler.builder();
        let mut x = builder.input("x", DType::F32, [32, 64]).unwrap();
        for (name, values) in ["a", "b"].into_iter().zip(&weights) {
            let weight =
                builder.constant(name, TensorData::from_values(&[64, 64], values.clone()).unwrap());
            x = builder.tanh(builder.linear(x, weight.unwrap(), None).unwrap()).unwrap();
        }
        builder.output(x).unwrap();
        let mut model = Interpreter::from_bytes(bytes(&builder.finish().unwrap())).unwrap();
        model.run("forward", &calls[4]).unwrap()[0].to_f64().unwrap()
    };
    let exact = output(Compiler::new());
    let error =
        |compiler| output(compiler).iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    for format in ["4w", "nvfp4", "mxfp4", "mxfp8"] {
        let plain = Compiler::new().quantize(format.parse().unwrap());
        let calibrated = plain.clone().calibration_calls("forward", calls[..4].to_vec());
        assert!(error(calibrated) < 0.6 * error(plain), "{format}");
    }
}
