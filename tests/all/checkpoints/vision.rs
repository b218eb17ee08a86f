//! Models that see, called as `MultimodalRunner` calls them, against transformers' answers.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use aten_mlx::{Array, Compiler, DType, Generator, Interpreter, Result, Target};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::commands::constant;
use super::fixture::{Fixture, TOLERANCE, load, noise, save, weight, write};
use super::tokenizers::tokenizer;
use crate::cli::aten_mlx;
use crate::support::in_crate;

/// What `tools/record_vision.py` adds to a fixture.
#[derive(Deserialize)]
struct Extras {
    size: [usize; 2],
    added: Vec<String>,
    processor: Value,
    conversations: [Images; 2],
}

#[derive(Deserialize)]
struct Images {
    images: BTreeMap<String, [usize; 2]>,
}

struct Case(Fixture, Extras);

impl Case {
    fn named(name: &str) -> Self {
        let json = fs::read(in_crate(format!("tests/vision/{name}.json"))).unwrap();
        Self(Fixture::in_folder("vision", name), serde_json::from_slice(&json).unwrap())
    }

    fn all() -> impl Iterator<Item = Self> {
        Fixture::names_in("vision").into_iter().map(|name| Self::named(&name))
    }

    fn folder(&self) -> TempDir {
        let (folder, added) = (self.0.folder(), self.1.added.iter().map(String::as_str));
        write(&folder, "tokenizer.json", tokenizer(&Vec::from_iter(added.chain(["<image>"]))));
        write(&folder, "preprocessor_config.json", &self.1.processor);
        folder
    }

    fn compiler(&self) -> Compiler {
        let [height, width] = self.1.size.map(|side| side as u32);
        Compiler::new().context(64).vision(true).image_size(width, height)
    }

    fn model(&self) -> Interpreter {
        load(&self.compiler(), &self.folder())
    }

    fn image(&self, which: usize, name: &str) -> Range<usize> {
        let [start, end] = self.1.conversations[which].images[name];
        start..end
    }

    fn pixels(&self, name: &str) -> Array {
        let shape = [1, 3, self.1.size[0], self.1.size[1]];
        Array::from_slice(&shape, &Vec::from_iter(noise(name, &shape))).unwrap()
    }

    /// Passes an image or some text of a conversation, and gives how far the logits are off.
    fn error(&self, model: &mut Interpreter, which: usize, span: Range<usize>) -> Result<f64> {
        let conversation = &self.0.conversations[which];
        let [tokens, positions] = conversation.inputs(span.clone());
        let mut images = self.1.conversations[which].images.iter();
        let mut rows = match images.find(|(_, own)| own[0] == span.start) {
            Some((name, _)) => model.run("vision_encoder", &[self.pixels(name)])?,
            None => model.run("token_embedding", &[tokens])?,
        };
        let logits = model.run("text_decoder", &[rows.remove(0), positions])?.remove(0);
        conversation.distance(&logits, span.end)
    }

    /// From `start` on, with texts in calls of at most `longest` tokens.
    #[track_caller]
    fn converse(
        &self,
        model: &mut Interpreter,
        which: usize,
        [start, longest]: [usize; 2],
        tolerance: f64,
    ) {
        let (mut at, all) = (start, self.0.conversations[which].tokens.len());
        while at < all {
            let next = self.1.conversations[which].images.values().find(|image| image[0] >= at);
            let end = match next {
                Some(&[start, end]) if start == at => end,
                _ => next.map_or(all, |image| image[0]).min(at + longest),
            };
            let error = self.error(model, which, at..end);
            let error = error.unwrap_or_else(|error| panic!("{}: {at}: {error}", self.0.name));
            assert!(error <= tolerance, "{}: {at}..{end} is off by {error}", self.0.name);
            at = end;
        }
    }
}

#[test]
fn every_family_gives_transformers_logits() {
    assert!(Case::all().count() > 8);
    for case in Case::all() {
        let mut model = case.model();
        case.converse(&mut model, 0, [0, 64], TOLERANCE);
        case.converse(&mut model, 1, [0, 1], TOLERANCE);
        assert_eq!(constant(&mut model, "get_image_size"), case.1.size.map(|side| side as i64));
        assert_eq!(constant(&mut model, "get_image_tokens"), [case.image(0, "a").len() as i64]);
    }
}

#[test]
fn options_leave_the_logits_as_they_are() {
    for case in ["gemma3", "qwen3_vl", "qwen3_5", "gemma4_two_way"].map(Case::named) {
        let (folder, usual) = (case.folder(), || case.compiler());
        for other in [
            usual().optimize(false),
            usual().chunk(2),
            usual().all_logits(true),
            usual().lookahead(2),
        ] {
            let mut model = load(&other, &folder);
            case.converse(&mut model, 0, [0, 64], TOLERANCE);
            case.converse(&mut model, 1, [0, 1], TOLERANCE);
        }
        case.converse(&mut load(&usual().dtype(DType::F16), &folder), 0, [0, 5], 0.05);
    }
}

