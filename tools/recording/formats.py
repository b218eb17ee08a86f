"""The models that `record_formats.py` has other tools convert."""

from recording.checkpoints import (
    CASES,
    DELTA,
    EXPERTS,
    FULL,
    GEMMA2,
    GEMMA3,
    GEMMA4_MOE,
    GEMMA4_SHARED,
    GPT_OSS,
    MINISTRAL3,
    MIXTRAL,
    ORIGINAL,
    QWEN3_5,
    QWEN3_5_MOE,
    QWEN_TOWER,
    SLIDING,
    Settings,
    longrope,
    scaling,
    text,
    wrapped,
)

LLAMA3 = scaling("llama3", 8192, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
LLAMA3 |= dict(rope_theta=5e5, max_position_embeddings=131072)
WIDE_HEADS: Settings = dict(linear_value_head_dim=32)
MXFP4: Settings = dict(quantization_config={"quant_method": "mxfp4"}, swiglu_limit=7.0)
LFM2 = text("lfm2", layer_types=["conv", FULL], block_ff_dim=80, block_multiple_of=32)

# GGUF cannot say every setting, so these keep to what llama.cpp assumes.
GGUF: dict[str, Settings] = {
    "llama": text("llama", **LLAMA3, attention_bias=True),
    "mistral3": wrapped("mistral3", text("ministral3", head_dim=16, **MINISTRAL3), None),
    "mixtral": MIXTRAL | dict(rope_theta=100),
    "smollm3": text("smollm3", num_hidden_layers=4, rope_theta=100),
    "phi3": text("phi3", partial_rotary_factor=0.75, **longrope("longrope", 6)),
    "granite": CASES["granite"].config,
    "qwen2": text("qwen2", **scaling("yarn", factor=4.0)),
    "qwen3": text("qwen3", head_dim=32, tie_word_embeddings=True),
    "qwen3moe": text("qwen3_moe", head_dim=16, **EXPERTS, norm_topk_prob=True),
    "qwen35": text("qwen3_5_text", **DELTA | WIDE_HEADS),
    "qwen35moe": QWEN3_5_MOE | WIDE_HEADS,
    "gemma2": GEMMA2,
    "gemma3": GEMMA3
    | dict(num_hidden_layers=6, sliding_window_pattern=6, query_pre_attn_scalar=16),
    "gemma4": wrapped("gemma4", GEMMA4_SHARED, None),
    "gemma4_moe": wrapped("gemma4", GEMMA4_MOE, None),
    "lfm2": LFM2,
    "gpt-oss": GPT_OSS | scaling("yarn", factor=4.0, truncate=False) | MXFP4,
}


def affine(bits: int, group_size: int) -> Settings:
    return dict(bits=bits, group_size=group_size)


def floating(mode: str) -> Settings:
    return dict(bits=None, group_size=None, mode=mode)


SPELLED_OUT: Settings = dict(rms_norm_eps=1e-5, rope_theta=100, tie_word_embeddings=False)
LAYER_TYPES: Settings = dict(layer_types=[SLIDING, FULL])
MLX_LFM2 = LFM2 | dict(norm_eps=1e-5, conv_bias=False, conv_L_cache=3, block_dim=64, rope_theta=1e6)
MLX_LFM2 |= dict(block_ffn_dim_multiplier=1.0, block_auto_adjust_ff_dim=True)
MLX_QWEN3_5: Settings = dict(linear_conv_kernel_dim=4, rms_norm_eps=1e-6, tie_word_embeddings=False)
MLX_QWEN3_5["rope_parameters"] = dict(
    rope_theta=100, partial_rotary_factor=0.25, rope_type="default"
)

# Each with the arguments of mlx-lm's quantiser.
MLX: dict[str, tuple[Settings, Settings]] = {
    "llama": (text("llama", **SPELLED_OUT), floating("nvfp4")),
    "mistral": (text("mistral", **SPELLED_OUT, sliding_window=None), affine(2, 32)),
    "mixtral": (MIXTRAL | SPELLED_OUT, affine(4, 32)),
    "smollm3": (text("smollm3", **SPELLED_OUT, no_rope_layers=[1, 0]), floating("mxfp8")),
    "phi3": (text("phi3", **SPELLED_OUT, **{ORIGINAL: 128}), affine(3, 64)),
    "granite": (CASES["granite"].config | SPELLED_OUT, affine(5, 32)),
    "qwen2": (text("qwen2", **SPELLED_OUT), floating("mxfp4")),
    "qwen3": (
        text("qwen3", **SPELLED_OUT | dict(tie_word_embeddings=True), head_dim=32),
        affine(4, 64),
    ),
    "qwen3_moe": (
        text("qwen3_moe", **SPELLED_OUT, **EXPERTS, head_dim=16, norm_topk_prob=True)
        | dict(decoder_sparse_step=1, mlp_only_layers=[]),
        affine(4, 32),
    ),
    "qwen3_5": (wrapped("qwen3_5", QWEN3_5 | MLX_QWEN3_5, QWEN_TOWER), affine(6, 32)),
    "qwen3_5_moe": (wrapped("qwen3_5_moe", QWEN3_5_MOE | MLX_QWEN3_5, QWEN_TOWER), affine(4, 32)),
    # mlx-lm has no window for this family.
    "gemma2": (GEMMA2 | dict(sliding_window=64, rms_norm_eps=1e-6), affine(4, 32)),
    "gemma3": (GEMMA3, affine(8, 64)),
    "gemma4": (wrapped("gemma4", GEMMA4_SHARED, None, vocab_size=12), affine(4, 32)),
    "gemma4_moe": (
        wrapped(
            "gemma4",
            GEMMA4_MOE | dict(num_kv_shared_layers=0, final_logit_softcapping=30.0),
            None,
            vocab_size=12,
        ),
        affine(4, 32),
    ),
    "lfm2": (MLX_LFM2, affine(4, 32)),
    "gpt_oss": (
        GPT_OSS | MXFP4 | LAYER_TYPES | SPELLED_OUT | scaling("yarn", factor=4.0),
        affine(8, 32),
    ),
}
