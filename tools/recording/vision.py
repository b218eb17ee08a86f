"""The models that `record_vision.py` records, each at a small size."""

from dataclasses import dataclass, field
from typing import Any

from recording import checkpoints as base
from recording.checkpoints import Settings, text, wrapped

# The tokens from this one on are for images.
WORDS = 9
START, END, FEATURE = 9, 10, 11


@dataclass
class Sight:
    config: Settings
    size: list[int]
    # What the processor writes for an image.
    tokens: list[int]
    processor: str
    # Its saved settings, and those of the call.
    settings: Settings = field(default_factory=dict)
    call: Settings = field(default_factory=lambda: {"do_resize": False})
    # How the tokenizer spells START and END.
    added: list[str] = field(default_factory=list)
    # The input that marks the features.
    has_types: str = ""
    has_new_names: bool = False


def framed(features: int) -> list[int]:
    return [START, *[FEATURE] * features, END]


def qwen(kind: str, inner: Settings, tower: Settings, size: list[int], **more: Any) -> Sight:
    ids = dict(vision_start_token_id=START, vision_end_token_id=END, image_token_id=FEATURE)
    config = wrapped(kind, inner, tower, **ids)
    if kind == "qwen2_5_vl":
        config = inner | ids | {"vision_config": tower}
    tokens = framed(size[0] * size[1] // 16)
    settings = dict(patch_size=2, image_mean=[0.4, 0.5, 0.6], image_std=[0.3, 0.5, 0.4])
    return Sight(config, size, tokens, "Qwen2VLImageProcessor", settings, has_types=TYPES, **more)


def gemma4(inner: Settings, **settings: Any) -> Sight:
    tower = TOWER | dict(head_dim=8, num_key_value_heads=1, pooling_kernel_size=2, patch_size=2)
    del tower["image_size"]
    tower |= dict(position_embedding_size=8, **settings)
    ids = dict(boi_token_id=START, eoi_token_id=END, image_token_id=FEATURE)
    call = dict(do_resize=False, patch_size=2, pooling_kernel_size=2, max_soft_tokens=70)
    config = wrapped("gemma4", inner, tower, **ids)
    return Sight(config, [8, 12], framed(6), "Gemma4ImageProcessor", {}, call, has_types=TYPES)


def idefics3(kind: str, processor: str) -> Sight:
    config = wrapped(kind, text("llama"), TOWER, image_token_id=FEATURE)
    call = dict(do_resize=False, do_image_splitting=False, max_image_size={"longest_edge": 16})
    tokens, added = [START, END, *[FEATURE] * 4, START], [EDGE, "<global-img>"]
    return Sight(config, [16, 16], tokens, processor, {}, call, added)


def llava(tower: str, features: int, **settings: Any) -> Sight:
    vision = TOWER | dict(model_type=tower, patch_size=8)
    config = wrapped("llava", text("llama"), vision, image_token_index=FEATURE, **settings)
    call = dict(do_resize=False, do_center_crop=False)
    return Sight(config, [16, 16], [FEATURE] * features, "CLIPImageProcessor", {}, call)


TYPES, EDGE = "mm_token_type_ids", "<fake_token_around_image>"
TOWER = base.TOWER | dict(hidden_size=32, intermediate_size=32, num_hidden_layers=2)
QWEN3_TOWER = base.QWEN_TOWER | dict(depth=3, hidden_size=32, num_position_embeddings=9)
QWEN3_DEEP = QWEN3_TOWER | dict(deepstack_visual_indexes=[0, 2])
QWEN3_ROPE: Settings = dict(rope_type="default", mrope_section=[4, 2, 2], mrope_interleaved=True)
QWEN3_VL: Settings = dict(head_dim=16, rope_theta=100, rope_scaling=QWEN3_ROPE, num_hidden_layers=3)
QWEN2_5_TOWER = base.QWEN_TOWER | dict(depth=2, hidden_size=32, window_size=8)
QWEN2_5_TOWER |= dict(fullatt_block_indexes=[1])
del QWEN2_5_TOWER["num_position_embeddings"]
QWEN2_5 = text("qwen2_5_vl", rope_theta=100)
QWEN2_5["rope_scaling"] = dict(type="mrope", mrope_section=[2, 3, 3])
GEMMA3_IDS = dict(boi_token_index=START, eoi_token_index=END, image_token_index=FEATURE)
SIGLIP2 = TOWER | dict(num_patches=25, patch_size=2, vision_use_head=False)
del SIGLIP2["image_size"]

CASES = {
    "idefics3": idefics3("idefics3", "Idefics3ImageProcessor"),
    "smolvlm": idefics3("smolvlm", "Idefics3ImageProcessor"),
    "gemma3": Sight(
        wrapped("gemma3", base.GEMMA3, TOWER, mm_tokens_per_image=4, **GEMMA3_IDS),
        [16, 16],
        framed(4),
        "Gemma3ImageProcessor",
        has_types="token_type_ids",
    ),
    "qwen3_vl": qwen("qwen3_vl", text("qwen3_vl_text", **QWEN3_VL), QWEN3_DEEP, [8, 12]),
    "qwen3_vl_moe": qwen(
        "qwen3_vl_moe", text("qwen3_vl_moe_text", **QWEN3_VL, **base.EXPERTS), QWEN3_DEEP, [12, 8]
    ),
    "qwen3_5": qwen("qwen3_5", base.QWEN3_5, QWEN3_TOWER, [8, 12], has_new_names=True),
    "qwen2_5_vl": qwen("qwen2_5_vl", QWEN2_5, QWEN2_5_TOWER, [12, 12]),
    "lfm2_vl": Sight(
        wrapped("lfm2_vl", base.LFM2, SIGLIP2, image_token_id=FEATURE, projector_hidden_size=32),
        [8, 12],
        framed(6),
        "Lfm2VlImageProcessor",
        dict(
            min_image_tokens=6, max_image_tokens=6, do_image_splitting=False, encoder_patch_size=2
        ),
        call={},
        added=["<|image_start|>", "<|image_end|>"],
    ),
    "gemma4": gemma4(base.GEMMA4_SHARED, use_clipped_linears=True),
    "gemma4_two_way": gemma4(
        base.GEMMA4 | dict(use_bidirectional_attention="vision"), standardize=True
    ),
    "llava": llava("clip_vision_model", 4),
    "llava_siglip": llava(
        "siglip_vision_model", 4, vision_feature_layer=-1, vision_feature_select_strategy="full"
    ),
    "mistral3": Sight(
        wrapped(
            "mistral3",
            text("mistral", sliding_window=None),
            TOWER | dict(patch_size=2, hidden_act="silu"),
            image_token_index=FEATURE,
        ),
        [8, 12],
        [*[FEATURE] * 3, START, *[FEATURE] * 3, END],
        "PixtralImageProcessor",
        added=["[IMG_BREAK]", "[IMG_END]"],
    ),
}