#[test]
fn a_return_is_right_or_fails_with_a_message() {
    for case in Case::all() {
        let (mut model, all) = (case.model(), case.0.conversations[0].tokens.len());
        let [first, second] = ["a", "b"].map(|name| case.image(0, name));
        // A chat host goes back to where the answer began.
        for (which, start, must_work) in [
            (0, all - 4, true),
            (0, second.end, true),
            (1, second.start, false),
            (1, first.end, false),
            (0, first.start, false),
            (0, 1, false),
        ] {
            case.converse(&mut model, 0, [0, 64], TOLERANCE);
            let end = if start == first.start { first.end } else { start + 1 };
            match case.error(&mut model, which, start..end) {
                Ok(error) => {
                    assert!(error <= TOLERANCE, "{} at {start}: {error}", case.0.name);
                    case.converse(&mut model, which, [end, 3], TOLERANCE);
                }
                Err(error) => {
                    let is_told = error.to_string().contains("start again at 0");
                    assert!(is_told && !must_work, "{} at {start}: {error}", case.0.name);
                }
            }
        }
    }
}

#[test]
fn a_return_into_an_image_that_is_seen_both_ways_fails() {
    let (case, message) = (Case::named("gemma3"), "a call cannot go back into an image");
    let (mut model, inside) = (case.model(), case.image(0, "b").start + 2);
    case.converse(&mut model, 0, [0, 64], TOLERANCE);
    assert!(
        case.error(&mut model, 0, inside..inside + 1).unwrap_err().to_string().contains(message)
    );
}

#[test]
fn a_decode_step_costs_what_it_does_without_a_tower() {
    for case in Case::all() {
        let (folder, first) = (case.folder(), &case.0.conversations[0]);
        let (mut seeing, mut blind) = (case.model(), load(&Compiler::new().context(64), &folder));
        let mut launches = [0; 2];
        for at in 0..3 {
            assert!(first.error(&mut blind, at..at + 1).unwrap() <= TOLERANCE, "{}", case.0.name);
            let [tokens, positions] = first.inputs(at..at + 1);
            let rows = seeing.run("token_embedding", &[tokens]).unwrap().remove(0);
            let embedding = seeing.last_call().launches;
            seeing.run("text_decoder", &[rows, positions]).unwrap();
            launches = [embedding + seeing.last_call().launches, blind.last_call().launches];
        }
        assert!(launches[0] <= launches[1] + 5, "{}: {launches:?}", case.0.name);
    }
}

#[test]
fn the_decoders_weights_are_stored_once() {
    for case in Case::all() {
        let size = |it: Compiler| it.compile(case.folder()).unwrap().report().weight_bytes as usize;
        let (seeing, blind) = (size(case.compiler()), size(Compiler::new().context(64)));
        let is_of_tower =
            |name: &str| ["vis", "connector", "multi_"].iter().any(|it| name.contains(it));
        let tower = case.0.shapes.iter().filter(|(name, _)| is_of_tower(name));
        let tower: usize = tower.map(|(_, shape)| 4 * shape.iter().product::<usize>()).sum();
        // The smallest matrix of a decoder is larger than an image's tables.
        assert!(seeing < blind + tower + 8192, "{}: {seeing} for {blind} and {tower}", case.0.name);
    }
}

#[test]
fn a_text_only_file_says_what_it_left_out() {
    let case = Case::named("idefics3");
    let warnings =
        |compiler: Compiler| compiler.compile(case.folder()).unwrap().warnings().to_vec();
    assert!(warnings(Compiler::new())[0].contains("its vision tower is left out"));
    assert!(warnings(case.compiler()).is_empty());
}

#[test]
fn a_tower_keeps_eight_bits_unless_it_is_asked() {
    let case = Case::named("idefics3");
    let bits = |compiler: Compiler| {
        let pte = crate::support::bytes(&compiler.compile(case.folder()).unwrap());
        let text = aten_mlx::Inspection::from_bytes(pte).unwrap().with_listing().to_string();
        [text.contains("bits=8"), text.contains("bits=4")]
    };
    let four = "4w:32".parse().unwrap();
    assert_eq!(bits(case.compiler().quantize(four)), [true, true]);
    assert_eq!(bits(case.compiler().quantize_with(move |_| Some(four))), [false, true]);
}

