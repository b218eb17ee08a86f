//! Qwen 2 and 2.5: Llama with biases on queries, keys and values.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen2"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 151936, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 22016,
        "num_key_value_heads": 32, "sliding_window": 4096,
        "max_position_embeddings": 32768}"#,
    load,
    gguf: Gguf { architecture: "qwen2", ..Gguf::USUAL },
};

pub(super) const VL: Family = Family {
    types: &["qwen2_5_vl_text"],
    wrappers: &["qwen2_5_vl"],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 1000000.0,
        "num_key_value_heads": 8, "sliding_window": 4096, "max_window_layers": 80,
        "max_position_embeddings": 32768}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    // The tensors settle it: they must have these biases, and no others.
    model.config.ignore("attention_bias");
    let (rope, windows, activation) =
        (model.rope()?, windows(model)?, model.activation("hidden_act")?);
    model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [true, true, true, false])?;
        let mlp = model.mlp(layer, activation, false)?;
        model.block(layer, Attention { window: windows[layer], ..attention }, mlp)
    })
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
