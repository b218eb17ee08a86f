//! Llama, and the many models that share its layout, such as SmolLM2.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["llama"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 11008,
        "max_position_embeddings": 2048}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    let rope = model.rope(model.rope_settings()?, heads.width)?;
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    let layer = |layer| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, attention_bias)?;
        let attention = heads.attention(layer, inputs, Some(rope.clone()));
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, mlp_bias)?;
        model.layer(layer, model.attend(&at, heads, attention, attention_bias)?, mlp)
    };
    model.decoder(vec![], layer, "norm")
}
