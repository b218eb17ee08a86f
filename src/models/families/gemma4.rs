//! Gemma 4: Gemma 3 with inputs for each layer, shared caches, wider global heads, and experts
//! beside the MLP.

use super::prelude::*;

use super::gemma3::{capped, norm};

pub(super) const FAMILY: Family = Family {
    types: &["gemma4_text"],
    defaults: r#"{"vocab_size": 262144, "num_hidden_layers": 30, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-06, "sliding_window": 512,
        "global_head_dim": 512, "vocab_size_per_layer_input": 262144,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
        "rope_theta": 1000000.0}}}"#,
    norm_offset: 0.0,
    describe,
};

/// The same layers, with no inputs of their own.
pub(super) const UNIFIED: Family = Family {
    types: &["gemma4_unified_text"],
    defaults: r#"{"head_dim": 256, "global_head_dim": 512, "num_key_value_heads": 4,
        "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-06, "sliding_window": 1024,
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
        "rope_theta": 1000000.0}}}"#,
    ..FAMILY
};

const INPUT_WIDTH: &str = "hidden_size_per_layer_input";

fn describe(model: &Reader) -> Result<Steps> {
    let (config, count, hidden) = (&model.config, model.layer_count, model.hidden);
    config.ignore("num_experts top_k_experts moe_intermediate_size expert_intermediate_size");
    config.ignore("vocab_size_per_layer_input use_double_wide_mlp");
    if config.opt::<String>("use_bidirectional_attention").is_ok() {
        config.expect("use_bidirectional_attention", "vision")?;
    } else {
        config.expect("use_bidirectional_attention", false)?;
    }
    let mut windows = model.windows(|layer| (layer + 1) % 6 != 0)?;
    windows[count - 1] = None;
    let first_shared = count.saturating_sub(config.or("num_kv_shared_layers", 0)?);
    let (width, activation) =
        (config.size("intermediate_size")?, model.activation("hidden_activation")?);
    let has_inputs = config.or(INPUT_WIDTH, 0usize)? != 0;
    let input_width = has_inputs.then(|| config.size(INPUT_WIDTH)).transpose()?;
    let layer = |layer: usize| {
        let (at, norm) = (|name| format!("layers.{layer}.{name}"), |name| norm(model, layer, name));
        let is_of_its_type = |&other: &usize| windows[other] == windows[layer];
        let cache = (0..first_shared.min(layer + 1)).rfind(is_of_its_type);
        let cache = cache.ok_or_else(|| invalid!("layer {layer} has no earlier cache to share"))?;
        let mixer = attention(model, layer, cache, windows[layer])?;
        let is_double = cache != layer && config.flag("use_double_wide_mlp")?;
        let mlp = model.mlp(&at("mlp"), width << usize::from(is_double), &activation, false)?;
        let mut mlp = [norm("pre_feedforward_layernorm")?, mlp].concat();
        if config.flag("enable_moe_block")? {
            let routed =
                [vec![experts(model, layer, &activation)?], norm("post_feedforward_layernorm_2")?];
            mlp = vec![Step::Sum(vec![
                [mlp, norm("post_feedforward_layernorm_1")?].concat(),
                routed.concat(),
            ])];
        }
        let mut steps = Vec::from_iter((layer == first_shared).then_some(Step::EndOfState));
        steps.push(residual([norm("input_layernorm")?, mixer, norm("post_attention_layernorm")?]));
        steps.push(residual([mlp, norm("post_feedforward_layernorm")?]));
        if let Some(width) = input_width {
            let gate = model.linear(&at("per_layer_input_gate"), [hidden, width], false)?;
            let back = model.linear(&at("per_layer_projection"), [width, hidden], false)?;
            let mixed = vec![gated(gate, &activation, Step::LayerInput(layer)), back];
            steps.push(residual([mixed, norm("post_per_layer_input_norm")?]));
        }
        steps.push(Step::Times(model.tensor(&at("layer_scalar"), &[1])?));
        Ok(steps)
    };
    let mut first = vec![Step::Scale((hidden as f64).sqrt())];
    first.extend(input_width.map(|width| layer_inputs(model, width)).transpose()?);
    capped(model, model.decoder(first, layer, "norm")?)
}

