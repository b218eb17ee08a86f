//! Whisper, from samples to logits, against transformers.

use std::ops::Range;

use aten_mlx::{Array, Compiler, Interpreter, Transcriber};
use serde_json::json;

use super::fixture::{Conversation, Fixture, TOLERANCE, load, write};

fn chirp(conversation: &Conversation) -> Vec<f32> {
    let count = conversation.tokens.len() * 500 + 2000;
    (0..count).map(|at| (((at * at) as f64 / 12000.0).sin() / 2.0) as f32).collect()
}

fn hear(model: &mut Interpreter, samples: &[f32]) -> Array {
    let features =
        model.run("preprocessor", &[Array::from_slice(&[samples.len()], samples).unwrap()]);
    model.run("encoder", &features.unwrap()).unwrap().remove(0)
}

fn error(
    model: &mut Interpreter,
    conversation: &Conversation,
    audio: &Array,
    span: Range<usize>,
) -> f64 {
    let [tokens, positions] = conversation.inputs(span.clone());
    let logits = model.run("text_decoder", &[tokens, audio.clone(), positions]).unwrap()[0]
        .to_f64()
        .unwrap();
    let gaps = logits.iter().zip(&conversation.logits[span.end - 1]).map(|(a, b)| (a - b).abs());
    gaps.max_by(f64::total_cmp).unwrap()
}

#[test]
fn an_utterance_is_read_at_position_0_alone() {
    let fixture = Fixture::in_folder("formats", "whisper");
    let eight_bits = Compiler::new().quantize("8w".parse().unwrap());
    for (compiler, tolerance) in [(Compiler::new(), TOLERANCE), (eight_bits, 0.1)] {
        let mut model = load(&compiler, &fixture.folder());
        let silence = hear(&mut model, &[0.0]);
        for conversation in &fixture.conversations {
            let audio = hear(&mut model, &chirp(conversation));
            assert!(error(&mut model, conversation, &audio, 0..2) <= tolerance);
            for span in [2..3, 3..conversation.tokens.len()] {
                assert!(error(&mut model, conversation, &silence, span) <= tolerance);
            }
        }
        assert!(error(&mut model, &fixture.conversations[0], &silence, 0..2) > tolerance);
    }
}

#[test]
fn a_folder_transcribes_a_stereo_recording() {
    let fixture = Fixture::in_folder("formats", "whisper");
    let (folder, samples) = (fixture.folder(), chirp(&fixture.conversations[1]));
    let words = serde_json::Map::from_iter((0..12).map(|id| (format!("w{id}"), id.into())));
    write(
        &folder,
        "tokenizer.json",
        json!({"model": {"type": "WordLevel", "vocab": words, "unk_token": "w0"}}),
    );
    let barred = [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11];
    write(
        &folder,
        "generation_config.json",
        json!({"lang_to_id": {"<|en|>": 4}, "suppress_tokens": barred}),
    );
    Compiler::new().compile(&folder).unwrap().save_folder(&folder).unwrap();

    let wav = folder.path().join("speech.wav");
    let spec = hound::WavSpec {
        channels: 2,
        sample_rate: 22_050,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut writer = hound::WavWriter::create(&wav, spec).unwrap();
    samples.iter().for_each(|sample| writer.write_sample((sample * 32767.0) as i16).unwrap());
    writer.finalize().unwrap();

    let mut transcriber = Transcriber::open(&folder).unwrap();
    let mut run = |path, language| {
        transcriber.transcribe(path, language, |_| Ok(())).map_err(|error| error.to_string())
    };
    assert_eq!(run(wav.clone(), None).unwrap(), ["w7"; 26].join(" "));
    assert!(run(wav, Some("xx")).unwrap_err().contains("no language \"xx\""));
    assert!(run(folder.path().join("config.json"), None).unwrap_err().contains("not a whole WAV"));
}
