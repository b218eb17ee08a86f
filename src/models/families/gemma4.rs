//! Gemma 4: Gemma 3 with inputs for each layer, shared caches, wider global heads, and experts
//! beside the MLP.

use super::prelude::*;

use super::gemma3::{self, norm};

pub(super) const FAMILY: Family = Family {
    types: &["gemma4_text"],
    wrappers: &["gemma4"],
    spellings: "",
    defaults: r#"{"vocab_size": 262144, "num_hidden_layers": 30, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-06, "sliding_window": 512,
        "global_head_dim": 512, "vocab_size_per_layer_input": 262144,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
        "rope_theta": 1000000.0}}}"#,
    load,
    gguf: Gguf { architecture: "gemma4", names: GGUF_NAMES, translate: from_gguf, ..Gguf::USUAL },
};

/// The same layers, with no inputs of their own.
pub(super) const UNIFIED: Family = Family {
    types: &["gemma4_unified_text"],
    wrappers: &["gemma4_unified"],
    spellings: "",
    defaults: r#"{"head_dim": 256, "global_head_dim": 512, "num_key_value_heads": 4,
        "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-06, "sliding_window": 1024,
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000.0},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25,
        "rope_theta": 1000000.0}}}"#,
    gguf: Gguf::USUAL,
    ..FAMILY
};

const GGUF_NAMES: Names = &[
    ("per_layer_token_embd", "embed_tokens_per_layer"),
    ("per_layer_model_proj", "per_layer_model_projection"),
    ("per_layer_proj_norm", "per_layer_projection_norm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
    ("pre_ffw_norm_2", "pre_feedforward_layernorm_2"),
    ("post_ffw_norm_1", "post_feedforward_layernorm_1"),
    ("post_ffw_norm_2", "post_feedforward_layernorm_2"),
    ("inp_gate", "per_layer_input_gate"),
    ("proj", "per_layer_projection"),
    ("post_norm", "post_per_layer_input_norm"),
    ("layer_output_scale.weight", "layer_scalar"),
    ("ffn_gate_inp.scale", "router.scale"),
    ("ffn_down_exps.scale", "router.per_expert_scale"),
    ("ffn_gate_inp", "router.proj"),
    ("ffn_gate_exps", "experts.gate_proj"),
    ("ffn_up_exps", "experts.up_proj"),
    ("ffn_gate_up_exps", "experts.gate_up_proj"),
    ("ffn_down_exps", "experts.down_proj"),
];

const INPUT_WIDTH: &str = "hidden_size_per_layer_input";

struct Body {
    layers: Vec<GemmaLayer>,
    inputs: Option<LayerInputs>,
    /// The last layer that writes a cache.
    last_writer: usize,
    activation: Activation,
}

struct GemmaLayer {
    block: Block,
    /// The gate on its own input, the way back from that, and the norm after it.
    input: Option<(Linear, Linear, Norm)>,
    scalar: Parameter,
}

/// Makes a head of features for each layer.
struct LayerInputs {
    table: Embedding,
    projection: Linear,
    norm: Norm,
    width: usize,
}

/// The MLP and the experts side by side, each between norms.
struct Mixture {
    mlp: GatedMlp,
    experts: Experts,
    /// Before and after the MLP, and after the experts.
    norms: [Norm; 3],
}

struct Router(Norm, Linear, f64);

impl Layer for Body {
    fn forward(&self, b: &Ops, mut x: Tensor, call: &Call) -> Result<Tensor> {
        let inputs = self.inputs.forward(b, x, call)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let call = &Call { rows: call.rows.filter(|_| index >= self.last_writer), ..*call };
            x = layer.block.forward(b, x, call)?;
            if let Some((gate, back, norm)) = &layer.input {
                let own = call.cut(b, b.select(inputs, 2, index.into())?)?;
                let gated = b.mul(self.activation.apply(b, gate.forward(b, x, call)?)?, own)?;
                x = b.add(x, norm.forward(b, back.forward(b, gated, call)?, call)?)?;
            }
            x = b.mul(x, call.table(b, &layer.scalar)?)?;
        }
        Ok(x)
    }
}

