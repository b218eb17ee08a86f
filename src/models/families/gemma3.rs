//! Gemma 3: norms on both sides of each block, and local layers with a rope of their own.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gemma3_text"],
    wrappers: &["gemma3"],
    spellings: "",
    defaults: r#"{"vocab_size": 262208, "num_hidden_layers": 26, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-06,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6}"#,
    load,
    gguf: Gguf { architecture: "gemma3", names: GGUF_NAMES, translate: from_gguf, ..Gguf::USUAL },
};

pub(super) const GGUF_NAMES: Names =
    &[("ffn_norm", "pre_feedforward_layernorm"), ("post_ffw_norm", "post_feedforward_layernorm")];

fn load(model: &Reader) -> Result<Decoder> {
    let config = &model.config;
    // transformers reads neither for this family.
    config.ignore("attn_logit_softcapping hidden_act");
    model.add_one_to_norms();
    let (global, local) = (rope(model, FULL)?, rope(model, SLIDING)?);
    let pattern = config.size("sliding_window_pattern")?;
    let mut windows = model.windows(|layer| (layer + 1) % pattern != 0)?;
    // EmbeddingGemma's window lies half on either side.
    let is_causal = !config.flag("use_bidirectional_attention")?;
    windows
        .iter_mut()
        .flatten()
        .filter(|_| !is_causal)
        .for_each(|window| *window = *window / 2 + 1);
    let activation = model.activation("hidden_activation")?;
    let scale = config.positive("query_pre_attn_scalar")?.powf(-0.5);
    let decoder = model.decoder(|layer| {
        let window = windows[layer];
        let attention =
            model.normed_attention(layer, if window.is_some() { &local } else { &global })?;
        block(
            model,
            layer,
            Attention { window, scale, ..attention },
            model.mlp(layer, activation, false)?,
        )
    })?;
    scaled(model, Decoder { is_causal, ..decoder })
}

fn rope(model: &Reader, kind: &str) -> Result<Rope> {
    let config = &model.config;
    let mut settings: Settings =
        Config::new(config.or("rope_parameters", Settings::new())?).or(kind, Settings::new())?;
    let base: f64 = if kind == FULL {
        settings.extend(config.or("rope_scaling", Settings::new())?);
        config.or("rope_theta", 1e6)?
    } else {
        config.or("rope_local_base_freq", 1e4)?
    };
    settings.entry("rope_theta").or_insert(base.into());
    model.whole_rope(settings, model.heads()?.width)
}

/// The norms after the blocks have weights so large that their results, and the sum of those,
/// overflow float16.
pub(super) fn norm(model: &Reader, layer: usize, name: &str) -> Result<Norm> {
    let norm = model.norm(&format!("layers.{layer}.{name}"), model.hidden)?;
    Ok(Norm { is_wide: name.starts_with("post_"), ..norm })
}

pub(super) fn block(
    model: &Reader,
    layer: usize,
    attention: Attention,
    mlp: impl Layer + 'static,
) -> Result<Block> {
    let norm = |name| norm(model, layer, name).map(Some);
    Ok(Block(vec![
        Residual {
            after: norm("post_attention_layernorm")?,
            ..Residual::new(norm("input_layernorm")?, attention)
        },
        Residual {
            after: norm("post_feedforward_layernorm")?,
            ..Residual::new(norm("pre_feedforward_layernorm")?, mlp)
        },
    ]))
}

/// With the factor on the embedding, and the cap on the logits.
pub(super) fn scaled(model: &Reader, decoder: Decoder) -> Result<Decoder> {
    let logit_cap = model.config.opt_positive("final_logit_softcapping")?;
    Ok(Decoder { embedding_scale: (model.hidden as f64).sqrt(), logit_cap, ..decoder })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    const LAYERS_OF_27B: usize = 62;
    local_layers_from_gguf(it)?;
    let width = match it.from.size("block_count")? {
        LAYERS_OF_27B => {
            it.from.size("embedding_length")? / it.from.size("attention.head_count")?
        }
        _ => it.head_width()?,
    };
    it.set("query_pre_attn_scalar", width);
    if it.from.or("attention.sliding_window", 0)? == 0 {
        it.set("sliding_window_pattern", 1);
    }
    it.copy("attention.sliding_window_pattern=sliding_window_pattern")
}

pub(super) fn local_layers_from_gguf(it: &mut Translation) -> Result<()> {
    let local = json!({"rope_theta": it.from.or("rope.freq_base_swa", 1e4)?});
    it.rope = json!({FULL: it.rope, SLIDING: local});
    let cap = it.from.opt::<f64>("final_logit_softcapping")?;
    it.set("final_logit_softcapping", cap.filter(|&cap| cap != 0.0));
    it.copy("attention.sliding_window=sliding_window")
}
