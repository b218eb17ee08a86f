//! LFM2: short gated convolutions between layers of attention.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["lfm2"],
    defaults: r#"{"rope_theta": 1000000.0, "norm_eps": 1e-05, "num_key_value_heads": 8,
        "max_position_embeddings": 128000, "conv_L_cache": 3, "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1, "block_auto_adjust_ff_dim": true}"#,
    norm_offset: 0.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads, hidden) = (&model.config, model.heads()?, model.hidden);
    // Liquid's own training settings, which repeat the others or only initialise.
    config
        .ignore("block_dim block_norm_eps block_*init* conv_dim conv_dim_out conv_*init num_heads");
    config.ignore("theta");
    config.expect("block_use_swiglu", true)?;
    config.expect("use_pos_enc", true)?;
    let (rope, width) = (model.rope(model.rope_settings()?, heads.width)?, mlp_width(config)?);
    let (taps, has_bias) = (config.size("conv_L_cache")?, config.flag("conv_bias")?);
    let full: Option<Vec<usize>> = config.opt("full_attn_idxs")?;
    let convolves = model
        .layers_of_type("conv", |layer| full.as_ref().is_some_and(|full| !full.contains(&layer)))?;
    let layer = |layer: usize| {
        let at = |name| format!("layers.{layer}.{name}");
        let linear = |name, sizes, has_bias| model.linear(&at(name), sizes, has_bias);
        let mixer = if convolves[layer] {
            let [before, after, x] =
                [0, 1, 2].map(|third| vec![Step::Part(third * hidden..(third + 1) * hidden, 1)]);
            let convolution = model.convolution(&at("conv.conv"), hidden, taps, has_bias)?;
            vec![
                linear("conv.in_proj", [hidden, 3 * hidden], has_bias)?,
                Step::Product(vec![after, vec![Step::Product(vec![before, x]), convolution]]),
                linear("conv.out_proj", [hidden, hidden], has_bias)?,
            ]
        } else {
            let mut inputs = model.projections(&at("self_attn"), heads, false)?;
            inputs[0].push(model.norm(&at("self_attn.q_layernorm"), heads.width)?);
            inputs[1].push(model.norm(&at("self_attn.k_layernorm"), heads.width)?);
            vec![
                Step::Attention(heads.attention(layer, inputs, Some(rope.clone())).into()),
                linear("self_attn.out_proj", [heads.count * heads.width, hidden], false)?,
            ]
        };
        let widen = |name| linear(name, [hidden, width], false);
        let mlp = vec![
            gated(widen("feed_forward.w1")?, &[Step::Silu], widen("feed_forward.w3")?),
            linear("feed_forward.w2", [width, hidden], false)?,
        ];
        let norm = |name| model.norm(&at(name), hidden).map(|norm| vec![norm]);
        Ok(vec![residual([norm("operator_norm")?, mixer]), residual([norm("ffn_norm")?, mlp])])
    };
    model.decoder(vec![], layer, "embedding_norm")
}

fn mlp_width(config: &Config) -> Result<usize> {
    config.ignore("intermediate_size");
    let given =
        config.opt_size("block_ff_dim")?.map_or_else(|| config.size("intermediate_size"), Ok)?;
    let (factor, unit) =
        (config.opt::<f64>("block_ffn_dim_multiplier")?, config.size("block_multiple_of")?);
    let reduced = 2 * given / 3;
    Ok(match factor {
        _ if !config.flag("block_auto_adjust_ff_dim")? => given,
        Some(factor) => ((factor * reduced as f64) as u32 as usize).next_multiple_of(unit),
        None => reduced,
    })
}
