//! Folders that are refused, each with a message that names the cause.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{Fixture, WEIGHTS, compiler, write};
use crate::cli::aten_mlx;

pub const INDEX: &str = "model.safetensors.index.json";

#[track_caller]
pub fn refused(folder: &TempDir, fragment: &str) {
    aten_mlx(folder, &[&"compile", &".", &"-o", &"out.pte"]).failed_with(1, fragment);
    assert!(!folder.path().join("out.pte").exists());
}

#[test]
fn settings_that_are_unknown_or_absurd() {
    for (name, key, value, fragment) in [
        ("llama", "model_type", json!("mamba"), "python -m aten_mlx.export"),
        ("llama", "qk_clip", json!(8), "\"qk_clip\" is unknown"),
        ("llama", "hidden_act", json!("xielu"), "activation \"xielu\""),
        ("llama", "rope_scaling", json!({"type": "odd", "rope_theta": 9}), "\"odd\" is unknown"),
        ("llama", "layer_types", json!(["sliding_attention"]), "\"layer_types\""),
        ("llama", "partial_rotary_factor", json!(0.5), "no \"partial_rotary_factor\""),
        ("llama", "quantization_config", json!({"quant_method": "hqq"}), "quantised with \"hqq\""),
        ("llama", "hidden_size", json!("wide"), "\"hidden_size\" is not valid"),
        ("llama", "hidden_size", json!(u64::MAX), "\"hidden_size\" is over"),
        ("llama", "num_hidden_layers", json!(1 << 20), "over 1024 layers"),
        ("llama", "num_attention_heads", json!(0), "\"num_attention_heads\" is 0"),
        ("llama", "rms_norm_eps", json!(-1e-6), "must be finite and 0 or more"),
        ("lfm2", "norm_eps", json!(-1), "must be finite and 0 or more"),
        ("llama", "norm_eps", json!(0.5), "\"norm_eps\" is 0.5"),
        ("llama", "num_key_value_heads", json!(3), "cannot share 3 heads"),
        ("gemma3_text", "use_bidirectional_attention", json!(true), "cannot chat"),
        ("gemma4_text", "num_kv_shared_layers", json!(1), "no earlier cache"),
        ("qwen3_moe", "num_experts_per_tok", json!(7), "7 of 6 experts"),
    ] {
        let mut fixture = Fixture::named(name);
        fixture.config[key] = value;
        refused(&fixture.folder(), fragment);
    }
}

#[test]
fn no_number_in_a_configuration_is_our_own_bug() {
    for name in ["phi4", "gemma4_moe", "lfm2", "qwen3_5_text", "gpt_oss_mxfp4"] {
        let fixture = Fixture::named(name);
        let folder = fixture.folder();
        let settings = fixture.config.as_object().unwrap();
        for key in settings.keys().filter(|key| settings[*key].is_number()) {
            for value in [json!(0), json!(-1), json!(1 << 24), json!(1e300), Value::Null] {
                let mut config = fixture.config.clone();
                config[key] = value.clone();
                write(&folder, "config.json", config);
                if let Err(error) = compiler().optimize(false).compile(&folder) {
                    let is_bug = error.kind() == aten_mlx::ErrorKind::Internal;
                    assert!(!is_bug, "{name} with {key} = {value}: {error}");
                }
            }
        }
    }
}

#[test]
fn tensors_that_are_missing_left_over_or_misshapen() {
    for (fixture, tensor, shape, fragment) in [
        ("llama", "model.norm.weight", None, "is missing"),
        ("mistral", "lm_head.weight", None, "is missing"),
        ("qwen3_moe", "model.layers.1.mlp.experts.5.up_proj.weight", None, "is missing"),
        ("llama", "model.layers.0.mlp.up_proj.bias", Some(vec![64]), "is left over"),
        ("llama", "model.layers.2.input_layernorm.weight", Some(vec![64]), "is left over"),
        ("llama", "model.norm.weight", Some(vec![63]), "has the shape [63]"),
    ] {
        let mut fixture = Fixture::named(fixture);
        fixture.shapes.remove(tensor).or(shape.clone()).expect("the case changes nothing");
        fixture.shapes.extend(shape.map(|shape| (tensor.into(), shape)));
        refused(&fixture.folder(), &format!("{tensor:?} {fragment}"));
    }
}

#[test]
fn shards_that_are_cut_or_absent() {
    let folder = Fixture::named("llama").sharded();
    let shard = folder.path().join("b.safetensors");
    let whole = fs::read(&shard).unwrap();
    for len in [0, 7, 100, whole.len() - 1] {
        fs::write(&shard, &whole[..len]).unwrap();
        refused(&folder, "b.safetensors is truncated");
    }
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
        .unwrap();
    refused(&folder, "b.safetensors is a Git LFS pointer");
    fs::remove_file(&shard).unwrap();
    refused(&folder, "\"b.safetensors\", which is missing");
}

#[test]
fn an_index_stays_in_its_folder() {
    let fixture = Fixture::named("llama");
    let (folder, other) = (fixture.sharded(), fixture.folder());
    let beside = std::path::Path::new("..").join(other.path().file_name().unwrap());
    for place in [other.path(), &beside] {
        write(&folder, INDEX, json!({"weight_map": {"model.norm.weight": place.join(WEIGHTS)}}));
        refused(&folder, "outside its folder");
    }
}

#[test]
fn folders_without_safetensors_or_a_configuration() {
    let folder = Fixture::named("llama").folder();
    fs::remove_file(folder.path().join(WEIGHTS)).unwrap();
    refused(&folder, "none of model.safetensors");
    write(&folder, "pytorch_model.bin", "");
    refused(&folder, "torch.save did not write it");
    write(&folder, "config.json", "{");
    refused(&folder, "config.json is not valid");
    fs::remove_file(folder.path().join("config.json")).unwrap();
    refused(&folder, "no config.json");
}
