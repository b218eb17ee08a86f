//! Qwen 2 and 2.5: Llama with biases on queries, keys and values.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen2"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 151936, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 22016,
        "num_key_value_heads": 32, "sliding_window": 4096,
        "max_position_embeddings": 32768}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    // The tensors settle it: they must have these biases, and no others.
    config.ignore("attention_bias");
    let (rope, windows) = (model.rope(model.rope_settings()?, heads.width)?, windows(model)?);
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let layer = |layer: usize| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, true)?;
        let attention = Attention {
            window: windows[layer],
            ..heads.attention(layer, inputs, Some(rope.clone()))
        };
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, false)?;
        model.layer(layer, model.attend(&at, heads, attention, false)?, mlp)
    };
    model.decoder(vec![], layer, "norm")
}

pub(super) fn window(config: &Config) -> Result<Option<usize>> {
    config.ignore("sliding_window");
    if config.flag("use_sliding_window")? { config.opt_size("sliding_window") } else { Ok(None) }
}

pub(super) fn windows(model: &Reader) -> Result<Vec<Option<usize>>> {
    let (window, first) = (window(&model.config)?, model.config.or("max_window_layers", 28)?);
    let windows = model.windows(|layer| window.is_some() && layer >= first)?;
    ensure!(
        window.is_some() || windows.iter().all(Option::is_none),
        invalid!("\"layer_types\" has sliding layers, but \"use_sliding_window\" is off")
    );
    Ok(windows)
}