impl Layer for LayerInputs {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let tokens = call.tokens.ok_or_else(|| invalid!("the layers' inputs need tokens"))?;
        let hidden = b.size(x, 2)?.upper_bound() as f64;
        let projected = b.scale(self.projection.forward(b, x, call)?, hidden.powf(-0.5))?;
        let projected = self.norm.forward(b, split_heads(b, projected, self.width)?, call)?;
        let stored = b.scale(self.table.forward(b, tokens, call)?, (self.width as f64).sqrt())?;
        b.scale(b.add(projected, split_heads(b, stored, self.width)?)?, 0.5f64.sqrt())
    }
}

impl Layer for Mixture {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let norm = |which: usize, x| self.norms[which].forward(b, x, call);
        let dense = norm(1, self.mlp.forward(b, norm(0, x)?, call)?)?;
        b.add(dense, norm(2, self.experts.forward(b, x, call)?)?)
    }
}

impl Layer for Router {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        b.scale(self.1.forward(b, self.0.forward(b, x, call)?, call)?, self.2)
    }
}

fn load(model: &Reader) -> Result<Decoder> {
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
    model.rename(".experts.switch_glu.", ".experts.")?;
    let layer = |layer: usize| {
        let (at, norm) = (|name| format!("layers.{layer}.{name}"), |name| norm(model, layer, name));
        let is_of_its_type = |&other: &usize| windows[other] == windows[layer];
        let cache = (0..first_shared.min(layer + 1)).rfind(is_of_its_type);
        let cache = cache.ok_or_else(|| invalid!("layer {layer} has no earlier cache to share"))?;
        let attention = attention(model, layer, cache, windows[layer])?;
        let is_double = cache != layer && config.flag("use_double_wide_mlp")?;
        let mlp = model.mlp_at(&at("mlp"), width << usize::from(is_double), activation, false)?;
        let block = if config.flag("enable_moe_block")? {
            let norms = [
                norm("pre_feedforward_layernorm")?,
                norm("post_feedforward_layernorm_1")?,
                norm("post_feedforward_layernorm_2")?,
            ];
            let mixture = Mixture { mlp, experts: experts(model, layer, activation)?, norms };
            let after =
                |name, part| norm(name).map(|after| Residual { after: Some(after), ..part });
            Block(vec![
                after(
                    "post_attention_layernorm",
                    Residual::new(norm("input_layernorm")?, attention),
                )?,
                after("post_feedforward_layernorm", Residual::new(None, mixture))?,
            ])
        } else {
            gemma3::block(model, layer, attention, mlp)?
        };
        let input = input_width.map(|width| -> Result<_> {
            let gate = model.linear(&at("per_layer_input_gate"), [hidden, width], false)?;
            let back = model.linear(&at("per_layer_projection"), [width, hidden], false)?;
            Ok((gate, back, norm("post_per_layer_input_norm")?))
        });
        let scalar = model.tensor(&at("layer_scalar"), &[1])?;
        Ok(GemmaLayer { block, input: input.transpose()?, scalar })
    };
    let inputs = input_width.map(|width| layer_inputs(model, width)).transpose()?;
    let layers = (0..count).map(layer).collect::<Result<_>>()?;
    gemma3::scaled(
        model,
        model.decoder_of(Body { layers, inputs, last_writer: first_shared - 1, activation })?,
    )
}

