//! Calibrating encoders, and measuring them in the terms of their tasks.

use aten_mlx::{Agreement, Array, Compiler, DType, Example, Interpreter, Task};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{WEIGHTS, save, weight, write};
use crate::support::bytes;

const WIDTH: usize = 32;

/// A transformer of one layer. `layers` have a weight of that shape and a bias.
fn folder(mut config: Value, layers: &[(&str, &[usize])], tables: &[(&str, &[usize])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (key, size) in [
        ("hidden_size", WIDTH),
        ("intermediate_size", WIDTH),
        ("num_hidden_layers", 1),
        ("num_attention_heads", 2),
    ] {
        config[key] = size.into();
    }
    let own = if config["model_type"] == "vit" { "attention.attention" } else { "attention.self" };
    let square = ["query", "key", "value"]
        .map(|name| format!("{own}.{name}"))
        .into_iter()
        .chain(["attention.output", "intermediate", "output"].map(|name| format!("{name}.dense")))
        .map(|name| (format!("encoder.layer.0.{name}"), &[WIDTH; 2][..]));
    let layers = square.chain(layers.iter().map(|&(name, shape)| (name.into(), shape)));
    let tensors = layers
        .flat_map(|(name, shape)| {
            [(format!("{name}.weight"), shape), (format!("{name}.bias"), &shape[..1])]
        })
        .chain(tables.iter().map(|&(name, shape)| (name.into(), shape)));
    save(
        &folder.path().join(WEIGHTS),
        tensors.map(|(name, shape)| (name.clone(), weight(&name, shape, DType::F32))),
    );
    write(&folder, "config.json", config);
    folder
}

/// Its tokens are the letters.
fn bert(labels: usize) -> TempDir {
    let folder = folder(
        json!({"model_type": "bert", "vocab_size": 29, "max_position_embeddings": 24, "num_labels": labels}),
        &[
            ("embeddings.LayerNorm", &[WIDTH]),
            ("encoder.layer.0.attention.output.LayerNorm", &[WIDTH]),
            ("encoder.layer.0.output.LayerNorm", &[WIDTH]),
            ("pooler.dense", &[WIDTH; 2]),
            ("classifier", &[labels, WIDTH]),
        ],
        &[
            ("embeddings.word_embeddings.weight", &[29, WIDTH]),
            ("embeddings.position_embeddings.weight", &[24, WIDTH]),
            ("embeddings.token_type_embeddings.weight", &[2, WIDTH]),
        ],
    );
    let letters = serde_json::Map::from_iter(
        ('a'..='z').chain(['?', '<', '>']).zip(0..).map(|(it, id)| (it.into(), id.into())),
    );
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": letters, "merges": [], "unk_token": "?"},
        "post_processor": {"type": "BertProcessing", "cls": ["<", 27], "sep": [">", 28]},
    });
    write(&folder, "tokenizer.json", tokenizer);
    folder
}

fn vit() -> TempDir {
    folder(
        json!({"model_type": "vit", "image_size": 8, "patch_size": 4}),
        &[
            ("embeddings.patch_embeddings.projection", &[WIDTH, 3, 4, 4]),
            ("encoder.layer.0.layernorm_before", &[WIDTH]),
            ("encoder.layer.0.layernorm_after", &[WIDTH]),
            ("layernorm", &[WIDTH]),
        ],
        &[
            ("embeddings.cls_token", &[1, 1, WIDTH]),
            ("embeddings.position_embeddings", &[1, 5, WIDTH]),
        ],
    )
}

fn three_bits() -> Compiler {
    Compiler::new().quantize("3w:32".parse().unwrap()).quantize_embeddings(None)
}

fn run(compiler: &Compiler, folder: &TempDir, inputs: &[Array]) -> Vec<Array> {
    let mut model = Interpreter::from_bytes(bytes(&compiler.compile(folder).unwrap())).unwrap();
    model.run("forward", inputs).unwrap()
}

