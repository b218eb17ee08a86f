//! Llama, and the many models that share its layout, such as SmolLM2.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["llama"],
    wrappers: &["llava", "idefics3", "smolvlm"],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 11008,
        "max_position_embeddings": 2048}"#,
    load,
    gguf: Gguf { architecture: "llama", translate: |it| it.unpair_rope(), ..Gguf::USUAL },
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope, activation) =
        (&model.config, model.rope()?, model.activation("hidden_act")?);
    // SmolVLM's are left from the code that trained it.
    config.ignore("perceiver_config pixel_shuffle_factor");
    let (attention_bias, mlp_bias) = (config.flag("attention_bias")?, config.flag("mlp_bias")?);
    model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [attention_bias; 4])?;
        model.block(layer, attention, model.mlp(layer, activation, mlp_bias)?)
    })
}
