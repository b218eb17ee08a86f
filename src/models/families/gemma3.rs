//! Gemma 3: norms on both sides of each block, and local layers with a rope of their own.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gemma3_text"],
    defaults: r#"{"vocab_size": 262208, "num_hidden_layers": 26, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-06,
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6}"#,
    norm_offset: 1.0,
    describe,
};

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads, hidden) = (&model.config, model.heads()?, model.hidden);
    // transformers reads neither for this family.
    config.ignore("attn_logit_softcapping hidden_act");
    let (global, local) = (rope(model, FULL, heads)?, rope(model, SLIDING, heads)?);
    let pattern = config.size("sliding_window_pattern")?;
    let windows = model.windows(|layer| (layer + 1) % pattern != 0)?;
    let (width, activation) =
        (config.size("intermediate_size")?, model.activation("hidden_activation")?);
    let (scale, has_bias) =
        (config.positive("query_pre_attn_scalar")?.powf(-0.5), config.flag("attention_bias")?);
    let layer = |layer: usize| {
        let (at, window) = (format!("layers.{layer}.self_attn"), windows[layer]);
        let inputs = model.normed_projections(&at, heads, has_bias)?;
        let rope = if window.is_some() { &local } else { &global };
        let attention =
            Attention { window, scale, ..heads.attention(layer, inputs, Some(rope.clone())) };
        let mixer = model.attend(&at, heads, attention, has_bias)?;
        let mlp = model.mlp(&format!("layers.{layer}.mlp"), width, &activation, false)?;
        let norm = |name| norm(model, layer, name);
        Ok(vec![
            residual([norm("input_layernorm")?, mixer, norm("post_attention_layernorm")?]),
            residual([
                norm("pre_feedforward_layernorm")?,
                mlp,
                norm("post_feedforward_layernorm")?,
            ]),
        ])
    };
    capped(model, model.decoder(vec![Step::Scale((hidden as f64).sqrt())], layer, "norm")?)
}

fn rope(model: &Reader, kind: &str, heads: Heads) -> Result<Rope> {
    let config = &model.config;
    let mut settings: Settings =
        Config::new(config.or("rope_parameters", Settings::new())?).or(kind, Settings::new())?;
    let base: f64 = if kind == FULL {
        settings.extend(config.or("rope_scaling", Settings::new())?);
        config.or("rope_theta", 1e6)?
    } else {
        config.or("rope_local_base_freq", 1e4)?
    };
    settings.entry("rope_theta").or_insert(base.into());
    model.rope(settings, heads.width)
}

/// The norms after the blocks have weights so large that their results, and the sum of those,
/// overflow float16.
pub(super) fn norm(model: &Reader, layer: usize, name: &str) -> Result<Steps> {
    let weight = Some(model.tensor(&format!("layers.{layer}.{name}.weight"), &[model.hidden])?);
    let (offset, is_vast) = (model.norm_offset, name.starts_with("post_"));
    Ok(vec![Step::Norm(Norm { weight, offset, is_vast, ..model.bare_norm() })])
}

pub(super) fn capped(model: &Reader, mut steps: Steps) -> Result<Steps> {
    const CAP: &str = "final_logit_softcapping";
    if model.config.opt::<f64>(CAP)?.is_some() {
        steps.extend(soft_cap(model.config.positive(CAP)?));
    }
    Ok(steps)
}
