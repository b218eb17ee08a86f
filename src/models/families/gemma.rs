//! The first Gemma: Llama with a scaled embedding, and norms that multiply by `1 + weight`.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gemma"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope) = (&model.config, model.rope()?);
    config.ignore("hidden_activation");
    model.add_one_to_norms();
    // The first releases say "gelu" for its tanh form.
    let name: String = config.get("hidden_act")?;
    let activation = Activation::named(if name == "gelu" { "gelu_pytorch_tanh" } else { &name })?;
    let decoder = model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [config.flag("attention_bias")?; 4])?;
        model.block(layer, attention, model.mlp(layer, activation, false)?)
    })?;
    Ok(Decoder { embedding_scale: (model.hidden as f64).sqrt(), ..decoder })
}
