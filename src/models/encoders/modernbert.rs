//! ModernBERT: rope, gated MLPs, and layers of which most see only their neighbours.

use super::prelude::*;
use super::reader::activation;
use crate::nn::decoder::{FULL, SLIDING};

pub(super) const FAMILY: Family = Family {
    types: &["modernbert"],
    prefix: "model.",
    defaults: r#"{"hidden_activation": "gelu", "norm_eps": 1e-05, "layer_norm_eps": 1e-05,
        "max_position_embeddings": 8192, "local_attention": 128, "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000.0, "local_rope_theta": 10000.0, "classifier_pooling": "cls",
        "classifier_activation": "gelu"}"#,
    aliases: "",
    load,
};

fn load(model: &Reader) -> Result<Vec<Tower>> {
    let config = &model.config;
    config.ignore("decoder_bias deterministic_flash_attn sparse_pred* reference_compile repad_logits_with_grad position_embedding_type");
    config.ignore(
        "classifier_bias classifier_pooling global_rope_theta local_rope_theta local_attention",
    );
    let (stack, inner) = (model.stack(config)?, config.size("intermediate_size")?);
    let (width, heads, longest) =
        (stack.width, stack.heads, config.size("max_position_embeddings")?);
    let epsilon = crate::nn::settings::epsilon(config, "norm_eps")?;
    let norm = |at: &str| model.layer_norm(at, width, epsilon, config.flag("norm_bias")?);
    let step = config.size("global_attn_every_n_layers")?;
    let usual =
        (0..stack.layer_count).map(|layer| if layer % step == 0 { FULL } else { SLIDING }.into());
    let kinds: Vec<String> = config.or("layer_types", usual.collect())?;
    let mut layers = layers![
        model.embedding("embeddings.tok_embeddings", [config.size("vocab_size")?, width])?,
        norm("embeddings.norm")?,
    ];
    layers.extend(stack.blocks(|layer| {
        let at = |name| format!("layers.{layer}.{name}");
        let linear = |name, sizes, bias| model.linear(&at(name), sizes, config.flag(bias)?);
        let (kind, base, window) = match kinds.get(layer).map(String::as_str) {
            Some(FULL) => (FULL, "global_rope_theta", None),
            Some(SLIDING) => {
                (SLIDING, "local_rope_theta", Some(config.size("local_attention")? / 2 + 1))
            }
            _ => return Err(invalid!("\"layer_types\" has no known type for layer {layer}")),
        };
        let mut rope: Settings = Config::new(config.or("rope_parameters", Settings::new())?)
            .or(kind, Settings::new())?;
        rope.extend(config.or("rope_scaling", Settings::new())?);
        rope.entry("rope_theta").or_insert(config.get(base)?);
        let rope = Rope::new(rope, heads.width, longest as f64)?;
        ensure!(
            rope.limit.is_none_or(|limit| limit >= longest),
            unsupported!("its rope changes with a text's length")
        );
        let inputs = Projections::Joined(linear(
            "attn.Wqkv",
            [width, 3 * heads.widths()[0]],
            "attention_bias",
        )?);
        let output = linear("attn.Wo", [heads.widths()[0], width], "attention_bias")?;
        let attention = Attention {
            rope: Some(rope),
            window,
            ..Attention::new(&at("attn"), heads, inputs, output)
        };
        let mlp = GatedMlp {
            inputs: Pair::Halves(linear("mlp.Wi", [width, 2 * inner], "mlp_bias")?),
            activation: activation(config, "hidden_activation")?,
            down: linear("mlp.Wo", [inner, width], "mlp_bias")?,
        };
        let first = (layer > 0).then(|| norm(&at("attn_norm"))).transpose()?;
        Ok(layers![Residual::new(first, attention), Residual::new(norm(&at("mlp_norm"))?, mlp)])
    })?);
    layers.push(Box::new(norm("final_norm")?));
    let head = || -> Result<_> {
        let dense = model.linear("head.dense", [width; 2], config.flag("classifier_bias")?)?;
        Ok(layers![dense, activation(config, "classifier_activation")?, norm("head.norm")?])
    };
    if model.task == Task::Tag {
        layers.extend(head()?);
    }
    model.text_tower(layers, [width, longest], || {
        let pooling = match &*config.get::<String>("classifier_pooling")? {
            "cls" => Pooling::Start,
            "mean" => Pooling::Mean,
            other => return Err(unsupported!("the pooling {other:?} is unknown")),
        };
        Ok(layers![pooling, head()?, model.classifier("classifier", width, true)?])
    })
}
