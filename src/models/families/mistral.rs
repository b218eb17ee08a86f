//! Mistral: Llama with sliding windows.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["mistral", "ministral"],
    wrappers: &["mistral3"],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 14336, "num_key_value_heads": 8,
        "sliding_window": 4096, "max_position_embeddings": 131072}"#,
    load: |model| decoder(model, model.rope()?),
    // Its files say that they are Llama's.
    gguf: Gguf::USUAL,
};

pub(super) const MINISTRAL3: Family = Family {
    types: &["ministral3"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144}"#,
    load: load_ministral3,
    gguf: Gguf { architecture: "mistral3", translate: from_gguf, ..Gguf::USUAL },
};

const GROWTH: &str = "llama_4_scaling_beta";

/// Its queries grow with their position, but only past the original length.
fn load_ministral3(model: &Reader) -> Result<Decoder> {
    let mut rope = Rope::settings(&model.config)?;
    let settings = Config::new(rope.clone());
    if settings.get::<f64>(GROWTH)? != 0.0 {
        model.limit_length(Some(settings.size(ORIGINAL)?));
    }
    rope.retain(|key, _| key != GROWTH && key != "max_position_embeddings");
    decoder(model, model.whole_rope(rope, model.heads()?.width)?)
}

fn decoder(model: &Reader, rope: Rope) -> Result<Decoder> {
    let slides = model.config.opt_size("sliding_window")?.is_some();
    let (windows, activation) = (model.windows(|_| slides)?, model.activation("hidden_act")?);
    model.decoder(|layer| {
        let attention =
            Attention { window: windows[layer], ..model.self_attention(layer, &rope, [false; 4])? };
        model.block(layer, attention, model.mlp(layer, activation, false)?)
    })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    it.rope[GROWTH] = it.from.or("attention.temperature_scale", 0.0)?.into();
    if let Some(rate) = it.from.opt::<f64>("rope.scaling.yarn_log_multiplier")? {
        (it.rope["mscale"], it.rope["mscale_all_dim"]) = (1.into(), rate.into());
    }
    it.unpair_rope()
}