fn layer_inputs(model: &Reader, width: usize) -> Result<Step> {
    let (all, hidden) = (model.layer_count * width, model.hidden);
    let shape = [model.config.size("vocab_size_per_layer_input")?, all];
    ensure!(
        shape[0] >= model.embedding.shape()[0],
        invalid!("\"vocab_size_per_layer_input\" leaves some tokens without inputs")
    );
    let table = model.tensor("embed_tokens_per_layer.weight", &shape)?;
    let projected = vec![
        model.linear("per_layer_model_projection", [hidden, all], false)?,
        Step::Scale((hidden as f64).powf(-0.5)),
        Step::Heads(width),
        model.norm("per_layer_projection_norm", width)?,
    ];
    let stored = vec![Step::Lookup(table), Step::Scale((width as f64).sqrt()), Step::Heads(width)];
    Ok(Step::KeepLayerInputs(vec![Step::Sum(vec![projected, stored]), Step::Scale(0.5f64.sqrt())]))
}

/// transformers writes a layer's own sizes in `per_layer_config`, or else as the global ones.
fn heads(model: &Reader, layer: usize, is_global: bool) -> Result<Heads> {
    let (config, mut heads) = (&model.config, model.heads()?);
    let (width, shared) =
        (config.size("global_head_dim")?, config.opt_size("num_global_key_value_heads")?);
    match config.opt::<Settings>("per_layer_config")? {
        Some(layers) => {
            let key =
                layers.keys().find(|key| key.parse() == Ok(layer)).cloned().unwrap_or_default();
            let own = Config::new(Config::new(layers).or(&key, Settings::new())?);
            heads.width = own.opt_size("head_dim")?.unwrap_or(heads.width);
            heads.shared = own.opt_size("num_key_value_heads")?.unwrap_or(heads.shared);
            own.refuse_unread()?;
        }
        None if is_global => {
            let shared = if config.flag("attention_k_eq_v")? { shared } else { None };
            heads = Heads { width, shared: shared.unwrap_or(heads.shared), ..heads };
        }
        None => {}
    }
    heads.checked()
}

fn attention(model: &Reader, layer: usize, cache: usize, window: Option<usize>) -> Result<Steps> {
    let (config, heads) = (&model.config, heads(model, layer, window.is_none())?);
    let (at, has_bias) = (format!("layers.{layer}.self_attn"), config.flag("attention_bias")?);
    let project =
        |name, count| model.projection(&format!("{at}.{name}"), count, heads.width, has_bias);
    let norm = |name| model.norm(&format!("{at}.{name}"), heads.width).map(|norm| vec![norm]);
    let values_are_keys = config.flag("attention_k_eq_v")? && window.is_none();
    let key_and_value = if cache == layer {
        let key = project("k_proj", heads.shared)?;
        let mut value =
            if values_are_keys { key.clone() } else { project("v_proj", heads.shared)? };
        value.push(Step::Norm(model.bare_norm()));
        Some([[key, norm("k_norm")?].concat(), value])
    } else {
        // Some checkpoints keep what a layer with a shared cache never uses.
        model.ignore_tensors(&format!("{at}.k_*"));
        model.ignore_tensors(&format!("{at}.v_*"));
        None
    };
    let kind = if window.is_some() { SLIDING } else { FULL };
    let rope =
        Some(model.rope(Config::new(config.get("rope_parameters")?).get(kind)?, heads.width)?);
    let query = [project("q_proj", heads.count)?, norm("q_norm")?].concat();
    let attention =
        Attention { cache, query, key_and_value, rope, scale: 1.0, window, sinks: None };
    model.attend(&at, heads, attention, has_bias)
}

fn experts(model: &Reader, layer: usize, activation: &[Step]) -> Result<Step> {
    let (config, at) = (&model.config, |name| format!("layers.{layer}.{name}"));
    let (count, width) = (config.size("num_experts")?, config.size("moe_intermediate_size")?);
    let weight = Some(model.tensor(&at("router.scale"), &[model.hidden])?);
    Ok(Step::Experts(Box::new(Experts {
        router: vec![
            Step::Norm(Norm { weight, ..model.bare_norm() }),
            model.router(&at("router.proj"), count, false)?,
            Step::Scale((model.hidden as f64).powf(-0.5)),
        ],
        chosen: config.size("top_k_experts")?,
        is_normalized: true,
        shares: Some(model.tensor(&at("router.per_expert_scale"), &[count])?),
        before: norm(model, layer, "pre_feedforward_layernorm_2")?,
        mlp: model.expert_mlps(&at("experts"), count, width, activation)?,
    })))
}
