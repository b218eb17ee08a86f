//! Phi-3 and Phi-4: joined projections, and rope on a part of each head.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["phi3"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-05, "rope_theta": 10000.0,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads, hidden) = (&model.config, model.heads()?, model.hidden);
    config.expect("full_attn_mod", 1)?;
    config.expect("interpolate_factor", 1)?;
    let mut settings = model.rope_settings()?;
    // Early checkpoints have other names for LongRoPE.
    let kind = settings.get("rope_type").or(settings.get("type"));
    if kind.is_some_and(|kind| kind == "su" || kind == "yarn") {
        settings.insert("rope_type".into(), "longrope".into());
    }
    let rope = model.partial_rope(settings, heads.width)?;
    let (width, activation) = (config.size("intermediate_size")?, model.activation("hidden_act")?);
    let window = config.opt_size("sliding_window")?;
    let (queries, keys) = (heads.count * heads.width, heads.shared * heads.width);
    let layer = |layer| {
        let linear = |name, sizes| model.linear(&format!("layers.{layer}.{name}"), sizes, false);
        let inputs = [(0, queries), (queries, keys), (queries + keys, keys)]
            .map(|(start, len)| vec![Step::Part(start..start + len, 1), Step::Heads(heads.width)]);
        let attention = Attention { window, ..heads.attention(layer, inputs, Some(rope.clone())) };
        let mixer = vec![
            linear("self_attn.qkv_proj", [hidden, queries + 2 * keys])?,
            Step::Attention(attention.into()),
            linear("self_attn.o_proj", [queries, hidden])?,
        ];
        let mlp = vec![
            linear("mlp.gate_up_proj", [hidden, 2 * width])?,
            gated_halves(width, &activation),
            linear("mlp.down_proj", [width, hidden])?,
        ];
        model.layer(layer, mixer, mlp)
    };
    model.decoder(vec![], layer, "norm")
}
