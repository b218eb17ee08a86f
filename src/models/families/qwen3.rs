//! Qwen 3, which has norms on queries and keys, and its mixture of experts.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen3"],
    wrappers: &[],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 32, "sliding_window": 4096,
        "max_position_embeddings": 32768, "head_dim": 128}"#,
    load: |model| decoder(model, super::qwen2::windows(model)?, |_| false),
    gguf: Gguf { architecture: "qwen3", ..Gguf::USUAL },
};

pub(super) const MIXTURE: Family = Family {
    types: &["qwen3_moe"],
    wrappers: &[],
    spellings: ".switch_mlp.=.experts.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 4, "sliding_window": 4096,
        "max_position_embeddings": 32768, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "decoder_sparse_step": 1}"#,
    load: load_mixture,
    gguf: Gguf { architecture: "qwen3moe", translate: experts_from_gguf, ..Gguf::USUAL },
};

pub(super) const VL: Family = Family {
    types: &["qwen3_vl_text"],
    wrappers: &["qwen3_vl"],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 500000.0,
        "num_key_value_heads": 32, "max_position_embeddings": 128000, "head_dim": 128}"#,
    load: |model| decoder(model, vec![None; model.layer_count], |_| false),
    gguf: Gguf::USUAL,
};

pub(super) const VL_MIXTURE: Family = Family {
    types: &["qwen3_vl_moe_text"],
    wrappers: &["qwen3_vl_moe"],
    spellings: ".switch_mlp.=.experts.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 500000.0,
        "num_key_value_heads": 16, "max_position_embeddings": 128000, "num_experts": 60,
        "num_experts_per_tok": 4, "moe_intermediate_size": 1408, "decoder_sparse_step": 1,
        "norm_topk_prob": true}"#,
    load: |model| model.config.expect("norm_topk_prob", true).and_then(|()| load_mixture(model)),
    gguf: Gguf::USUAL,
};

fn load_mixture(model: &Reader) -> Result<Decoder> {
    let config = &model.config;
    config.ignore(
        "max_window_layers intermediate_size moe_intermediate_size num_*experts* norm_topk_prob",
    );
    // Qwen3-Coder spells out what the family always has.
    config.expect("use_qk_norm", true)?;
    config.expect("shared_expert_intermediate_size", 0)?;
    let has_any = config.or::<usize>("num_local_experts", config.get("num_experts")?)? > 0;
    let (step, dense) =
        (config.size("decoder_sparse_step")?, config.or("mlp_only_layers", vec![])?);
    let windows = vec![super::qwen2::window(config)?; model.layer_count];
    decoder(model, windows, |layer| has_any && (layer + 1) % step == 0 && !dense.contains(&layer))
}

fn decoder(
    model: &Reader,
    windows: Vec<Option<usize>>,
    has_experts: impl Fn(usize) -> bool,
) -> Result<Decoder> {
    let (rope, activation) = (model.rope()?, model.activation("hidden_act")?);
    model.decoder(|layer| {
        let attention =
            Attention { window: windows[layer], ..model.normed_attention(layer, &rope)? };
        if !has_experts(layer) {
            return model.block(layer, attention, model.mlp(layer, activation, false)?);
        }
        let mut experts = experts(model, layer, activation)?;
        experts.is_normalized = model.config.flag("norm_topk_prob")?;
        model.block(layer, attention, experts)
    })
}

pub(super) fn experts(model: &Reader, layer: usize, activation: Activation) -> Result<Experts> {
    let (config, at) = (&model.config, format!("layers.{layer}.mlp"));
    let count = config.opt_size("num_local_experts")?.unwrap_or(config.size("num_experts")?);
    let router = model.router(&format!("{at}.gate"), [model.hidden, count], false)?;
    let sizes = [count, model.hidden, config.size("moe_intermediate_size")?];
    let mlps = model.expert_mlps(&format!("{at}.experts"), sizes, activation)?;
    Ok(Experts::new(router, config.size("num_experts_per_tok")?, mlps))
}

pub(super) fn experts_from_gguf(it: &mut Translation) -> Result<()> {
    it.set("norm_topk_prob", true);
    it.copy(
        "expert_count=num_experts expert_used_count=num_experts_per_tok \
         expert_feed_forward_length=moe_intermediate_size",
    )
}
