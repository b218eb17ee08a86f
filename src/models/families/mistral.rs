//! Mistral: Llama with sliding windows.

use super::prelude::*;
use crate::models::rope::ORIGINAL;

pub(super) const FAMILY: Family = Family {
    types: &["mistral", "ministral"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 14336, "num_key_value_heads": 8,
        "sliding_window": 4096, "max_position_embeddings": 131072}"#,
    norm_offset: 0.0,
    describe,
};

pub(super) const MINISTRAL3: Family = Family {
    types: &["ministral3"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144}"#,
    norm_offset: 0.0,
    describe: describe_ministral3,
};

fn describe(model: &Reader) -> Result<Steps> {
    decoder(model, model.rope_settings()?)
}

/// Its queries grow with their position, but only past the original length.
fn describe_ministral3(model: &Reader) -> Result<Steps> {
    const GROWTH: &str = "llama_4_scaling_beta";
    let mut rope = model.rope_settings()?;
    let settings = Config::new(rope.clone());
    if settings.get::<f64>(GROWTH)? != 0.0 {
        model.limit_length(settings.size(ORIGINAL)?);
    }
    rope.retain(|key, _| key != GROWTH && key != "max_position_embeddings");
    decoder(model, rope)
}

fn decoder(model: &Reader, rope: Settings) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    let rope = model.rope(rope, heads.width)?;
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let slides = config.opt_size("sliding_window")?.is_some();
    let windows = model.windows(|_| slides)?;
    let layer = |layer: usize| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, false)?;
        let attention = Attention {
            window: windows[layer],
            ..heads.attention(layer, inputs, Some(rope.clone()))
        };
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, false)?;
        model.layer(layer, model.attend(&at, heads, attention, false)?, mlp)
    };
    model.decoder(vec![], layer, "norm")
}
