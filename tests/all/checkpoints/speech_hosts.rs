//! A speech model's folder, under the calls that ExecuTorch's speech runner and React Native make.

use aten_mlx::{Array, Compiler, DType, Interpreter, Target};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{Conversation, Fixture, TOLERANCE, load, write};

const END: i64 = 2;
const START: i64 = 3;

fn fixture(name: &str) -> Fixture {
    Fixture::in_folder("formats", name)
}

/// What the recording script plays for a conversation.
fn chirp(conversation: &Conversation) -> Array {
    let wave = |at: usize| (((at * at) as f64 / 12000.0).sin() / 2.0) as f32;
    let samples = Vec::from_iter((0..conversation.tokens.len() * 500 + 2000).map(wave));
    Array::from_slice(&[samples.len()], &samples).unwrap()
}

/// The checkpoint's own folder, with the programs in it.
fn compiled(fixture: &Fixture, compiler: &Compiler, files: &[(&str, Value)]) -> TempDir {
    let folder = fixture.folder();
    let words = serde_json::Map::from_iter((0..12).map(|id| (format!("w{id}"), id.into())));
    let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "w0"});
    write(&folder, "tokenizer.json", json!({"model": model}));
    files.iter().for_each(|(name, settings)| write(&folder, name, settings));
    compiler.compile(&folder).unwrap().save_folder(&folder).unwrap();
    folder
}

fn open(folder: &TempDir, name: &str) -> Interpreter {
    Interpreter::open(folder.path().join(name)).unwrap()
}

fn run(model: &mut Interpreter, method: &str, inputs: &[Array]) -> Array {
    let [output] = model.run(method, inputs).unwrap().try_into().unwrap();
    output
}

fn step(token: i64, position: usize) -> [Array; 2] {
    let position = Array::from_slice(&[1], &[position as i64]);
    [Array::from_slice(&[1, 1], &[token]).unwrap(), position.unwrap()]
}

fn runner_hears(folder: &TempDir, model: &mut Interpreter, samples: Array) -> Array {
    let features = run(&mut open(folder, "preprocessor.pte"), "forward", &[samples]);
    run(model, "encoder", &[features])
}

fn runner_logits(model: &mut Interpreter, heard: &Array, token: i64, at: usize) -> Array {
    let [token, position] = step(token, at);
    run(model, "text_decoder", &[token, heard.clone(), position])
}

/// The tokens that the runner gets after the start, each with the logits that it was chosen from.
fn transcribe(model: &mut Interpreter, heard: &Array, most: usize) -> Vec<(i64, Vec<f64>)> {
    let (mut token, mut all) = (START, Vec::new());
    while all.len() < most && token != END {
        let logits = runner_logits(model, heard, token, all.len());
        token = run(model, "sampler", std::slice::from_ref(&logits)).to_vec::<i64>().unwrap()[0];
        all.push((token, logits.to_f64().unwrap()));
    }
    all
}

fn best(logits: &[f64], is_allowed: impl Fn(i64) -> bool) -> i64 {
    let allowed = (0..logits.len() as i64).filter(|&token| is_allowed(token));
    allowed.max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize])).unwrap()
}

#[track_caller]
fn assert_near(logits: &Array, expected: &[f64], tolerance: f64) {
    assert_eq!((logits.dtype(), logits.shape()), (DType::F32, &[1, 1, expected.len()][..]));
    for (got, &wanted) in logits.to_f64().unwrap().into_iter().zip(expected) {
        assert!(got == wanted || (got - wanted).abs() <= tolerance, "{got} is not {wanted}");
    }
}

