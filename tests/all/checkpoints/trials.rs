//! The folders of embedders and classifiers, and `try`.

use std::fs;
use std::path::PathBuf;

use aten_mlx::{Array, Builder, Compiler, Constant, DType, Interpreter, Ops, Trial};
use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageEncoder, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{WEIGHTS, save, weight, write};
use crate::cli::aten_mlx;

const WORDS: &str = "[PAD] [UNK] [CLS] [SEP] [MASK] a b ##b A [ ] sep";

/// One layer of width 4. `parts` are its matrices and then its norms, each with a bias.
fn checkpoint(mut config: Value, parts: [&str; 2], others: &[(&str, &[usize])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let sizes = [
        ("hidden_size", 4),
        ("intermediate_size", 4),
        ("num_attention_heads", 1),
        ("num_hidden_layers", 1),
    ];
    sizes.into_iter().for_each(|(key, size)| config[key] = size.into());
    write(&folder, "config.json", config);
    let mut shapes = Vec::from_iter(others.iter().map(|&(name, shape)| (name.to_owned(), shape)));
    for (names, shape) in parts.into_iter().zip([&[4, 4][..], &[4]]) {
        for name in names.split_whitespace().map(|name| name.replace('~', "encoder.layer.0.")) {
            shapes.extend([(format!("{name}.weight"), shape), (format!("{name}.bias"), &[4])]);
        }
    }
    let tensors = shapes.iter().map(|(name, shape)| (name, weight(name, shape, DType::F32)));
    save(&folder.path().join(WEIGHTS), tensors);
    folder
}

fn bert() -> TempDir {
    let config = json!({"model_type": "bert", "vocab_size": 12, "max_position_embeddings": 8});
    let matrices = "~attention.self.query ~attention.self.key ~attention.self.value \
        ~attention.output.dense ~intermediate.dense ~output.dense";
    let norms = "embeddings.LayerNorm ~attention.output.LayerNorm ~output.LayerNorm";
    let tables: [(_, &[usize]); 3] = [
        ("embeddings.word_embeddings.weight", &[12, 4]),
        ("embeddings.position_embeddings.weight", &[8, 4]),
        ("embeddings.token_type_embeddings.weight", &[2, 4]),
    ];
    checkpoint(config, [matrices, norms], &tables)
}

fn vit() -> TempDir {
    let matrices = "~attention.attention.query ~attention.attention.key ~attention.attention.value \
        ~attention.output.dense ~intermediate.dense ~output.dense";
    let tables: [(_, &[usize]); 4] = [
        ("embeddings.cls_token", &[1, 1, 4]),
        ("embeddings.position_embeddings", &[1, 2, 4]),
        ("embeddings.patch_embeddings.projection.weight", &[4, 3, 2, 2]),
        ("embeddings.patch_embeddings.projection.bias", &[4]),
    ];
    let config = json!({"model_type": "vit", "image_size": 2, "patch_size": 2});
    checkpoint(config, [matrices, "layernorm ~layernorm_before ~layernorm_after"], &tables)
}

/// A program whose logits are one of its inputs, so that they show what it was given. Like some
/// exports, it takes a fixed batch and length.
fn echo(compiler: &Compiler, inputs: &[&str], shown: &str, shape: &[i64]) -> Builder {
    let mut builder = compiler.builder();
    let is_image = shown == "pixel_values";
    let (dtype, sizes) =
        if is_image { (DType::F32, vec![2, 3, 1, 2]) } else { (DType::I64, vec![2, 5]) };
    let all = Vec::from_iter(
        inputs.iter().map(|name| builder.input(name, dtype, sizes.clone()).unwrap()),
    );
    let x = all[inputs.iter().position(|name| *name == shown).unwrap()];
    let b: &Ops = &builder;
    let x = b.call(
        "aten.reshape",
        [
            (
                "self",
                b.call("aten.to.dtype", [("self", x.into()), ("dtype", DType::F32.into())])
                    .unwrap()
                    .into(),
            ),
            ("shape", shape.to_vec().into()),
        ],
    );
    builder.output(x.unwrap()).unwrap();
    builder
}

fn folder_of(task: &str, inputs: &[&str], shown: &str, shape: &[i64]) -> TempDir {
    let compiler = Compiler::new().constant("get_task", task);
    let compiler = compiler.constant("get_labels", ["0", "1", "2", "3", "4", "5"]);
    let folder = with_words(TempDir::new().unwrap());
    write(&folder, "config.json", json!({"model_type": "bert", "problem_type": "regression"}));
    let compiled = echo(&compiler, inputs, shown, shape).finish().unwrap();
    compiled.save(folder.path().join("model.pte")).unwrap();
    folder
}

fn with_words(folder: TempDir) -> TempDir {
    write(&folder, "vocab.txt", WORDS.replace(' ', "\r\n"));
    folder
}

fn tried(
    folder: &TempDir,
    texts: &[&str],
    images: &[&str],
    prompt: Option<&str>,
) -> Result<String, String> {
    let texts = Vec::from_iter(texts.iter().map(|&text| text.into()));
    let images = Vec::from_iter(images.iter().map(|name| folder.path().join(name)));
    let trial = Trial::run(folder, &texts, &images, prompt).map_err(|error| error.to_string())?;
    Ok(trial.to_string())
}

fn scores(output: &str) -> Vec<(f64, &str)> {
    let lines = output.lines().filter_map(|line| line.trim().split_once("  "));
    lines.map(|(score, what)| (score.parse().unwrap(), what)).collect()
}

/// The logits that a regression shows, in the order of their labels.
fn logits(output: Result<String, String>) -> Vec<f64> {
    let output = output.unwrap();
    let mut scores = scores(&output);
    scores.sort_by_key(|&(_, label)| label);
    scores.into_iter().map(|(score, _)| score).collect()
}

#[test]
fn an_embedder_goes_from_its_checkpoint_to_similarities() {
    let folder = bert();
    let compile = || aten_mlx(&folder, &[&"compile", &".", &"-o", &"out/"]);
    compile().failed_with(1, "it has no tokenizer");
    write(&folder, "vocab.txt", WORDS.replace(' ', "\n"));
    let prompts = json!({"prompts": {"query": "b ", "document": "", "other": "a "}});
    write(&folder, "config_sentence_transformers.json", prompts);
    write(&folder, "sentence_bert_config.json", json!({"max_seq_length": 5}));
    compile().succeeded();
    assert!(folder.path().join("out/tokenizer.json").is_file());
    let mut model = Interpreter::open(folder.path().join("out/model.pte")).unwrap();
    let mut embed = |ids: &[i64]| {
        let inputs = [ids.to_vec(), vec![1; ids.len()]];
        let inputs = inputs.map(|values| Array::from_slice(&[1, ids.len()], &values).unwrap());
        model.run("forward", &inputs).unwrap()[0].to_f64().unwrap()
    };
    let (query, document) = (embed(&[2, 6, 5, 3]), embed(&[2, 5, 7, 6, 3]));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = dot(&query, &document) / (dot(&query, &query) * dot(&document, &document)).sqrt();
    let ended = aten_mlx(&folder, &[&"try", &"out", &"a", &"Ab b a a", &"b a"]).succeeded();
    let scores = scores(&ended.stdout);
    assert!((scores[0].0 - cosine).abs() < 1e-4 && cosine < 0.999, "{scores:?} {cosine}");
    assert_eq!(scores[1], (1.0, "\"b a\""));
    assert_eq!(ended.stderr, "warning: \"Ab b a a\" has 7 tokens, and is cut to 5\n");
    aten_mlx(&folder, &[&"try", &"out", &"a", &"--prompt-name", &"x"]).failed_with(1, "\"other\"");
    aten_mlx(&folder, &[&"try", &"out", &"--image", &"x"]).failed_with(1, "takes texts");
    aten_mlx(&folder, &[&"generate", &"out", &"--prompt", &"a"]).failed_with(1, "aten-mlx try");
}

#[test]
fn an_image_model_needs_its_settings_and_no_tokenizer() {
    let folder = vit();
    let compile = || aten_mlx(&folder, &[&"compile", &".", &"-o", &"out/"]);
    compile().failed_with(1, "it has no image settings");
    write(&folder, "processor_config.json", json!({"image_processor": {"size": 2}}));
    compile().succeeded();
    RgbImage::from_pixel(5, 3, Rgb([9, 99, 199])).save(folder.path().join("a.webp")).unwrap();
    let ended = aten_mlx(&folder, &[&"try", &"out", &"--image", &"a.webp", &"--image", &"a.webp"]);
    assert_eq!(ended.succeeded().stdout, "cosine similarity to a.webp\n   1.0000  a.webp\n");
    aten_mlx(&folder, &[&"try", &"out", &"a"]).failed_with(1, "takes images");
    aten_mlx(&folder, &[&"generate", &"out", &"--prompt", &"a"]).failed_with(1, "aten-mlx try");
}

#[test]
fn texts_become_the_tokens_that_their_settings_ask_for() {
    let folder = folder_of("classify", &["attention_mask", "input_ids"], "input_ids", &[2, 5]);
    let tokens = |text, prompt| logits(tried(&folder, &[text], &[], prompt));
    assert_eq!(tokens("\u{c1}b", None), [2., 5., 7., 3., 0.]);
    assert_eq!(tokens("[SEP]", None), [2., 9., 11., 10., 3.]);
    write(&folder, "tokenizer_config.json", json!({"do_lower_case": false}));
    assert_eq!(tokens("A c", None), [2., 8., 1., 3., 0.]);
    write(&folder, "sentence_bert_config.json", json!({"do_lower_case": true}));
    let prompts = json!({"prompts": {"x": "b ", "y": "[MASK]"}, "default_prompt_name": "x"});
    write(&folder, "config_sentence_transformers.json", prompts);
    assert_eq!(tokens("A", None), [2., 6., 5., 3., 0.]);
    assert_eq!(tokens("A", Some("y")), [2., 4., 5., 3., 0.]);
    write(&folder, "sentence_bert_config.json", json!({"modality_config": {"message": {}}}));
    write(
        &folder,
        "chat_template.jinja",
        "{% for m in messages %}{{ m.content }}[SEP]{% endfor %}",
    );
    assert_eq!(tokens("a a a a a a", None), [6., 3., 5., 5., 3.]);
}

#[test]
fn a_special_token_is_not_found_after_normalising_or_among_pieces() {
    let folder = folder_of("classify", &["input_ids", "attention_mask"], "input_ids", &[2, 5]);
    let end = json!({"id": 1, "content": "<s>", "special": true, "normalized": true,
        "single_word": false, "lstrip": false, "rstrip": false});
    let vocab = json!([["?", 0], ["<s>", 0], ["<", -5], ["s", -5], [">", -5]]);
    let model = json!({"type": "Unigram", "unk_id": 0, "vocab": vocab});
    write(&folder, "tokenizer.json", json!({"added_tokens": [end], "model": model}));
    assert_eq!(logits(tried(&folder, &["<s>"], &[], None)), [2., 3., 4., 0., 0.]);
}

#[test]
fn each_task_shows_its_own_scores() {
    let inputs = ["input_ids", "attention_mask", "token_type_ids"];
    let folder = folder_of("classify", &inputs, "attention_mask", &[2, 5]);
    for (kind, expected) in [("single_label", 0.2677), ("multi_label", 0.7311)] {
        let config =
            json!({"model_type": "bert", "problem_type": format!("{kind}_classification")});
        write(&folder, "config.json", config);
        assert_eq!(scores(&tried(&folder, &["a"], &[], None).unwrap())[0], (expected, "0"));
    }
    let folder = folder_of("tag", &inputs, "input_ids", &[2, 5, 1]);
    let output = tried(&folder, &["ab"], &[], None).unwrap();
    assert_eq!(scores(&output), [(1.0, "0  a"), (1.0, "0  ##b")]);
    let error = |folder| tried(&folder, &["a"], &[], None).unwrap_err();
    assert!(error(folder_of("embed", &inputs, "input_ids", &[2, 5, 1])).contains("has 2 axes"));
    assert!(error(folder_of("detect", &inputs, "input_ids", &[2, 5])).contains("cannot be tried"));
    assert!(error(folder_of("embed", &["x"], "x", &[2, 5])).contains("takes [\"x\"]"));
}

#[test]
fn a_reranker_scores_pairs() {
    let mut builder = Compiler::new().constant("get_task", "classify").builder();
    let length = builder.dynamic_size("length", 1, 7).unwrap();
    let [_, types] = ["input_ids", "token_type_ids"]
        .map(|name| builder.input(name, DType::I64, [1.into(), length.clone()]).unwrap());
    let types = builder
        .call("aten.to.dtype", [("self", types.into()), ("dtype", DType::F32.into())])
        .unwrap();
    let arguments = [("self", types.into()), ("dim", vec![1i64].into()), ("keepdim", true.into())];
    builder.output(builder.call("aten.sum.dim_IntList", arguments).unwrap()).unwrap();
    let folder = with_words(TempDir::new().unwrap());
    builder.finish().unwrap().save(folder.path().join("model.pte")).unwrap();
    for (activation, expected) in [(None, [0.8808, 0.9820]), (Some("torch.nn.Identity"), [2., 4.])]
    {
        let config =
            json!({"model_type": "bert", "sbert_ce_default_activation_function": activation});
        write(&folder, "config.json", config);
        let output = tried(&folder, &["a", "b", "b b b b"], &[], None).unwrap();
        assert_eq!(Vec::from_iter(scores(&output).iter().map(|line| line.0)), expected);
    }
}

#[test]
fn two_towers_score_texts_against_images() {
    for (bias, expected) in [(None, 0.5), (Some(-1.0), 0.2689)] {
        let compiler =
            Compiler::new().constant("get_task", "embed").constant("get_logit_scale", 0.0);
        let compiler = bias
            .into_iter()
            .fold(compiler, |it, bias| it.constant("get_logit_bias", Constant::Float(bias)));
        let texts = echo(&compiler, &["input_ids", "attention_mask"], "input_ids", &[2, 5]);
        let images = echo(&compiler, &["pixel_values"], "pixel_values", &[2, 6]);
        let methods = compiler.methods().builder("encode_text", texts).unwrap();
        let compiled = methods.builder("encode_image", images).unwrap().finish().unwrap();
        let folder = with_words(TempDir::new().unwrap());
        compiled.save(folder.path().join("model.pte")).unwrap();
        write(&folder, "tokenizer_config.json", json!({"tokenizer_class": "BertTokenizerFast"}));
        write(&folder, "preprocessor_config.json", json!({"size": [1, 2]}));
        RgbImage::new(2, 1).save(folder.path().join("a.png")).unwrap();
        let output = tried(&folder, &["a", "b"], &["a.png"], None).unwrap();
        assert_eq!(Vec::from_iter(scores(&output).iter().map(|line| line.0)), [expected; 2]);
    }
}

#[test]
fn images_are_taken_as_they_are_shown() {
    let folder = folder_of("classify", &["pixel_values"], "pixel_values", &[2, 6]);
    let path = |name: &str| -> PathBuf { folder.path().join(name) };
    let settings = json!({"image_processor_type": "CLIPImageProcessor", "size": 1,
        "crop_size": {"height": 1, "width": 2}, "do_rescale": false, "image_mean": 1, "image_std": [1, 2, 0.5]});
    write(&folder, "preprocessor_config.json", settings);
    let tried = |name| tried(&folder, &[], &[name], None);
    // The lowest of the six is not shown.
    GrayImage::from_fn(5, 1, |x, _| Luma([10 * x as u8 + 1])).save(path("grey.png")).unwrap();
    assert_eq!(logits(tried("grey.png")), [10., 20., 10., 20., 40.]);
    RgbaImage::from_pixel(8, 4, Rgba([0, 0, 0, 51])).save(path("clear.png")).unwrap();
    assert_eq!(logits(tried("clear.png")), [203., 203., 101.5, 406., 406.]);

    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, 100);
    // Orientation 6: the top is at the right.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    encoder.set_exif_metadata(exif.into()).unwrap();
    encoder.write_image(&[201, 51], 1, 2, image::ExtendedColorType::L8).unwrap();
    fs::write(path("turned.png"), &jpeg).unwrap();
    let turned = logits(tried("turned.png"));
    assert!((turned[0] - 50.0).abs() < 2.0 && (turned[1] - 200.0).abs() < 2.0, "{turned:?}");

    let frame = jpeg.windows(2).position(|pair| pair == [0xff, 0xc0]).unwrap();
    let mut huge = jpeg.clone();
    huge[frame + 5..frame + 9].fill(0x3f);
    let png = fs::read(path("grey.png")).unwrap();
    for (bytes, fragment) in [
        (&jpeg[..jpeg.len() - 4], "damaged"),
        (&png[..45], "damaged"),
        (&huge, "not 16191 by 16191"),
        (b"GIF89a", "no JPEG, PNG or WebP"),
        (b"", "no JPEG, PNG or WebP"),
    ] {
        fs::write(path("bad"), bytes).unwrap();
        let error = tried("bad").unwrap_err();
        assert!(error.contains(fragment), "{error}");
    }
}
