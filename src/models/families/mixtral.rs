//! Mixtral: Mistral with a mixture of experts.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["mixtral"],
    wrappers: &[],
    spellings: ".block_sparse_moe.=.mlp. .switch_mlp.=.experts. .w1.=.gate_proj. .w2.=.down_proj. \
        .w3.=.up_proj.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 1000000.0,
        "vocab_size": 32000, "hidden_size": 4096, "num_hidden_layers": 32,
        "num_attention_heads": 32, "intermediate_size": 14336, "num_key_value_heads": 8,
        "max_position_embeddings": 131072, "num_local_experts": 8, "num_experts_per_tok": 2}"#,
    load,
    gguf: Gguf {
        architecture: "llama",
        mark: Some("expert_count"),
        translate: from_gguf,
        ..Gguf::USUAL
    },
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope, activation) =
        (&model.config, model.rope()?, model.activation("hidden_act")?);
    // It is added only in training.
    config.ignore("router_jitter_noise");
    let (window, count) = (config.opt_size("sliding_window")?, config.size("num_local_experts")?);
    let sizes = [count, model.hidden, config.size("intermediate_size")?];
    model.decoder(|layer| {
        let attention = Attention { window, ..model.self_attention(layer, &rope, [false; 4])? };
        let router =
            model.router(&format!("layers.{layer}.mlp.gate"), [model.hidden, count], false)?;
        let mlps = model.expert_mlps(&format!("layers.{layer}.mlp.experts"), sizes, activation)?;
        model.block(
            layer,
            attention,
            Experts::new(router, config.size("num_experts_per_tok")?, mlps),
        )
    })
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    it.copy("expert_count=num_local_experts expert_used_count=num_experts_per_tok")?;
    it.unpair_rope()
}
