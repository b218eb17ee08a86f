//! Qwen 3.5 and its mixture of experts: gated delta rules between layers of gated attention.

use super::prelude::*;

pub(super) const FAMILY: Family = Family {
    types: &["qwen3_5_text"],
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25, "head_dim": 256, "max_position_embeddings": 32768,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "num_experts": 256}"#,
    norm_offset: 1.0,
    describe,
};

pub(super) const MIXTURE: Family =
    Family { types: &["qwen3_5_moe_text"], describe: describe_mixture, ..FAMILY };

fn describe(model: &Reader) -> Result<Steps> {
    let width = model.config.size("intermediate_size")?;
    decoder(model, |at, activation| model.mlp(at, width, activation, false))
}

fn describe_mixture(model: &Reader) -> Result<Steps> {
    model.config.ignore("intermediate_size");
    model.config.expect("norm_topk_prob", true)?;
    model.config.expect("decoder_sparse_step", 1)?;
    let width = model.config.size("shared_expert_intermediate_size")?;
    decoder(model, |at, activation| {
        let shared = Step::Product(vec![
            model.mlp(&format!("{at}.shared_expert"), width, activation, false)?,
            vec![model.router(&format!("{at}.shared_expert_gate"), 1, false)?, Step::Sigmoid],
        ]);
        let routed = super::qwen3::experts(model, at, activation, true)?;
        Ok(vec![Step::Sum(vec![vec![routed], vec![shared]])])
    })
}

fn decoder(model: &Reader, mlp: impl Fn(&str, &[Step]) -> Result<Steps>) -> Result<Steps> {
    let (config, heads) = (&model.config, model.heads()?);
    // The layers that draft further tokens are not run.
    config.ignore("mtp_* mamba_ssm_dtype linear_* attention_bias");
    model.ignore_tensors("mtp.*");
    config.expect("attn_output_gate", true)?;
    config.expect("output_gate_type", "swish")?;
    config.expect("mlp_only_layers", Vec::<i64>::new())?;
    let rope = model.partial_rope(model.rope_settings()?, heads.width)?;
    let (activation, interval) =
        (model.activation("hidden_act")?, config.size("full_attention_interval")?);
    let is_linear =
        model.layers_of_type("linear_attention", |layer| (layer + 1) % interval != 0)?;
    let layer = |layer: usize| {
        let mixer = match is_linear[layer] {
            true => delta_rule(model, &format!("layers.{layer}.linear_attn"), &activation)?,
            false => gated_attention(model, layer, heads, &rope)?,
        };
        model.layer(layer, mixer, mlp(&format!("layers.{layer}.mlp"), &activation)?)
    };
    model.decoder(vec![], layer, "norm")
}

fn gated_attention(model: &Reader, layer: usize, heads: Heads, rope: &Rope) -> Result<Steps> {
    let (has_bias, width) = (model.config.flag("attention_bias")?, heads.width);
    let at = |name| format!("layers.{layer}.self_attn.{name}");
    // Each head's query is followed by its gate.
    let both = model.projection(&at("q_proj"), heads.count, 2 * width, has_bias)?;
    let query = [both.clone(), vec![Step::Part(0..width, 1), model.norm(&at("q_norm"), width)?]];
    let gate = [both, vec![Step::Part(width..2 * width, 1), Step::Sigmoid, Step::JoinHeads]];
    let mut key = model.projection(&at("k_proj"), heads.shared, width, has_bias)?;
    key.push(model.norm(&at("k_norm"), width)?);
    let value = model.projection(&at("v_proj"), heads.shared, width, has_bias)?;
    let attention = heads.attention(layer, [query.concat(), key, value], Some(rope.clone()));
    Ok(vec![
        Step::Product(vec![vec![Step::Attention(attention.into())], gate.concat()]),
        model.linear(&at("o_proj"), [heads.count * width, model.hidden], has_bias)?,
    ])
}

fn delta_rule(model: &Reader, at: &str, activation: &[Step]) -> Result<Steps> {
    let size = |name| model.config.size(&format!("linear_{name}"));
    let (key_heads, key_width) = (size("num_key_heads")?, size("key_head_dim")?);
    let (heads, value_width) = (size("num_value_heads")?, size("value_head_dim")?);
    let (values, taps) = (heads * value_width, size("conv_kernel_dim")?);
    let all = 2 * key_heads * key_width + values;
    let input =
        |name, width| model.linear(&format!("{at}.in_proj_{name}"), [model.hidden, width], false);
    let mixed = [input("qkv", all)?, model.convolution(&format!("{at}.conv1d"), all, taps, false)?];
    let rule = DeltaRule {
        inputs: [&mixed, activation].concat(),
        key_heads,
        key_width,
        value_width,
        rate: vec![input("b", heads)?, Step::Sigmoid],
        time: vec![input("a", heads)?],
        time_bias: model.tensor(&format!("{at}.dt_bias"), &[heads])?,
        log_decay: model.tensor(&format!("{at}.A_log"), &[heads])?,
    };
    // This norm alone adds nothing to its weight.
    let weight = Some(model.tensor(&format!("{at}.norm.weight"), &[value_width])?);
    let norm = Step::Norm(Norm { weight, ..model.bare_norm() });
    let outputs = vec![Step::DeltaRule(rule.into()), norm, Step::JoinHeads];
    Ok(vec![
        Step::Product(vec![outputs, vec![input("z", values)?, Step::Silu]]),
        model.linear(&format!("{at}.out_proj"), [values, model.hidden], false)?,
    ])
}
