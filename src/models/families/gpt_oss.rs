//! gpt-oss: attention sinks, and experts with biases and a clamped activation, often in mxfp4.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["gpt_oss"],
    defaults: r#"{"rope_theta": 150000.0, "rms_norm_eps": 1e-05, "head_dim": 64,
        "num_key_value_heads": 8, "sliding_window": 128,
        "max_position_embeddings": 131072, "attention_bias": true,
        "num_local_experts": 128, "num_experts_per_tok": 4,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
        "original_max_position_embeddings": 4096}}"#,
    norm_offset: 0.0,
    describe,
};

/// The weights in a group of mxfp4.
const GROUP: usize = 32;

fn describe(model: &Reader) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    // transformers reads none of these.
    config.ignore("experts_per_token initial_context_length hidden_act");
    let rope = model.rope(model.rope_settings()?, heads.width)?;
    let (windows, has_bias) =
        (model.windows(|layer| layer % 2 == 0)?, config.flag("attention_bias")?);
    let layer = |layer: usize| {
        let at = format!("layers.{layer}.self_attn");
        let inputs = model.projections(&at, heads, has_bias)?;
        let attention = Attention {
            window: windows[layer],
            sinks: Some(model.tensor(&format!("{at}.sinks"), &[heads.count])?),
            ..heads.attention(layer, inputs, Some(rope.clone()))
        };
        let mlp = vec![experts(model, &format!("layers.{layer}.mlp"))?];
        model.layer(layer, model.attend(&at, heads, attention, has_bias)?, mlp)
    };
    model.decoder(vec![], layer, "norm")
}

fn experts(model: &Reader, at: &str) -> Result<Step> {
    let (config, hidden) = (&model.config, model.hidden);
    let count = config.opt_size("num_experts")?.unwrap_or(config.size("num_local_experts")?);
    let (width, limit) = (config.size("intermediate_size")?, config.or("swiglu_limit", 7.0)?);
    let gate =
        [Step::Clamp { min: None, max: Some(limit) }, swish(config.or("swiglu_alpha", 1.702)?)];
    let up = [Step::Clamp { min: Some(-limit), max: Some(limit) }, Step::Offset(1.0)];
    let at_stack = |name| format!("{at}.experts.{name}");
    let mlp = if model.has(&at_stack("gate_proj.weight")) {
        let apart = |name, shape: [usize; 3], then: &[Step]| -> Result<Steps> {
            Ok([&[Step::Linear(model.any_linear(&at_stack(name), &shape, true)?)], then].concat())
        };
        let widen = [count, width, hidden];
        let both =
            Step::Product(vec![apart("gate_proj", widen, &gate)?, apart("up_proj", widen, &up)?]);
        [vec![both], apart("down_proj", [count, hidden, width], &[])?].concat()
    } else {
        // The two take turns.
        let part = |first, then: &[Step]| [&[Step::Part(first..2 * width, 2)], then].concat();
        vec![
            stack(model, &at_stack("gate_up_proj"), [count, 2 * width, hidden])?,
            Step::Product(vec![part(0, &gate), part(1, &up)]),
            stack(model, &at_stack("down_proj"), [count, hidden, width])?,
        ]
    };
    Ok(Step::Experts(Box::new(Experts {
        router: vec![model.router(&format!("{at}.router"), count, true)?],
        chosen: config.size("num_experts_per_tok")?,
        is_normalized: true,
        shares: None,
        before: vec![],
        mlp,
    })))
}

fn stack(model: &Reader, name: &str, [count, to, from]: [usize; 3]) -> Result<Step> {
    let weight = if model.has(&format!("{name}_blocks")) {
        ensure!(from % GROUP == 0, invalid!("rows of {from} do not divide into groups of mxfp4"));
        let codes =
            model.bytes(&format!("{name}_blocks"), &[count, to, from / GROUP, GROUP / 2])?;
        let scales = model.bytes(&format!("{name}_scales"), &[count, to, from / GROUP])?.data;
        let words = codes.data.reinterpret(crate::DType::U32, codes.data.byte_len() / 4)?;
        let packing = Packing { scales, biases: None, mode: "mxfp4", bits: 4, group_size: GROUP };
        Parameter { data: words.reshape(&[count, to, from / 8])?, packing: Some(packing), ..codes }
    } else {
        let stored = model.tensor(name, &[count, from, to])?;
        Parameter { data: stored.data.permute(&[0, 2, 1])?, ..stored }
    };
    let bias = Some(model.tensor(&format!("{name}_bias"), &[count, to])?);
    Ok(Step::Linear(Linear { weight, bias, is_router: false }))
}
