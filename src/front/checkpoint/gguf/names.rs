//! What transformers calls each of GGUF's tensors.

use std::collections::BTreeMap;

use crate::Result;
use crate::base::error::invalid;
use crate::front::checkpoint::Parameter;

type Names = &'static [(&'static str, &'static str)];

const WHOLE_MODEL: Names = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("token_embd_norm", "embedding_norm"),
    ("per_layer_token_embd", "embed_tokens_per_layer"),
    ("per_layer_model_proj", "per_layer_model_projection"),
    ("per_layer_proj_norm", "per_layer_projection_norm"),
];

const USUAL: Names = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.experts.gate_proj"),
    ("ffn_up_exps", "mlp.experts.up_proj"),
    ("ffn_gate_up_exps", "mlp.experts.gate_up_proj"),
    ("ffn_down_exps", "mlp.experts.down_proj"),
];

const GEMMA: Names = &[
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

const QWEN3_5: Names = &[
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

const LFM2: Names = &[
    ("attn_norm", "operator_norm"),
    ("attn_output", "self_attn.out_proj"),
    ("attn_q_norm", "self_attn.q_layernorm"),
    ("attn_k_norm", "self_attn.k_layernorm"),
    ("ffn_norm", "ffn_norm"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_down", "feed_forward.w2"),
    ("ffn_up", "feed_forward.w3"),
    ("shortconv.conv", "conv.conv"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.out_proj", "conv.out_proj"),
];

type Tensors = BTreeMap<String, Parameter>;

pub(super) fn translate(architecture: &str, tensors: Tensors) -> Result<Tensors> {
    let own: Names = match architecture {
        "gemma3" | "gemma4" => GEMMA,
        "qwen35" | "qwen35moe" => QWEN3_5,
        "lfm2" => LFM2,
        "phi3" => &[("ffn_up", "mlp.gate_up_proj")],
        "gpt-oss" => &[("attn_sinks.weight", "self_attn.sinks"), ("ffn_gate_inp", "mlp.router")],
        _ => &[],
    };
    let mut renamed = Tensors::new();
    for (name, tensor) in tensors {
        let new = match name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
            Some((layer, rest)) => find(own, rest)
                .or_else(|| find(USUAL, rest))
                .map(|new| format!("model.layers.{layer}.{new}")),
            None if name == "output.weight" => Some("lm_head.weight".into()),
            None => find(WHOLE_MODEL, &name).map(|new| format!("model.{new}")),
        };
        let new = new.filter(|new| !renamed.contains_key(new));
        let new =
            new.ok_or_else(|| invalid!("the tensor {name:?} has no place in {architecture}"))?;
        renamed.insert(new.clone(), Parameter { name: new.into(), ..tensor });
    }
    Ok(renamed)
}

fn find(names: Names, name: &str) -> Option<String> {
    names.iter().find_map(|(old, new)| {
        let ending = name.strip_prefix(old).filter(|end| ["", ".weight", ".bias"].contains(end))?;
        Some(format!("{new}{ending}"))
    })
}
