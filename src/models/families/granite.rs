//! Granite: Llama with constant factors.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["granite"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "max_position_embeddings": 2048, "logits_scaling": 1}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    let rope = model.rope(model.rope_settings()?, heads.width)?;
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    let (scale, share) =
        (config.or("attention_multiplier", 1.0)?, config.or("residual_multiplier", 1.0)?);
    let scaled = |steps: Steps| [steps, vec![Step::Scale(share)]].concat();
    let layer = |layer| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, attention_bias)?;
        let attention = Attention { scale, ..heads.attention(layer, inputs, Some(rope.clone())) };
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, mlp_bias)?;
        model.layer(
            layer,
            scaled(model.attend(&at, heads, attention, attention_bias)?),
            scaled(mlp),
        )
    };
    let first = vec![Step::Scale(config.or("embedding_multiplier", 1.0)?)];
    let mut steps = model.decoder(first, layer, "norm")?;
    steps.push(Step::Scale(config.positive("logits_scaling")?.recip()));
    Ok(steps)
}
