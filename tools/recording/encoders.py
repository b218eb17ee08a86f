"""The checkpoints that `record_encoders.py` records, each at a small size."""

from dataclasses import dataclass, field
from typing import Any

from recording.checkpoints import FULL, SLIDING, Settings

WIDTH = 32
Module = tuple[str, Settings]


@dataclass
class Case:
    config: Settings
    # Those of sentence-transformers, after the model.
    modules: list[Module] = field(default_factory=list)
    files: dict[str, Settings] = field(default_factory=dict)
    longest: int = 9
    pads_left: bool = False


def stack(**settings: Any) -> Settings:
    sizes = dict(hidden_size=WIDTH, intermediate_size=64, num_hidden_layers=2)
    return sizes | dict(num_attention_heads=2) | settings


def model(kind: str, architecture: str, **settings: Any) -> Settings:
    labels = {"id2label": {"0": "no", "1": "maybe", "2": "yes"}} if "For" in architecture else {}
    return {"model_type": kind, "architectures": [architecture]} | labels | settings


def text(kind: str, architecture: str, **settings: Any) -> Settings:
    usual = stack(vocab_size=12, max_position_embeddings=160, pad_token_id=1)
    return model(kind, architecture, **usual | settings)


def image(kind: str, architecture: str, **settings: Any) -> Settings:
    return model(kind, architecture, **stack(image_size=12, patch_size=4) | settings)


def towers(kind: str, architecture: str, end: int, **settings: Any) -> Settings:
    texts = stack(vocab_size=12, max_position_embeddings=10, pad_token_id=1, eos_token_id=end)
    images = stack(image_size=13, patch_size=4)
    return model(kind, architecture, text_config=texts, vision_config=images, **settings)


def pooling(mode: str | list[str], **settings: Any) -> Module:
    return "Pooling", dict(embedding_dimension=WIDTH, pooling_mode=mode) | settings


def dense(width: int, activation: str, **settings: Any) -> Module:
    named = dict(activation_function=f"torch.nn.modules.{activation}")
    return "Dense", dict(in_features=WIDTH, out_features=width) | named | settings


SEQUENCE, TOKEN = "ForSequenceClassification", "ForTokenClassification"
EVERY_POOLING = ["weightedmean", "lasttoken", "max", "mean_sqrt_len_tokens", "cls", "mean"]
OLD_POOLING: Settings = dict(word_embedding_dimension=WIDTH, pooling_mode_mean_tokens=True)
OLD_POOLING |= dict(pooling_mode_cls_token=True, pooling_mode_max_tokens=False)
PROMPTS = {"config_sentence_transformers.json": {"prompts": {"query": "w5 w6"}}}
DISTIL: Settings = dict(vocab_size=12, dim=WIDTH, hidden_dim=64, n_layers=2, n_heads=2)
MODERN: Settings = dict(local_attention=4, global_attn_every_n_layers=2, local_rope_theta=50.0)
MODERN |= dict(bos_token_id=0, eos_token_id=2, cls_token_id=0, sep_token_id=2)
BIASED: Settings = dict(norm_bias=True, attention_bias=True, mlp_bias=True, classifier_bias=True)
DECODER: Settings = dict(head_dim=16, num_key_value_heads=1)
GEMMA: Settings = dict(use_bidirectional_attention=True, sliding_window=4)
GEMMA |= dict(layer_types=[SLIDING, FULL])
CROP = {"preprocessor_config.json": {"crop_size": {"height": 8, "width": 21}}}

CASES = {
    "bert": Case(text("bert", "BertModel"), [("Pooling", OLD_POOLING), ("Normalize", {})]),
    "bert_pretrained": Case(text("bert", "BertForMaskedLM", hidden_act="gelu_new")),
    "bert_without_prompt": Case(
        text("bert", "BertModel"), [pooling(EVERY_POOLING, include_prompt=False)], PROMPTS
    ),
    "bert_pairs": Case(text("bert", f"Bert{SEQUENCE}")),
    "bert_tags": Case(text("bert", f"Bert{TOKEN}", type_vocab_size=1)),
    "roberta": Case(
        text("roberta", "RobertaModel", type_vocab_size=1),
        [pooling("max"), dense(8, "activation.GELU", use_residual=True, bias=False)],
        pads_left=True,
    ),
    "xlm_roberta_labels": Case(text("xlm-roberta", f"XLMRoberta{SEQUENCE}", pad_token_id=3)),
    "distilbert": Case(
        model("distilbert", "DistilBertModel", **DISTIL, sinusoidal_pos_embds=True),
        [pooling("cls"), dense(WIDTH, "activation.Tanh"), ("LayerNorm", dict(dimension=WIDTH))],
    ),
    "distilbert_labels": Case(model("distilbert", f"DistilBert{SEQUENCE}", **DISTIL)),
    "mpnet": Case(text("mpnet", "MPNetModel"), [pooling("cls")], longest=140),
    "mpnet_labels": Case(text("mpnet", f"MPNet{SEQUENCE}")),
    "modernbert": Case(text("modernbert", "ModernBertModel", **MODERN), [pooling("mean")]),
    "modernbert_labels": Case(
        text("modernbert", f"ModernBert{SEQUENCE}", **MODERN, **BIASED, classifier_pooling="mean")
    ),
    "modernbert_tags": Case(text("modernbert", f"ModernBert{TOKEN}", **MODERN)),
    "nomic": Case(text("nomic_bert", "NomicBertModel", head_dim=8), [pooling("mean")]),
    "nomic_labels": Case(text("nomic_bert", f"NomicBert{SEQUENCE}")),
    "qwen3": Case(text("qwen3", "Qwen3Model", **DECODER), [pooling(EVERY_POOLING)], pads_left=True),
    "qwen3_labels": Case(text("qwen3", f"Qwen3{SEQUENCE}", **DECODER)),
    "qwen3_tags": Case(text("qwen3", f"Qwen3{TOKEN}", **DECODER)),
    "qwen3_verdict": Case(
        text("qwen3", "Qwen3ForCausalLM", **DECODER),
        [("LogitScore", dict(true_token_id=7, false_token_id=4))],
        pads_left=True,
    ),
    "gemma3": Case(
        text("gemma3_text", "Gemma3TextModel", **DECODER, **GEMMA),
        [pooling("mean"), dense(16, "linear.Identity", bias=False), ("Normalize", {})],
    ),
    "vit": Case(image("vit", "ViTModel", image_size=[8, 13], qkv_bias=False, num_channels=1)),
    "vit_labels": Case(image("vit", "ViTForImageClassification")),
    "dinov2": Case(image("dinov2", "Dinov2Model", use_swiglu_ffn=True), files=CROP),
    "dinov2_labels": Case(image("dinov2", "Dinov2ForImageClassification", mlp_ratio=2)),
    "clip": Case(towers("clip", "CLIPModel", 7, projection_dim=16)),
    "clip_old": Case(towers("clip", "CLIPModel", 2, projection_dim=16)),
    "siglip": Case(towers("siglip", "SiglipModel", 2)),
}
