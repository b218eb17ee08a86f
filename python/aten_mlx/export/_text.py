"""Plans for models that take tokens."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from aten_mlx.errors import InvalidInputError, LimitError, UnsupportedError
from aten_mlx.export._plan import MOST_LARGE, MOST_TEXTS, Inputs, Method, Plan, described, results
from aten_mlx.export._source import Source

TEXTS = ["The cat sat on the mat.", "Is it far?", "A ship left the harbour early in the morning."]
DEFAULT_LENGTH, DEFAULT_CONVERSATION = 8192, 4096
HEADS = {"ForSequenceClassification": "classify", "ForTokenClassification": "tag"}
OLD_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def plan(source: Source, model: Any, context: int | None) -> Plan:
    tokenizer = source.processor(transformers.AutoTokenizer)
    # Without files, transformers makes one that has only the special tokens.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise InvalidInputError("it has no tokenizer; add its tokenizer.json")
    if model.can_generate():
        source.keep("generation_config.json")
        if not model.config.is_encoder_decoder:
            return _chat(model, tokenizer, _length(model, tokenizer, context, DEFAULT_CONVERSATION))
    longest = _length(model, tokenizer, context, DEFAULT_LENGTH)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def batch(*texts: list[str]) -> Inputs:
        cut = {"truncation": True, "max_length": longest}
        return dict(tokenizer(*texts, padding=True, return_tensors="pt", **cut))

    calls = [batch(TEXTS), batch(TEXTS[:1], TEXTS[1:2])]
    made = _translate(model, calls, longest) if model.can_generate() else None
    made = made or _encode(source, model, calls, longest)
    made.constants["get_max_seq_len"] = longest
    return made


def _length(model: Any, tokenizer: Any, context: int | None, default: int) -> int:
    config = model.config.get_text_config()
    # A tokenizer without a limit says 1e30, and a model without one nothing or -1.
    limits = [getattr(config, "max_position_embeddings", None), tokenizer.model_max_length]
    most = min((int(it) for it in limits if it and 0 < it < 1e9), default=None)
    if context and most and context > most:
        raise LimitError(f"it takes at most {most} tokens, so --context cannot be {context}")
    return context or min(most or default, default)


def _encode(source: Source, model: Any, calls: list[Inputs], longest: int) -> Plan:
    head = type(model).__name__
    task = next((task for end, task in HEADS.items() if head.endswith(end)), None)
    model.config.use_cache = False
    is_bare = model.base_model is model or head.endswith("EncoderModel")
    pool = _pooling(source) if is_bare or source.find("modules.json") and not task else None

    def forward(**inputs: Any) -> dict[str, Any]:
        if pool is None:
            return results(model(**inputs))
        states = (model if is_bare else model.base_model)(**inputs).last_hidden_state
        return {"embedding": pool(states, inputs["attention_mask"])}

    most = MOST_LARGE if head.endswith("ForMaskedLM") and not pool else MOST_TEXTS
    method = Method(model, forward, calls[0], dict.fromkeys(calls[0], {0: most, 1: longest}), calls)
    return Plan({"forward": method}, described(model.config, "embed" if pool else task))


def _pooling(source: Source) -> Callable[[Any, Any], Any]:
    """What sentence-transformers' modules make of the tokens' states. Without any, their mean."""
    source.keep("sentence_bert_config.json", "config_sentence_transformers.json")
    modules = source.read("modules.json") or []
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in ([], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise UnsupportedError(f"the modules {', '.join(kinds)} are not exported")
    settings = source.read(f"{modules[1]['path']}/config.json") if modules else {}
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True]
    old = [OLD_POOLINGS.get(flag, flag) for flag in flags if f"pooling_mode_{flag}" in settings]
    mode = settings.get("pooling_mode") or "+".join(old) or "mean"
    if mode not in ("cls", "mean", "max", "lasttoken") or settings.get("include_prompt") is False:
        raise UnsupportedError(f"the pooling {settings} is not exported")
    width = (source.read("config_sentence_transformers.json") or {}).get("truncate_dim")

    def pool(states: Any, mask: Any) -> Any:
        if mode == "max":
            vectors = states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
        else:
            place = mask.cumsum(1)
            wanted = {"cls": 1, "lasttoken": place[:, -1:], "mean": place}[mode]
            weights = (mask * (place == wanted))[..., None].float()
            vectors = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        if "Normalize" in kinds:
            vectors = torch.nn.functional.normalize(vectors, dim=1)
        return vectors[:, :width]

    return pool


def _translate(model: Any, calls: list[Inputs], longest: int) -> Plan:
    def encoder(input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        states = model.get_encoder()(input_ids=input_ids, attention_mask=attention_mask)
        return {"encoder_hidden_states": states.last_hidden_state}

    def logits(decoder_input_ids: Any, encoder_hidden_states: Any, attention_mask: Any) -> Any:
        return model(
            decoder_input_ids=decoder_input_ids,
            encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoder_hidden_states),
            attention_mask=attention_mask,
            use_cache=False,
        ).logits

    def decoder(**inputs: Any) -> dict[str, Any]:
        head = model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, states: (states[0][:, -1:],)):
            return {"logits": logits(**inputs)}

    def reference(**inputs: Any) -> dict[str, Any]:
        return {"logits": logits(**inputs)[:, -1:]}

    texts = [{name: call[name] for name in ("input_ids", "attention_mask")} for call in calls]
    answers = [
        {"decoder_input_ids": text["input_ids"][:, :length]}
        | encoder(**text)
        | {"attention_mask": text["attention_mask"]}
        for text, length in zip(texts, (5, 1), strict=True)
    ]
    bounds = dict.fromkeys([*texts[0], *answers[0]], {0: MOST_LARGE, 1: longest})
    methods = {
        "encoder": Method(model, encoder, texts[0], bounds, texts),
        "decoder": Method(model, decoder, answers[0], bounds, answers, reference),
    }
    return Plan(methods, _token_constants(model))


def _chat(model: Any, tokenizer: Any, context: int) -> Plan:
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    # That cache is right only within a sliding window.
    context = min(context, getattr(model.config.get_text_config(), "sliding_window", 0) or context)
    model.generation_config.update(use_cache=True, cache_implementation="static")
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=context)
    tokens = torch.tensor([tokenizer(" ".join(TEXTS))["input_ids"]])

    def forward(**inputs: Any) -> dict[str, Any]:
        return {"logits": cached(**inputs)}

    def reference(input_ids: Any, cache_position: Any) -> dict[str, Any]:
        return {"logits": model(tokens[:, : cache_position[-1] + 1]).logits[:, -1:]}

    calls = [
        {"input_ids": tokens[:, start:end], "cache_position": torch.arange(start, end)}
        for start, end in [(0, 4), (4, 5), (5, 7), (0, 3)]
    ]
    bounds = {"input_ids": {1: context - 1}, "cache_position": {0: context - 1}}
    method = Method(cached, forward, calls[0], bounds, calls, reference)
    return Plan({"forward": method}, _token_constants(model, tokenizer.eos_token_id), {"llm": True})


def _token_constants(model: Any, other_end: int | None = None) -> dict[str, Any]:
    settings = model.generation_config
    ends = settings.eos_token_id
    ends = [*(ends if isinstance(ends, list) else [ends]), other_end]
    constants = {
        "get_bos_id": settings.bos_token_id,
        "get_eos_ids": [end for end in dict.fromkeys(ends) if end is not None] or None,
        "get_decoder_start_id": settings.decoder_start_token_id,
    }
    return {name: value for name, value in constants.items() if value is not None}