fn layer_inputs(model: &Reader, width: usize) -> Result<LayerInputs> {
    let (rows, all) = (model.config.size("vocab_size_per_layer_input")?, model.layer_count * width);
    ensure!(
        rows >= model.embedding.0.shape()[0],
        invalid!("\"vocab_size_per_layer_input\" leaves some tokens without inputs")
    );
    Ok(LayerInputs {
        table: Weights::embedding(model, "embed_tokens_per_layer", [rows, all])?,
        projection: model.linear("per_layer_model_projection", [model.hidden, all], false)?,
        norm: model.norm("per_layer_projection_norm", width)?,
        width,
    })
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

fn attention(
    model: &Reader,
    layer: usize,
    cache: usize,
    window: Option<usize>,
) -> Result<Attention> {
    let (config, heads, hidden) =
        (&model.config, heads(model, layer, window.is_none())?, model.hidden);
    let (at, has_bias) = (format!("layers.{layer}.self_attn"), config.flag("attention_bias")?);
    let linear = |name, sizes| model.linear(&format!("{at}.{name}"), sizes, has_bias);
    let norm = |name| model.norm(&format!("{at}.{name}"), heads.width).map(Some);
    let ([queries, keys, _], values_are_keys) =
        (heads.widths(), config.flag("attention_k_eq_v")? && window.is_none());
    let query = linear("q_proj", [hidden, queries])?;
    let (inputs, key_norm) = if cache == layer {
        let key = linear("k_proj", [hidden, keys])?;
        let value = if values_are_keys { key.clone() } else { linear("v_proj", [hidden, keys])? };
        (Projections::Apart([query, key, value]), norm("k_norm")?)
    } else {
        // Some checkpoints keep what a layer with a shared cache never uses.
        model.ignore(&format!("{at}.k_*"));
        model.ignore(&format!("{at}.v_*"));
        (Projections::Shared(query), None)
    };
    let kind = if window.is_some() { SLIDING } else { FULL };
    let rope =
        model.whole_rope(Config::new(config.get("rope_parameters")?).get(kind)?, heads.width)?;
    let norms =
        [norm("q_norm")?, key_norm, Some(Norm { epsilon: model.epsilon, ..Norm::default() })];
    let output = linear("o_proj", [queries, hidden])?;
    let attention = Attention::new(&format!("layers.{cache}.self_attn"), heads, inputs, output);
    Ok(Attention { norms, rope: Some(rope), scale: 1.0, window, ..attention })
}

fn experts(model: &Reader, layer: usize, activation: Activation) -> Result<Experts> {
    let (config, hidden, at) =
        (&model.config, model.hidden, |name| format!("layers.{layer}.{name}"));
    let (count, width) = (config.size("num_experts")?, config.size("moe_intermediate_size")?);
    let weight = Some(model.tensor(&at("router.scale"), &[hidden])?);
    let router = Router(
        Norm { weight, epsilon: model.epsilon, ..Norm::default() },
        model.router(&at("router.proj"), [hidden, count], false)?,
        (hidden as f64).powf(-0.5),
    );
    let mlps = model.expert_mlps(&at("experts"), [count, hidden, width], activation)?;
    let mut experts = Experts::new(router, config.size("top_k_experts")?, mlps);
    experts.shares = Some(model.tensor(&at("router.per_expert_scale"), &[count])?);
    experts.norm = Some(norm(model, layer, "pre_feedforward_layernorm_2")?);
    Ok(experts)
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    gemma3::local_layers_from_gguf(it)?;
    it.copy(
        "attention.shared_kv_layers=num_kv_shared_layers attention.key_length_swa=head_dim \
             embedding_length_per_layer_input=hidden_size_per_layer_input expert_count=num_experts \
             expert_used_count=top_k_experts expert_feed_forward_length=moe_intermediate_size",
    )?;
    let local = it.from.size("attention.key_length_swa")?;
    it.from.expect("attention.value_length_swa", local)?;
    it.from.expect("rope.dimension_count_swa", local)?;
    let slides: Vec<bool> = it.from.get("attention.sliding_window_pattern")?;
    let (heads, widths) =
        (it.by_layer("attention.head_count_kv")?, it.by_layer("feed_forward_length")?);
    let global = it.head_width()?;
    let layers = slides.iter().zip(&heads).enumerate().map(|(layer, (&slides, heads))| {
        let width = if slides { local } else { global };
        (layer.to_string(), json!({"head_dim": width, "num_key_value_heads": heads}))
    });
    it.set("per_layer_config", Settings::from_iter(layers));
    it.set("num_key_value_heads", heads[0]);
    let kind = |&slides: &bool| if slides { SLIDING } else { FULL };
    it.set("layer_types", Vec::from_iter(slides.iter().map(kind)));
    it.set("intermediate_size", widths[0]);
    it.set("use_double_wide_mlp", widths[0] != widths[widths.len() - 1]);
    it.set("enable_moe_block", it.has("ffn_gate_inp.weight"));
    let first_global = slides.iter().position(|slides| !slides).unwrap_or(0);
    it.set("attention_k_eq_v", !it.has(&format!("blk.{first_global}.attn_v.weight")));
    let rows = it.tensors.get("per_layer_token_embd.weight").map(|table| table.shape()[0]);
    it.set("vocab_size_per_layer_input", rows);
    Ok(())
}
