//! Qwen 3, which has norms on queries and keys, and its mixture of experts.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen3"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 32, "sliding_window": 4096,
        "max_position_embeddings": 32768, "head_dim": 128}"#,
    norm_offset: 0.0,
    describe,
};

pub(super) const MIXTURE: Family = Family {
    types: &["qwen3_moe"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "num_key_value_heads": 4, "sliding_window": 4096,
        "max_position_embeddings": 32768, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "decoder_sparse_step": 1}"#,
    norm_offset: 0.0,
    describe: describe_mixture,
};

fn describe(model: &Reader) -> Result<Steps> {
    decoder(model, super::qwen2::windows(model)?, |_| false)
}

fn describe_mixture(model: &Reader) -> Result<Steps> {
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
) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    let rope = model.rope(model.rope_settings()?, heads.width)?;
    let (activation, has_bias) = (model.activation("hidden_act")?, config.flag("attention_bias")?);
    let layer = |layer: usize| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.normed_projections(&at, heads, has_bias)?;
        let attention = Attention {
            window: windows[layer],
            ..heads.attention(layer, inputs, Some(rope.clone()))
        };
        let mixer = model.attend(&at, heads, attention, has_bias)?;
        let at = format!("layers.{layer}.mlp");
        let mlp = match has_experts(layer) {
            true => vec![experts(model, &at, &activation, config.flag("norm_topk_prob")?)?],
            false => model.mlp(&at, config.size("intermediate_size")?, &activation, false)?,
        };
        model.layer(layer, mixer, mlp)
    };
    model.decoder(vec![], layer, "norm")
}

pub(super) fn experts(
    model: &Reader,
    at: &str,
    activation: &[Step],
    is_normalized: bool,
) -> Result<Step> {
    let config = &model.config;
    let count = config.opt_size("num_local_experts")?.unwrap_or(config.size("num_experts")?);
    let width = config.size("moe_intermediate_size")?;
    Ok(Step::Experts(Box::new(Experts {
        router: vec![model.router(&format!("{at}.gate"), count, false)?],
        chosen: config.size("num_experts_per_tok")?,
        is_normalized,
        shares: None,
        before: vec![],
        mlp: model.expert_mlps(&format!("{at}.experts"), count, width, activation)?,
    })))
}
