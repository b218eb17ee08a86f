//! SmolLM3: Llama with no rope in some layers.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["smollm3"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 2000000.0,
        "num_key_value_heads": 4, "no_rope_layer_interval": 4,
        "max_position_embeddings": 32768}"#,
    load,
    gguf: Gguf { architecture: "smollm3", translate: |it| it.unpair_rope(), ..Gguf::USUAL },
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope, activation) =
        (&model.config, model.rope()?, model.activation("hidden_act")?);
    config.ignore("max_window_layers");
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    let interval = config.size("no_rope_layer_interval")?;
    let regular = (1..=model.layer_count).map(|layer| layer % interval).collect();
    // Despite the name, 0 marks a layer without rope.
    let has_rope: Vec<usize> = config.or("no_rope_layers", regular)?;
    ensure!(has_rope.len() >= model.layer_count, invalid!("\"no_rope_layers\" is too short"));
    let slides = config.flag("use_sliding_window")? && config.opt_size("sliding_window")?.is_some();
    let windows = model.windows(|layer| slides && has_rope[layer] == 0)?;
    model.decoder(|layer| {
        let mut attention = model.self_attention(layer, &rope, [attention_bias; 4])?;
        attention.rope.take_if(|_| has_rope[layer] == 0);
        attention.window = windows[layer];
        model.block(layer, attention, model.mlp(layer, activation, mlp_bias)?)
    })
}
