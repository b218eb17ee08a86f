//! A folder compiles as the model that its owner means, or not at all.

use std::fs;

use aten_mlx::{Array, DType, Interpreter};
use half::f16;
use serde_json::json;

use super::bad_input::{INDEX, refused};
use super::fixture::{Fixture, TOLERANCE, WEIGHTS, compiler, load, weight, write};

fn logits(fixture: &Fixture, model: &mut Interpreter) -> Array {
    model.run("forward", &fixture.conversations[0].inputs(0..6)).unwrap().remove(0)
}

#[test]
fn half_an_adapter_beside_its_base_is_refused() {
    let folder = Fixture::named("llama").folder();
    write(&folder, "adapter_config.json", "{}");
    refused(&folder, "no folder with adapter_model.safetensors");
}

#[test]
fn one_file_beside_indexed_shards_is_refused() {
    let fixture = Fixture::named("llama");
    let folder = fixture.sharded();
    fs::copy(fixture.folder().path().join(WEIGHTS), folder.path().join(WEIGHTS)).unwrap();
    refused(&folder, "both model.safetensors and shards");
}

#[test]
fn an_index_of_other_shards_gives_way_to_a_whole_set() {
    let fixture = Fixture::named("llama");
    let folder = fixture.sharded();
    let rename = |old, new| fs::rename(folder.path().join(old), folder.path().join(new)).unwrap();
    rename("a.safetensors", "model-00001-of-00002.safetensors");
    rename("b.safetensors", "model-00002-of-00003.safetensors");
    refused(&folder, "\"a.safetensors\", which is missing");
    rename("model-00002-of-00003.safetensors", "model-00002-of-00002.safetensors");
    fixture.converse(&mut load(&compiler(), &folder), TOLERANCE);

    let single = fixture.folder();
    fs::copy(folder.path().join(INDEX), single.path().join(INDEX)).unwrap();
    fixture.converse(&mut load(&compiler(), &single), TOLERANCE);
}

#[test]
fn the_configuration_may_name_the_weights() {
    let mut fixture = Fixture::named("llama");
    for (old, new) in [(WEIGHTS, "tuned.safetensors"), (INDEX, "tuned.safetensors.index.json")] {
        fixture.config["transformers_weights"] = new.into();
        let folder = if old == INDEX { fixture.sharded() } else { fixture.folder() };
        refused(&folder, "is missing");
        fs::rename(folder.path().join(old), folder.path().join(new)).unwrap();
        write(&folder, WEIGHTS, "another model");
        fixture.converse(&mut load(&compiler(), &folder), TOLERANCE);
    }
    fixture.config["transformers_weights"] = "../model.safetensors".into();
    refused(&fixture.folder(), "outside its folder");
}

#[test]
fn the_widest_layer_gives_the_type() {
    use DType::{BF16, F16, F32};
    let fixture = Fixture::named("qwen3_moe");
    for (part, own, others, expected) in [
        ("embed_tokens", F16, F32, F32),
        ("embed_tokens", F16, BF16, F32),
        ("k_proj", F32, BF16, F32),
        ("norm", F32, BF16, BF16),
        ("mlp.gate.", F32, F16, F16),
    ] {
        let folder = fixture.folder_of(|name, shape| {
            weight(name, shape, if name.contains(part) { own } else { others })
        });
        let mut model = load(&compiler(), &folder);
        assert_eq!(logits(&fixture, &mut model).dtype(), expected, "{part}");
        if expected == F32 {
            fixture.converse(&mut model, TOLERANCE);
        }
    }
}

#[test]
fn float64_is_narrowed_only_when_that_is_asked_for() {
    let fixture = Fixture::named("qwen3_moe");
    let folder = fixture.folder_in(DType::F64);
    refused(&folder, "--narrow-float64");
    for compiler in [compiler().narrow_float64(true), compiler().dtype(DType::F32)] {
        fixture.converse(&mut load(&compiler, &folder), TOLERANCE);
    }
}

#[test]
fn what_is_unknown_around_a_text_model_is_refused() {
    let mut fixture = Fixture::named("gemma3");
    fixture.config["head_dim"] = fixture.config["text_config"]["head_dim"].clone();
    fixture.converse(&mut load(&compiler(), &fixture.folder()), TOLERANCE);
    fixture.config["logit_bias"] = json!(2);
    refused(&fixture.folder(), "\"logit_bias\" is unknown");
    for (name, tensor) in [
        ("gemma3", "steering.weight"),
        ("gemma3", "norm.weight"),
        ("qwen3_5", "model.norm.weight"),
        ("llama", "norm.weight"),
    ] {
        let mut fixture = Fixture::named(name);
        fixture.shapes.insert(tensor.into(), vec![64]);
        refused(&fixture.folder(), &format!("{tensor:?} is left over"));
    }
}

#[test]
fn gemma_outgrows_float16_between_its_layers() {
    for fixture in ["gemma3_text", "gemma4", "gemma4_moe"].map(Fixture::named) {
        let folder = fixture.folder_of(|name, shape| {
            let factor = if name.contains(".post_") { 50_000.0 } else { 1.0 };
            let values = weight(name, shape, DType::F32).to_f64().unwrap().into_iter();
            let bytes = values.flat_map(|x| f16::from_f64(x * factor).to_le_bytes());
            Array::new(DType::F16, shape, bytes.collect()).unwrap()
        });
        let [half, exact] = [compiler(), compiler().dtype(DType::F32)]
            .map(|compiler| logits(&fixture, &mut load(&compiler, &folder)));
        assert_eq!(half.dtype(), DType::F16);
        for (half, exact) in half.to_f64().unwrap().into_iter().zip(exact.to_f64().unwrap()) {
            assert!((half - exact).abs() < 0.03, "{}: {half} for {exact}", fixture.name);
        }
    }
}