#[test]
fn calibration_helps_a_text_encoder_in_the_terms_of_its_task() {
    for (task, labels) in
        [(Task::Embed, 2), (Task::Classify, 3), (Task::Tag, 3), (Task::Classify, 1)]
    {
        let found =
            three_bits().task(task).calibrate(true).verify(bert(labels), "forward", &[]).unwrap();
        let [calibrated, plain] =
            [found.agreement, found.uncalibrated_agreement].map(|it| match (it, task, labels) {
                (Some(Agreement::Vectors { cosine_mean, .. }), Task::Embed, _) => 1.0 - cosine_mean,
                (Some(Agreement::Labels { kl_mean, .. }), _, 3) => kl_mean,
                (Some(Agreement::Scores { error_mean, .. }), _, 1) => error_mean,
                _ => panic!("{task}: {found}"),
            });
        assert!(found.passed() && 0.0 < calibrated && calibrated < plain, "{task}: {found}");
        assert!(found.to_string().contains("on 64 passages"), "{found}");
    }
}

#[test]
fn a_text_is_measured_as_its_tokens_with_the_special_ones() {
    let (folder, compiler) = (bert(1), three_bits().task(Task::Classify));
    let rows = [[27i64, 0, 1, 28, 0, 1, 28], [1; 7], [0, 0, 0, 0, 1, 1, 1]];
    let inputs = rows.map(|row| Array::from_slice(&[1, 7], &row).unwrap());
    let [exact, rounded] = [&Compiler::new().task(Task::Classify), &compiler]
        .map(|it| run(it, &folder, &inputs)[0].to_f64().unwrap()[0]);
    let found = compiler.evaluation_text("ab").verify(&folder, "forward", &[]).unwrap();
    let Some(Agreement::Scores { error_mean, .. }) = found.agreement else { panic!("{found}") };
    assert!(error_mean > 1e-4 && (error_mean - (exact - rounded).abs()).abs() < 1e-6, "{found}");
}

#[test]
fn a_taggers_padding_does_not_count() {
    let (folder, exact) = (bert(3), Compiler::new().task(Task::Tag));
    let [short, padded] = [3, 5].map(|length| {
        let rows = [[27i64, 4, 28, 0, 0], [1, 1, 1, 0, 0], [0; 5]];
        let inputs = rows.map(|row| Array::from_slice(&[1, length], &row[..length]).unwrap());
        let examples = [Example::new(inputs.to_vec(), run(&exact, &folder, &inputs))];
        let found = three_bits().task(Task::Tag).verify(&folder, "forward", &examples).unwrap();
        let Some(Agreement::Labels { kl_mean, .. }) = found.agreement else { panic!("{found}") };
        assert!(found.passed() && found.outputs.len() == 1, "{found}");
        kl_mean
    });
    assert!(short > 1e-5 && (short - padded).abs() < 1e-6, "{short} {padded}");
}

#[test]
fn an_image_model_is_measured_on_synthetic_pictures_and_calibrated_on_given_ones() {
    let folder = vit();
    let found = Compiler::new().dtype(DType::BF16).verify(&folder, "forward", &[]).unwrap();
    let Some(Agreement::Vectors { cosine_least, .. }) = found.agreement else { panic!("{found}") };
    assert!(
        (0.999..1.0).contains(&cosine_least) && found.to_string().contains("synthetic"),
        "{found}"
    );
    let calls = vec![vec![weight("pixels", &[16, 3, 8, 8], DType::F32)]];
    let found = three_bits().calibration_calls("forward", calls).verify(&folder, "forward", &[]);
    assert!(found.unwrap().uncalibrated_agreement.is_some());
}

#[test]
fn what_an_encoder_lacks_is_named() {
    let (texts, bare, images) = (bert(2), bert(2), vit());
    std::fs::remove_file(bare.path().join("tokenizer.json")).unwrap();
    for (compiler, folder, cause) in [
        (three_bits().calibrate(true), &images, "Compiler::calibration_calls"),
        (three_bits().evaluation_text("a"), &images, "it takes images"),
        (three_bits().calibrate(true), &bare, "use Compiler::tokenizer"),
        (three_bits().calibration_text(" \n"), &texts, "the text is empty"),
        (three_bits().context(1), &texts, "no room for a text"),
    ] {
        let message = compiler.verify(folder, "forward", &[]).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
