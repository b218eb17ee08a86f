//! Whisper, from samples to logits, against transformers.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc;

use aten_mlx::{Array, Compiler, DType, Interpreter, Transcriber, TranscriptFormat};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{Conversation, Fixture, TOLERANCE, load, weight, write};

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

/// An output folder whose tokens are the words `w0` to `w11`. Random weights hardly heed the
/// sound, unless a `gain` makes it louder to the decoder.
fn compiled(fixture: &Fixture, gain: f64, generation: &Value) -> TempDir {
    let folder = fixture.folder_of(|name, shape| {
        let gain = if name.ends_with("encoder_attn.out_proj.weight") { gain } else { 1.0 };
        let values = weight(name, shape, DType::F32).to_f64().unwrap();
        Array::from_slice(shape, &Vec::from_iter(values.iter().map(|x| (x * gain) as f32))).unwrap()
    });
    let words = serde_json::Map::from_iter((0..12).map(|id| (format!("w{id}"), id.into())));
    let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "w0"});
    write(
        &folder,
        "tokenizer.json",
        json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}}),
    );
    write(&folder, "generation_config.json", generation);
    Compiler::new().compile(&folder).unwrap().save_folder(&folder).unwrap();
    folder
}

/// A stereo file, with the samples as the mean of its channels.
fn recorded(folder: &TempDir, samples: &[f32]) -> PathBuf {
    let (path, sample_format) = (folder.path().join("speech.wav"), hound::SampleFormat::Float);
    let spec =
        hound::WavSpec { channels: 2, sample_rate: 16_000, bits_per_sample: 32, sample_format };
    let mut writer = hound::WavWriter::create(&path, spec).unwrap();
    samples
        .iter()
        .flat_map(|sample| [0.0, 2.0 * sample])
        .for_each(|it| writer.write_sample(it).unwrap());
    writer.finalize().unwrap();
    path
}

/// The likeliest words after `opening`, each from a call with all that went before.
fn greedy(model: &mut Interpreter, samples: &[f32], opening: &[i64]) -> String {
    let audio = hear(model, samples);
    let mut talk = Conversation { tokens: opening.into(), logits: Vec::new() };
    while talk.tokens.len() < 28 {
        let [tokens, positions] = talk.inputs(0..talk.tokens.len());
        let logits = model.run("text_decoder", &[tokens, audio.clone(), positions]).unwrap();
        let logits = logits[0].to_f64().unwrap();
        let best = (0..12).filter(|&id| id != 2).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        talk.tokens.push(best.unwrap() as i64);
    }
    Vec::from_iter(talk.tokens[opening.len()..].iter().map(|id| format!("w{id}"))).join(" ")
}

#[test]
fn a_short_recording_gives_the_greedy_text_of_its_sound() {
    let fixture = Fixture::in_folder("formats", "whisper");
    let generation = json!({"forced_decoder_ids": [[1, 5]], "suppress_tokens": [2]});
    let folder = compiled(&fixture, 16.0, &generation);
    let mut model = load(&Compiler::new(), &folder);
    let mut transcriber = Transcriber::open(&folder).unwrap();
    let texts = [chirp(&fixture.conversations[0]), vec![0.0; 100]].map(|samples| {
        let text = transcriber.transcribe(recorded(&folder, &samples), None, |_| Ok(())).unwrap();
        assert_eq!(text, greedy(&mut model, &samples, &[3, 5]));
        text
    });
    assert_ne!(texts[0], texts[1]);
}

#[test]
fn the_language_and_the_prompt_reach_the_decoder_or_are_refused() {
    let fixture = Fixture::in_folder("formats", "whisper");
    let generation = json!({"language": "german", "lang_to_id": {"<|en|>": 4, "<|de|>": 5},
        "prev_sot_token_id": 1, "suppress_tokens": [2]});
    let folder = compiled(&fixture, 1.0, &generation);
    let mut model = load(&Compiler::new(), &folder);
    let run = |samples: &[f32], language, prompt: &str| {
        let mut transcriber = Transcriber::open(&folder).unwrap().prompt(prompt);
        let text = transcriber.transcribe(recorded(&folder, samples), language, |_| Ok(()));
        text.unwrap_or_else(|error| error.to_string())
    };
    let sound = chirp(&fixture.conversations[0]);
    assert_eq!(run(&sound, None, ""), greedy(&mut model, &sound, &[3, 5]));
    assert_eq!(run(&sound, Some("en"), "w9 w8"), greedy(&mut model, &sound, &[1, 9, 8, 3, 4]));

    assert!(run(&sound, Some("xx"), "").contains("no language \"xx\""));
    assert!(run(&sound, None, &"w9 ".repeat(14)).contains("the prompt has 14 tokens"));
    assert!(run(&[0.0; 16_001], None, "").contains("no timestamps"));
    let config = folder.path().join("config.json");
    let error = Transcriber::open(&folder).unwrap().transcribe(config, None, |_| Ok(()));
    assert!(error.unwrap_err().to_string().contains("config.json"));
}

#[test]
fn subtitles_and_progress_count_from_the_start_of_a_long_recording() {
    // Only the first timestamp and one word are left, so a phrase fills its window of a second.
    let barred = [0, 1, 2, 3, 4, 5, 7, 10, 11];
    let generation = json!({"no_timestamps_token_id": 8, "suppress_tokens": barred});
    let folder = compiled(&Fixture::in_folder("formats", "whisper"), 1.0, &generation);
    let (sender, told) = mpsc::channel();
    let mut transcriber = Transcriber::open(&folder)
        .unwrap()
        .format(TranscriptFormat::Srt)
        .progress(move |done, total| sender.send((done, total.unwrap())).unwrap());
    let text = transcriber.transcribe(recorded(&folder, &[0.1; 24_000]), None, |_| Ok(()));
    let words = ["w6"; 26].join(" ");
    assert_eq!(
        text.unwrap(),
        format!(
            "1\n00:00:00,000 --> 00:00:01,000\n{words}\n\n\
             2\n00:00:01,000 --> 00:00:01,500\n{words}\n\n"
        )
    );
    assert_eq!(Vec::from_iter(told.try_iter()), [(0.0, 1.5), (1.0, 1.5), (1.5, 1.5)]);
}
