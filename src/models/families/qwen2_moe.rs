//! Qwen 2's mixture of experts, with one that every token passes by a gate.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen2_moe"],
    wrappers: &[],
    spellings: ".switch_mlp.=.experts.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 16, "sliding_window": 4096, "max_window_layers": 28,
        "max_position_embeddings": 32768, "num_experts": 60, "num_experts_per_tok": 4,
        "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
        "decoder_sparse_step": 1, "qkv_bias": true}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, rope, activation) =
        (&model.config, model.rope()?, model.activation("hidden_act")?);
    config.ignore("*intermediate_size num_experts* norm_topk_prob");
    let (window, last) = (super::qwen2::window(config)?, config.get("max_window_layers")?);
    let windows = model.windows(|layer| window.is_some() && layer % 2 == 0 && layer < last)?;
    let (step, dense) =
        (config.size("decoder_sparse_step")?, config.or("mlp_only_layers", vec![])?);
    let bias = config.flag("qkv_bias")?;
    model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [bias, bias, bias, false])?;
        let attention = Attention { window: windows[layer], ..attention };
        if (layer + 1) % step != 0 || dense.contains(&layer) {
            return model.block(layer, attention, model.mlp(layer, activation, false)?);
        }
        let is_normalized = config.flag("norm_topk_prob")?;
        model.block(layer, attention, mixture(model, layer, activation, is_normalized)?)
    })
}

pub(super) fn mixture(
    model: &Reader,
    layer: usize,
    activation: Activation,
    is_normalized: bool,
) -> Result<impl Layer + use<>> {
    let at = format!("layers.{layer}.mlp.shared_expert");
    let width = model.config.size("shared_expert_intermediate_size")?;
    let shared = model.mlp_at(&at, width, activation, false)?;
    let gate = model.router(&format!("{at}_gate"), [model.hidden, 1], false)?;
    let mut routed = super::qwen3::experts(model, layer, activation)?;
    routed.is_normalized = is_normalized;
    Ok(function(move |b, x, call| {
        let routed = routed.forward(b, x, call)?;
        let gate = b.sigmoid(gate.forward(b, x, call)?)?;
        b.add(routed, b.mul(shared.forward(b, x, call)?, gate)?)
    }))
}
