//! Phi's mixture of experts: Mixtral with LayerNorm, and two experts that are chosen one by one.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["phimoe"],
    wrappers: &[],
    spellings: ".block_sparse_moe.=.mlp. .mlp.gate.=.mlp.router. .switch_mlp.=.experts. \
        .w1.=.gate_proj. .w2.=.down_proj. .w3.=.up_proj.",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 1000000.0,
        "num_key_value_heads": 8, "max_position_embeddings": 131072, "num_local_experts": 16,
        "router_jitter_noise": 0.01}"#,
    load,
    gguf: Gguf::USUAL,
};

fn load(model: &Reader) -> Result<Decoder> {
    let (config, activation) = (&model.config, model.activation("hidden_act")?);
    config.ignore("input_jitter_noise");
    config.expect("num_experts_per_tok", 2)?;
    model.center_norms();
    let mut rope = Rope::settings(config)?;
    rope.remove("long_mscale");
    if let Some(magnitude) = rope.remove("short_mscale") {
        rope.insert("attention_factor".into(), magnitude);
    }
    let (rope, window) =
        (model.whole_rope(rope, model.heads()?.width)?, config.opt_size("sliding_window")?);
    let sizes =
        [config.size("num_local_experts")?, model.hidden, config.size("intermediate_size")?];
    let margin = 2.0 * config.get::<f64>("router_jitter_noise")?;
    let mut decoder = model.decoder(|layer| {
        let attention = model.self_attention(layer, &rope, [config.flag("attention_bias")?; 4])?;
        let at = |name| format!("layers.{layer}.mlp.{name}");
        let router = model.router(&at("router"), [model.hidden, sizes[0]], false)?;
        let mut experts =
            Experts::new(router, 2, model.expert_mlps(&at("experts"), sizes, activation)?);
        experts.choice = Some(Box::new(move |b, logits| {
            let [share, first] = best(b, logits, logits, margin)?;
            let is_first = b.equal(b.range(&Size::ZERO, &b.size(logits, 1)?)?, first)?;
            let rest = b.choose(is_first, f64::NEG_INFINITY, logits)?;
            let [other_share, second] = best(b, logits, rest, margin)?;
            Ok([b.cat(&[share, other_share], 1)?, b.cat(&[first, second], 1)?])
        }));
        model.block(layer, Attention { window, ..attention }, experts)
    })?;
    decoder.head.bias =
        model.bias("lm_head", &[decoder.vocabulary()], config.flag("lm_head_bias")?)?;
    Ok(decoder)
}

/// The best of the `open` experts, after its share among those whose logits are nearly as high.
fn best(b: &Ops, logits: Tensor, open: Tensor, margin: f64) -> Result<[Tensor; 2]> {
    let [top, id] = b.top_k(open, 1)?;
    let size = b.abs(logits)?;
    let gap = b.div(b.sub(top, logits)?, b.choose(b.gt(size, top)?, size, top)?)?;
    let near = b.choose(b.gt(gap, margin)?, f64::NEG_INFINITY, open)?;
    Ok([b.pick(b.softmax(near, 1)?, id, 1)?, id])
}
