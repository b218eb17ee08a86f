//! Qwen 3.5 and its mixture of experts: gated delta rules between layers of gated attention.

use super::prelude::*;
use crate::Array;
use crate::weights::Weight;

pub(super) const FAMILY: Family = Family {
    types: &["qwen3_5_text"],
    wrappers: &["qwen3_5"],
    spellings: "",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-06, "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25, "head_dim": 256, "max_position_embeddings": 32768,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "num_experts": 256}"#,
    load: |model| decoder(model, |layer, activation| model.mlp(layer, activation, false)),
    gguf: Gguf { architecture: "qwen35", names: GGUF_NAMES, translate: from_gguf, ..Gguf::USUAL },
};

pub(super) const MIXTURE: Family = Family {
    types: &["qwen3_5_moe_text"],
    wrappers: &["qwen3_5_moe"],
    spellings: ".switch_mlp.=.experts.",
    load: load_mixture,
    gguf: Gguf { architecture: "qwen35moe", translate: mixture_from_gguf, ..FAMILY.gguf },
    ..FAMILY
};

const GGUF_NAMES: Names = &[
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_a", "linear_attn.A_log"),
    ("ssm_dt.bias", "linear_attn.dt_bias"),
    ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_norm", "linear_attn.norm"),
    ("ssm_out", "linear_attn.out_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
];

struct LinearAttention {
    /// For queries, keys and values; rates; times; and the gate.
    inputs: [Linear; 4],
    convolution: CausalConvolution,
    activation: Activation,
    rule: DeltaRule,
    norm: Norm,
    output: Linear,
}

impl Layer for LinearAttention {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let [mixed, rate, time, gate] = self.inputs.each_ref().map(|it| it.forward(b, x, call));
        let mixed = self.activation.apply(b, self.convolution.forward(b, mixed?, call)?)?;
        let heads = self.rule.forward(b, [mixed, b.sigmoid(rate?)?, time?], call)?;
        let joined = b.merge(self.norm.forward(b, call.cut(b, heads)?, call)?, 2..4)?;
        self.output.forward(b, b.mul(joined, b.silu(call.cut(b, gate?)?)?)?, call)
    }
}

fn load_mixture(model: &Reader) -> Result<Decoder> {
    model.config.ignore("intermediate_size");
    model.config.expect("norm_topk_prob", true)?;
    model.config.expect("decoder_sparse_step", 1)?;
    decoder(model, |layer, activation| super::qwen2_moe::mixture(model, layer, activation, true))
}

fn decoder<M: Layer + 'static>(
    model: &Reader,
    mlp: impl Fn(usize, Activation) -> Result<M>,
) -> Result<Decoder> {
    let (config, heads) = (&model.config, model.heads()?);
    // The layers that draft further tokens are not run.
    config.ignore("mtp_* mamba_ssm_dtype linear_* attention_bias");
    model.ignore("mtp.*");
    config.expect("attn_output_gate", true)?;
    config.expect("output_gate_type", "swish")?;
    config.expect("mlp_only_layers", Vec::<i64>::new())?;
    // mlx-lm adds the 1 to the norms when it turns the convolutions.
    let taps = |layer| model.shape(&format!("layers.{layer}.linear_attn.conv1d.weight"));
    if !(0..model.layer_count).filter_map(taps).any(|shape| matches!(*shape, [_, (2..), 1])) {
        model.add_one_to_norms();
    }
    let rope = model.partial_rope(Rope::settings(config)?, heads.width)?;
    let (activation, interval) =
        (model.activation("hidden_act")?, config.size("full_attention_interval")?);
    let is_linear =
        model.layers_of_type("linear_attention", |layer| (layer + 1) % interval != 0)?;
    model.decoder(|layer| {
        let mlp = mlp(layer, activation)?;
        match is_linear[layer] {
            true => model.block(layer, linear_attention(model, layer, activation)?, mlp),
            false => model.block(layer, gated_attention(model, layer, heads, &rope)?, mlp),
        }
    })
}

fn gated_attention(model: &Reader, layer: usize, heads: Heads, rope: &Rope) -> Result<Attention> {
    let (at, has_bias) =
        (format!("layers.{layer}.self_attn"), model.config.flag("attention_bias")?);
    let linear = |name, sizes| model.linear(&format!("{at}.{name}"), sizes, has_bias);
    let norm = |name| model.norm(&format!("{at}.{name}"), heads.width).map(Some);
    let ([queries, keys, _], hidden) = (heads.widths(), model.hidden);
    let inputs = [
        linear("q_proj", [hidden, 2 * queries])?,
        linear("k_proj", [hidden, keys])?,
        linear("v_proj", [hidden, keys])?,
    ];
    let attention = Attention::new(
        &at,
        heads,
        Projections::Apart(inputs),
        linear("o_proj", [queries, hidden])?,
    );
    let norms = [norm("q_norm")?, norm("k_norm")?, None];
    Ok(Attention { norms, rope: Some(rope.clone()), is_gated: true, ..attention })
}