fn multilingual(more: Value) -> [(&'static str, Value); 1] {
    let mut settings = json!({
        "lang_to_id": {"<|en|>": 4, "<|de|>": 5},
        "task_to_id": {"translate": 6, "transcribe": 7},
        "no_timestamps_token_id": 9,
        "suppress_tokens": [3, 6, 7, 8, 50000],
        "begin_suppress_tokens": [0, END],
    });
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    [("generation_config.json", settings)]
}

/// The sampler's choices, from logits that favour these tokens in turn, and otherwise lower ones.
fn sampled(model: &mut Interpreter, favourites: &[usize]) -> Vec<i64> {
    let choose = |&favourite: &usize| {
        let logits: [f32; 12] =
            std::array::from_fn(|id| if id == favourite { 1.0 } else { -(id as f32) });
        let logits = Array::from_slice(&[1, 1, 12], &logits).unwrap();
        run(model, "sampler", &[logits]).to_vec::<i64>().unwrap()[0]
    };
    favourites.iter().map(choose).collect()
}

#[test]
fn the_runner_gets_transformers_logits_for_each_shape_of_model() {
    let cases = [
        ("whisper", json!({"chunk_length": 1, "sampling_rate": 16000, "dither": 0.0})),
        ("whisper-turbo", json!({"chunk_length": 1, "feature_size": 128})),
        (
            "whisper-frames",
            json!({"chunk_length": 1, "n_fft": 512, "hop_length": 210, "padding_value": 0.25}),
        ),
    ];
    for (name, settings) in cases {
        let joint = json!({"feature_extractor": settings});
        for file in [("preprocessor_config.json", settings), ("processor_config.json", joint)] {
            let fixture = fixture(name);
            let folder = compiled(&fixture, &Compiler::new(), &[file]);
            let (mut model, conversation) = (open(&folder, "model.pte"), &fixture.conversations[1]);
            let heard = runner_hears(&folder, &mut model, chirp(conversation));
            for (at, &token) in conversation.tokens.iter().enumerate() {
                let logits = runner_logits(&mut model, &heard, token, at);
                assert_near(&logits, &conversation.logits[at], TOLERANCE);
            }
        }
    }
}

#[test]
fn the_runner_is_led_through_the_prompt_and_past_suppressed_tokens() {
    let fixture = fixture("whisper");
    // No token of the text may pass for one that follows the start.
    let forced = json!({"lang_to_id": null, "no_timestamps_token_id": null, "forced_decoder_ids": [[1, 6], [2, 7]]});
    for compiler in [Compiler::new(), Compiler::new().target(Target::V1_3).dtype(DType::F16)] {
        let folder = compiled(&fixture, &compiler, &multilingual(forced.clone()));
        let mut model = open(&folder, "model.pte");
        let heard = runner_hears(&folder, &mut model, chirp(&fixture.conversations[0]));
        let steps = transcribe(&mut model, &heard, 8);
        assert_eq!([steps[0].0, steps[1].0], [6, 7]);
        assert_eq!(steps[2].0, best(&steps[2].1, |token| ![0, END, 3, 6, 7, 8].contains(&token)));
        for (token, logits) in &steps[3..] {
            assert_eq!(*token, best(logits, |token| ![3, 6, 7, 8].contains(&token)));
        }
    }
}

#[test]
fn the_sampler_follows_the_saved_language_and_task() {
    let english_only =
        json!({"lang_to_id": null, "task_to_id": null, "forced_decoder_ids": [[1, 9]]});
    let cases: [(Value, &[usize], &[i64]); 6] = [
        // The end token cannot come first, and a transcript that was cut short is forgotten.
        (
            json!({"forced_decoder_ids": [[1, null], [2, 7]]}),
            &[5, 6, 10, 2, 6, 11, 8, 6],
            &[5, 7, 9, 1, 0, 11, 4, 7],
        ),
        (json!({"language": "German"}), &[4, 6, 10, 1, 2, 1], &[5, 7, 9, 1, END, 5]),
        (json!({"language": "<|de|>", "task": "translate"}), &[4, 5, 5], &[5, 6, 9]),
        (
            json!({"task": "translate", "forced_decoder_ids": [[1, 4], [2, 7]]}),
            &[5, 7, 10],
            &[5, 6, 9],
        ),
        (
            json!({"lang_to_id": null, "forced_decoder_ids": [[1, 5], [2, 7], [3, 9]]}),
            &[4, 6, 10, 11],
            &[5, 7, 9, 11],
        ),
        (english_only, &[10, 2, 11, 10], &[9, 1, 11, 9]),
    ];
    for (settings, favourites, tokens) in cases {
        let folder =
            compiled(&fixture("whisper"), &Compiler::new(), &multilingual(settings.clone()));
        assert_eq!(sampled(&mut open(&folder, "model.pte"), favourites), tokens, "{settings}");
    }
}

#[test]
fn a_model_for_english_alone_takes_the_runners_start_token_for_its_own() {
    let mut fixture = fixture("whisper");
    fixture.config["vocab_size"] = 51864.into();
    fixture.config["decoder_start_token_id"] = 50257.into();
    fixture.shapes.get_mut("model.decoder.embed_tokens.weight").unwrap()[0] = 51864;
    let mut model = load(&Compiler::new(), &fixture.folder());
    let heard = run(&mut model, "encode", &[chirp(&fixture.conversations[1])]);
    let mut logits = |token, at| runner_logits(&mut model, &heard, token, at).to_f64().unwrap();
    assert!(logits(50258, 0) == logits(50257, 0));
    assert!(logits(50258, 1) != logits(50257, 1));
}

#[test]
fn react_native_gets_float32_logits_with_the_suppressed_tokens_barred() {
    let fixture = fixture("whisper");
    let last_of_prompt = fixture.conversations[0].tokens[3];
    let files = multilingual(json!({"no_timestamps_token_id": last_of_prompt}));
    let cases = [(DType::F32, "model.pte", TOLERANCE), (DType::F16, "react_native.pte", 0.05)];
    for (dtype, file, tolerance) in cases {
        let folder = compiled(&fixture, &Compiler::new().dtype(dtype), &files);
        assert_eq!(folder.path().join("react_native.pte").exists(), dtype == DType::F16);
        let mut model = open(&folder, file);
        if dtype == DType::F16 {
            assert_eq!(
                Vec::from_iter(model.method_names()),
                ["encode", "decode", "get_model_schema"]
            );
        }
        for conversation in &fixture.conversations {
            let heard = run(&mut model, "encode", &[chirp(conversation)]);
            assert_eq!((heard.dtype(), heard.shape()), (DType::F32, &[1, 50, 64][..]));
            for (at, &token) in conversation.tokens.iter().enumerate() {
                let ([input, position], mut expected) =
                    (step(token, at), conversation.logits[at].clone());
                let first: &[usize] =
                    if token == last_of_prompt { &[0, END as usize] } else { &[] };
                [3, 6, 7, 8].iter().chain(first).for_each(|&id| expected[id] = f64::NEG_INFINITY);
                assert_near(
                    &run(&mut model, "decode", &[input, position, heard.clone()]),
                    &expected,
                    tolerance,
                );
            }
        }
    }
}

#[test]
fn the_hosts_methods_share_their_weights() {
    for compiler in [Compiler::new(), Compiler::new().quantize("4w".parse().unwrap())] {
        let compiled = compiler.compile(fixture("whisper").folder()).unwrap();
        let own = compiled
            .named_data()
            .filter(|(key, _)| key.starts_with("encode/") || key.starts_with("decode/"));
        let own = Vec::from_iter(own.map(|(key, data)| (key, data.unwrap().bytes().len())));
        // Only the tables of the features are held twice.
        assert!(
            own.iter().all(|(key, bytes)| key.starts_with("encode/table") || *bytes <= 64),
            "{own:?}"
        );
    }
}

#[test]
fn settings_that_cannot_be_built_are_refused_by_name() {
    let features = "preprocessor_config.json";
    let cases = [
        (features, "sampling_rate", json!(8000)),
        (features, "dither", json!(0.001)),
        (features, "feature_size", json!(128)),
        (features, "chunk_length", json!(30)),
        (features, "hop_length", json!(0)),
        (features, "n_fft", json!(401)),
        (features, "padding_value", json!("none")),
        ("generation_config.json", "language", json!("klingon")),
    ];
    for (file, key, value) in cases {
        let folder = fixture("whisper").folder();
        write(&folder, file, json!({key: value, "lang_to_id": {"<|en|>": 4}}));
        let error = Compiler::new().compile(&folder).unwrap_err().to_string();
        assert!(error.contains(&format!("{key:?}")), "{error}");
    }
}