#[test]
fn an_mlx_folder_has_other_names_and_its_channels_last() {
    for (name, renames) in [
        (
            "idefics3",
            &[
                ("model.text_model.", "language_model."),
                ("model.", ""),
                ("lm_", "language_model.lm_"),
            ][..],
        ),
        (
            "qwen2_5_vl",
            &[
                ("model.", "language_model.model."),
                ("visual.", "vision_tower."),
                ("lm_", "language_model.lm_"),
            ],
        ),
    ] {
        let (case, folder) = (Case::named(name), Case::named(name).folder());
        let tensors = case.0.shapes.iter().map(|(name, shape)| {
            let (from, to) = renames.iter().find(|(from, _)| name.starts_with(from)).unwrap();
            let mut tensor = weight(name, shape, DType::F32);
            if shape.len() > 3 {
                let values =
                    ndarray::Array::from_shape_vec(&shape[..], tensor.to_vec::<f32>().unwrap());
                let order = Vec::from_iter([0].into_iter().chain(2..shape.len()).chain([1]));
                let turned = values.unwrap().permuted_axes(order);
                tensor = Array::from_slice(turned.shape(), &Vec::from_iter(turned.iter().copied()))
                    .unwrap();
            }
            (name.replacen(from, to, 1), tensor)
        });
        save(&folder.path().join("model.safetensors"), tensors);
        case.converse(&mut load(&case.compiler(), &folder), 0, [0, 64], TOLERANCE);
    }
}

#[test]
fn what_cannot_be_built_is_refused_with_the_reason() {
    let refusal = |name, compiler: Compiler| {
        compiler.vision(true).compile(Case::named(name).folder()).unwrap_err().to_string()
    };
    let sized = |side| Compiler::new().image_size(side, side);
    for (message, expected) in [
        (refusal("gemma3", sized(32)), "its images are 16 by 16 pixels"),
        (refusal("qwen3_vl", sized(10)), "multiples of 4 pixels"),
        (refusal("qwen3_vl", sized(4096)), "1 to 16384 patches"),
        (refusal("qwen3_vl", sized(16).context(8)), "an image takes 18 tokens"),
        (refusal("gemma3", Compiler::new().target(Target::V1_3)), "ExecuTorch 1.4 or later"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    let seeing = |folder| Compiler::new().vision(true).compile(folder).unwrap_err().to_string();
    assert!(seeing(Fixture::named("llama").folder()).contains("not \"llama\""));
    assert!(seeing(Case::named("idefics3").0.folder()).contains("needs its tokenizer"));
}

/// A folder whose template puts a message's images after three words, as the first conversation has.
fn chat_folder(case: &Case) -> (TempDir, std::path::PathBuf) {
    let (folder, words) = (case.folder(), &case.0.conversations[0].tokens);
    let template = format!(
        "{} {} {} {{% for part in messages[0].content %}}\
         {{{{ '<image>' if part.type == 'image' else part.text }}}}{{% endfor %}}",
        words[0], words[1], words[2]
    );
    write(&folder, "chat_template.json", json!({"chat_template": template}));
    write(&folder, "tokenizer_config.json", json!({"chat_template": "{{ messages[0].content }}"}));
    let (bytes, path) = (case.pixels("a"), folder.path().join("a.png"));
    let colours =
        |x, y| [0, 1, 2].map(|channel| bytes.bytes()[channel * 256 + (y * 16 + x) as usize]);
    image::RgbImage::from_fn(16, 16, |x, y| colours(x, y).into()).save(&path).unwrap();
    (folder, path)
}

#[test]
fn generate_puts_an_image_where_the_template_says() {
    let (case, output) = (Case::named("idefics3"), tempfile::tempdir().unwrap());
    let ((folder, picture), first) = (chat_folder(&case), &case.0.conversations[0]);
    case.compiler().compile(&folder).unwrap().save_folder(&output).unwrap();
    let end = case.image(0, "a").end;
    let generator = || Generator::open(&output).unwrap().max_tokens(1);
    let prompt = format!("{} {}", first.tokens[end], first.tokens[end + 1]);
    let answer = generator().image(&picture).unwrap().generate(&prompt, |_| Ok(())).unwrap();
    let logits = &first.logits[end + 1];
    let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
    assert_eq!((answer.prompt_tokens.len(), answer.tokens), (end + 2, vec![best as u32]));
    // The placeholder is only text in a message.
    assert_eq!(generator().generate("<image>", |_| Ok(())).unwrap().prompt_tokens.len(), 4);
    let damaged = generator().image(folder.path().join("config.json")).unwrap_err();
    assert!(damaged.to_string().contains("config.json: it is no JPEG, PNG or WebP image"));
    Compiler::new().compile(&folder).unwrap().save_folder(&output).unwrap();
    assert!(generator().image(&picture).unwrap_err().to_string().contains("takes no images"));
}

#[test]
fn verify_measures_the_words_about_an_image() {
    let case = Case::named("idefics3");
    let (folder, picture) = chat_folder(&case);
    let tower_alone = case.compiler().evaluation_image(&picture).quantize_with(|layer| {
        layer.names[0].contains("vision_model").then(|| "2w:32".parse().unwrap())
    });
    let verification = tower_alone.verify(&folder, "forward", &[]).unwrap();
    assert_eq!(verification.quality.unwrap().kl_mean, 0.0);
    assert!(verification.image_quality.unwrap().kl_mean > 1e-4);
    let ended = aten_mlx(&folder, &[&"verify", &".", &"--vision", &"--quantize=8w:32"]);
    assert!(ended.stdout.contains("tokens about an image"), "{}", ended.stderr);
}