fn linear_attention(
    model: &Reader,
    layer: usize,
    activation: Activation,
) -> Result<LinearAttention> {
    let (at, size) = (
        |name: &str| format!("layers.{layer}.linear_attn.{name}"),
        |name| model.config.size(&format!("linear_{name}")),
    );
    let (key_heads, key_width) = (size("num_key_heads")?, size("key_head_dim")?);
    let (heads, value_width) = (size("num_value_heads")?, size("value_head_dim")?);
    let (values, taps) = (heads * value_width, size("conv_kernel_dim")?);
    let all = 2 * key_heads * key_width + values;
    let input =
        |name, width| model.linear(&at(&format!("in_proj_{name}")), [model.hidden, width], false);
    let (time_bias, log_decay) =
        (model.tensor(&at("dt_bias"), &[heads])?, model.tensor(&at("A_log"), &[heads])?);
    Ok(LinearAttention {
        inputs: [input("qkv", all)?, input("b", heads)?, input("a", heads)?, input("z", values)?],
        convolution: model.causal_convolution(&at("conv1d"), [all, taps], false)?,
        activation,
        rule: DeltaRule { key_heads, key_width, value_width, time_bias, log_decay },
        // This norm alone adds nothing to its weight.
        norm: model.rms_norm(&at("norm"), value_width, model.epsilon)?,
        output: model.linear(&at("out_proj"), [values, model.hidden], false)?,
    })
}

fn mixture_from_gguf(it: &mut Translation) -> Result<()> {
    from_gguf(it)?;
    super::qwen3::experts_from_gguf(it)?;
    it.copy("expert_shared_feed_forward_length=shared_expert_intermediate_size")?;
    it.change(&["ffn_gate_inp_shexp"], |tensor| tensor.with_rows(&[1]))
}

fn from_gguf(it: &mut Translation) -> Result<()> {
    it.copy(
        "ssm.conv_kernel=linear_conv_kernel_dim ssm.state_size=linear_key_head_dim \
         ssm.group_count=linear_num_key_heads ssm.time_step_rank=linear_num_value_heads \
         full_attention_interval=full_attention_interval",
    )?;
    it.from.ignore("rope.dimension_sections");
    it.set("partial_rotary_factor", 1);
    let (keys, values) = (it.from.size("ssm.group_count")?, it.from.size("ssm.time_step_rank")?);
    it.set("linear_value_head_dim", it.from.size("ssm.inner_size")? / values);
    // The last layers may only draft further tokens.
    let all = it.from.size("block_count")?;
    let count = all.saturating_sub(it.from.or("nextn_predict_layers", 0)?);
    it.set("num_hidden_layers", count);
    let layer = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
    it.tensors.retain(|name, _| layer(name).is_none_or(|layer| !(count..all).contains(&layer)));
    it.change(&["ssm_a"], |rates| {
        let is_plain = rates.shape() == [values] && values <= 1 << 16 && rates.packing.is_none();
        ensure!(is_plain, invalid!("it is not a float for each of {values} heads"));
        let logs = Vec::from_iter(rates.data.floats(0..values)?.iter().map(|rate| (-rate).ln()));
        Ok(Parameter {
            data: Weight::from_array(Array::from_slice(&[values], &logs)?),
            ..rates.clone()
        })
    })?;
    if keys == values {
        return Ok(());
    }
    // Value heads take turns among the key heads there, and stay with each one here.
    let reorder = |table: &Weight, axis| regroup(table, axis, [values / keys, keys], None);
    let start = 2 * keys * it.from.size("ssm.state_size")?;
    it.change(&["attn_qkv", "ssm_conv1d"], |tensor| {
        tensor.map_rows(|table| {
            let rest = table.slice(0, start, table.shape()[0].saturating_sub(start))?;
            Weight::concat(vec![table.slice(0, 0, start)?, reorder(&rest, 0)?])
        })
    })?;
    // A head is whole words and whole groups, or else the sizes do not divide.
    it.change(&["ssm_out"], |it| it.map_rows(|table| reorder(table, table.shape().len() - 1)))?;
    let by_head = ["attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"];
    it.change(&by_head, |tensor| tensor.map_rows(|table| reorder(table, 0)))
}
