//! SmolLM3: Llama with no rope in some layers.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["smollm3"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 2000000.0,
        "num_key_value_heads": 4, "no_rope_layer_interval": 4,
        "max_position_embeddings": 32768}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    config.ignore("max_window_layers");
    let rope = model.rope(model.rope_settings()?, heads.width)?;
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    let interval = config.size("no_rope_layer_interval")?;
    let regular = (1..=model.layer_count).map(|layer| layer % interval).collect();
    // Despite the name, 0 marks a layer without rope.
    let has_rope: Vec<usize> = config.or("no_rope_layers", regular)?;
    ensure!(has_rope.len() >= model.layer_count, invalid!("\"no_rope_layers\" is too short"));
    let slides = config.flag("use_sliding_window")? && config.opt_size("sliding_window")?.is_some();
    let windows = model.windows(|layer| slides && has_rope[layer] == 0)?;
    let layer = |layer: usize| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, attention_bias)?;
        let rope = (has_rope[layer] != 0).then(|| rope.clone());
        let attention =
            Attention { window: windows[layer], ..heads.attention(layer, inputs, rope) };
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, mlp_bias)?;
        model.layer(layer, model.attend(&at, heads, attention, attention_bias)?, mlp)
    };
    model.decoder(vec![], layer, "norm")
}
