"""The configurations that `record_checkpoints.py` records, each a config.json at a small size."""

from dataclasses import dataclass
from typing import Any

Settings = dict[str, Any]
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
ORIGINAL = "original_max_position_embeddings"


@dataclass
class Case:
    config: Settings
    # Whether transformers rewrites the configuration in its own spelling.
    is_resaved: bool = False
    # Whether tensors keep the names that they have in memory: stacked experts, new prefixes.
    has_new_names: bool = False


def text(kind: str, **settings: Any) -> Settings:
    sizes = dict(vocab_size=12, hidden_size=64, intermediate_size=64, num_hidden_layers=2)
    heads = dict(num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=128)
    tokens = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
    return {"model_type": kind} | sizes | heads | tokens | settings


def wrapped(kind: str, inner: Settings, vision: Settings | None, **settings: Any) -> Settings:
    return {"model_type": kind, "text_config": inner, "vision_config": vision} | settings


def scaling(kind: str, length: int = 32, **settings: Any) -> Settings:
    return {"rope_scaling": {"type": kind, ORIGINAL: length} | settings, "rope_theta": 100}


def longrope(kind: str, pairs: int) -> Settings:
    factors = dict(short_factor=[1 + n / 2 for n in range(pairs)], long_factor=[9.0] * pairs)
    return {ORIGINAL: 32, "rope_scaling": {"type": kind} | factors}


LLAMA3 = scaling("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
BIASES: Settings = dict(attention_bias=True, mlp_bias=True)
EXPERTS: Settings = dict(num_experts=6, num_experts_per_tok=4, moe_intermediate_size=32)
QWEN_WINDOW: Settings = dict(use_sliding_window=True, sliding_window=5, max_window_layers=1)
DELTA: Settings = dict(
    head_dim=32,
    linear_key_head_dim=32,
    linear_value_head_dim=16,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    full_attention_interval=2,
)
QWEN3_5 = text("qwen3_5_text", **DELTA, attn_output_gate=True, mlp_only_layers=[])
QWEN3_5 |= dict(mtp_num_hidden_layers=1, mamba_ssm_dtype="float32")
QWEN3_5["rope_parameters"] = dict(rope_theta=100, mrope_section=[2, 1, 1], mrope_interleaved=True)
QWEN3_5_MOE = text("qwen3_5_moe_text", **DELTA, **EXPERTS, shared_expert_intermediate_size=64)
MIXTRAL = text("mixtral", num_local_experts=6, num_experts_per_tok=4, intermediate_size=32)
GEMMA2 = text("gemma2", head_dim=16, sliding_window=5, query_pre_attn_scalar=16)
GEMMA2 |= dict(attn_logit_softcapping=1.5, final_logit_softcapping=2.0)
GEMMA3 = text("gemma3_text", head_dim=16, sliding_window=5, sliding_window_pattern=2)
GEMMA3 |= dict(query_pre_attn_scalar=96, rope_local_base_freq=50, rope_theta=900)
GEMMA3["rope_scaling"] = dict(rope_type="linear", factor=8.0)
GEMMA4 = text("gemma4_text", head_dim=16, global_head_dim=32, sliding_window=5)
GEMMA4 |= dict(layer_types=[SLIDING, FULL], hidden_size_per_layer_input=0)
GEMMA4_SHARED = GEMMA4 | dict(num_hidden_layers=4, layer_types=[SLIDING, FULL] * 2)
GEMMA4_SHARED |= dict(num_kv_shared_layers=2, use_double_wide_mlp=True, final_logit_softcapping=2.0)
GEMMA4_SHARED |= dict(hidden_size_per_layer_input=32, vocab_size_per_layer_input=12)
GEMMA4_MOE = GEMMA4 | dict(enable_moe_block=True, num_experts=6, top_k_experts=4)
GEMMA4_MOE |= dict(moe_intermediate_size=32, attention_k_eq_v=True, num_global_key_value_heads=1)
GEMMA4_UNIFIED = text("gemma4_unified_text", head_dim=16, global_head_dim=32, sliding_window=5)
LFM2 = text("lfm2", full_attn_idxs=[1], block_ff_dim=80, block_multiple_of=32, block_dim=64)
LFM2 |= dict(block_use_swiglu=True, use_pos_enc=True, num_heads=4, conv_use_xavier_init=True)
GPT_OSS = text("gpt_oss", head_dim=16, sliding_window=5, num_local_experts=6, swiglu_limit=1.5)
GPT_OSS |= dict(experts_per_token=4, initial_context_length=32)
TOWER: Settings = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1)
TOWER |= dict(num_attention_heads=2, image_size=16, patch_size=4)
QWEN_TOWER: Settings = dict(depth=1, hidden_size=8, intermediate_size=8, num_heads=2)
QWEN_TOWER |= dict(out_hidden_size=64, patch_size=2, num_position_embeddings=4)
MAMBA: Settings = dict(mamba_n_heads=8, mamba_d_state=8, shared_intermediate_size=32)
GRANITE4 = text("granitemoehybrid", **MAMBA, layer_types=["mamba", "attention"], logits_scaling=2.0)
GRANITE4 |= dict(residual_multiplier=0.5, attention_multiplier=0.2, intermediate_size=32)
LFM2_MOE = text("lfm2_moe", **EXPERTS, layer_types=["conv", FULL], num_dense_layers=1)
PHIMOE = text("phimoe", num_local_experts=6, intermediate_size=32, router_jitter_noise=0.2)
PHIMOE |= dict(attention_bias=True, lm_head_bias=True, sliding_window=5, **longrope("longrope", 8))
PHIMOE["rope_scaling"] |= {"short_mscale": 1.2, "long_mscale": 1.3, ORIGINAL: 32}
GPT2: Settings = dict(
    model_type="gpt2", vocab_size=12, n_embd=64, n_layer=2, n_head=4, n_positions=128
)
MINISTRAL3 = scaling("yarn", factor=4.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)

CASES = {
    "llama": Case(text("llama", **LLAMA3, tie_word_embeddings=True), is_resaved=True),
    "llama_biases": Case(text("llama", **BIASES, head_dim=8, hidden_act="gelu")),
    "llama_dynamic": Case(text("llama", rope_scaling={"type": "dynamic", "factor": 2.0})),
    "llama_yarn": Case(text("llama", **scaling("yarn", factor=4.0, mscale=2, mscale_all_dim=0.5))),
    "llava": Case(wrapped("llava", text("llama", max_sequence_length=128), TOWER)),
    "mistral": Case(text("mistral", sliding_window=5), is_resaved=True),
    "mistral_window_of_1": Case(
        text("mistral", head_dim=16, sliding_window=1, layer_types=[SLIDING, FULL])
    ),
    "mistral3": Case(wrapped("mistral3", text("mistral", sliding_window=None), TOWER)),
    "ministral3": Case(text("ministral3", head_dim=16, **MINISTRAL3)),
    "mixtral": Case(MIXTRAL | dict(sliding_window=5, router_jitter_noise=0.1)),
    "mixtral_stacked": Case(MIXTRAL, True, True),
    "smollm3": Case(text("smollm3", no_rope_layers=[1, 0], rope_theta=100), is_resaved=True),
    "smollm3_window": Case(text("smollm3", no_rope_layer_interval=2, **QWEN_WINDOW, **BIASES)),
    "phi3": Case(text("phi3", sliding_window=20, **longrope("su", 8))),
    "phi4": Case(text("phi3", partial_rotary_factor=0.75, **longrope("longrope", 6)), True),
    "granite": Case(
        text("granite", embedding_multiplier=3, residual_multiplier=0.5, **BIASES)
        | dict(logits_scaling=2.0, attention_multiplier=0.2)
    ),
    "qwen2": Case(text("qwen2", **QWEN_WINDOW, **scaling("yarn", factor=4.0))),
    "qwen3": Case(text("qwen3", head_dim=32, sliding_window=3, tie_word_embeddings=True)),
    "qwen3_moe": Case(
        text("qwen3_moe", **EXPERTS, norm_topk_prob=True, mlp_only_layers=[0])
        | dict(use_qk_norm=True, qkv_bias=False, shared_expert_intermediate_size=0)
    ),
    "qwen3_moe_stacked": Case(text("qwen3_moe", **EXPERTS, **QWEN_WINDOW), True, True),
    "qwen3_5": Case(wrapped("qwen3_5", QWEN3_5, QWEN_TOWER)),
    "qwen3_5_text": Case(QWEN3_5 | dict(linear_conv_kernel_dim=2, attention_bias=True), True),
    "qwen3_5_moe": Case(wrapped("qwen3_5_moe", QWEN3_5_MOE, QWEN_TOWER), True, True),
    "gemma2": Case(GEMMA2 | dict(query_pre_attn_scalar=6)),
    "gemma2_uncapped": Case(GEMMA2 | dict(attn_logit_softcapping=None), is_resaved=True),
    "gemma3": Case(wrapped("gemma3", GEMMA3, TOWER, mm_tokens_per_image=4)),
    "gemma3_text": Case(GEMMA3 | dict(final_logit_softcapping=2.0), is_resaved=True),
    "gemma4": Case(wrapped("gemma4", GEMMA4_SHARED, None)),
    "gemma4_moe": Case(GEMMA4_MOE | dict(use_bidirectional_attention="vision")),
    "gemma4_text": Case(GEMMA4 | dict(attention_k_eq_v=True, num_global_key_value_heads=1), True),
    "gemma4_unified": Case(wrapped("gemma4_unified", GEMMA4_UNIFIED, None)),
    "lfm2": Case(LFM2),
    "lfm2_vl": Case(wrapped("lfm2_vl", LFM2 | dict(conv_bias=True, conv_L_cache=4), TOWER), True),
    "granite4": Case(GRANITE4 | dict(num_local_experts=6, num_experts_per_tok=4)),
    "granite4_dense": Case(
        GRANITE4 | dict(num_local_experts=0, position_embedding_type="rope", mamba_n_groups=2), True
    ),
    "gemma": Case(text("gemma", head_dim=16, hidden_act="gelu", internal_version="1.2")),
    "qwen2_moe": Case(
        text("qwen2_moe", **EXPERTS, **QWEN_WINDOW, shared_expert_intermediate_size=32)
    ),
    "lfm2_moe": Case(LFM2_MOE | dict(routed_scaling_factor=1.5)),
    "olmo2": Case(text("olmo2")),
    "olmo3": Case(
        text(
            "olmo3",
            sliding_window=5,
            layer_types=[SLIDING, FULL],
            **scaling("yarn", factor=4.0, rope_type="yarn"),
        )
    ),
    "phimoe": Case(PHIMOE),
    "stablelm": Case(text("stablelm", use_qkv_bias=True)),
    "stablelm_parallel": Case(
        text("stablelm", qk_layernorm=True, use_parallel_residual=True), True
    ),
    "gpt2": Case(GPT2 | dict(scale_attn_by_inverse_layer_idx=True)),
    "gpt_oss": Case(GPT_OSS | scaling("yarn", factor=4.0, truncate=False), is_resaved=True),
    "gpt_oss_mxfp4": Case(GPT_OSS | dict(quantization_config={"quant_method": "mxfp4"})),
}
