"""`python -m aten_mlx.export`, on tiny random models."""

import json

import pytest
import safetensors.torch
import timm
import tokenizers
import torch
import transformers as hf
from PIL import Image

import aten_mlx
from aten_mlx.export import _folder
from aten_mlx.export.__main__ import main

WORDS = ["[PAD]", "[END]", "[UNK]", "The", "cat", "sat", "on", "the", "mat", ".", "it", "far"]
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
TEXT = SMALL | {"num_attention_heads": 2, "vocab_size": len(WORDS), "max_position_embeddings": 32}
IDS, MASK = torch.tensor([[3, 4, 5], [7, 8, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]])


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def saved(model):
    model.eval().save_pretrained("model")
    words = tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", eos_token="[END]", model_max_length=32
    ).save_pretrained("model")
    return model


def classifier():
    config = hf.ElectraConfig(**TEXT, embedding_size=16, id2label={0: "no", 1: "yes"})
    return saved(hf.ElectraForSequenceClassification(config))


def export(*flags):
    return main(["model", "-o", "out/", *flags])


def run(*inputs, method="forward"):
    return aten_mlx.run("out/model.pte", *inputs, method=method)


def constant(name):
    from executorch.runtime import Runtime

    return Runtime.get().load_program("out/model.pte").load_method(name).execute([])


def test_a_classifier_has_named_inputs_labels_and_its_tokenizer(tmp_path):
    model = classifier()
    assert export() == 0
    torch.testing.assert_close(run(IDS, MASK)[0], model(IDS, MASK).logits)
    assert "attention_mask" in str(aten_mlx.inspect("out/model.pte"))
    assert (constant("get_task"), constant("get_labels")) == (["classify"], ["no", "yes"])
    assert {"config.json", "tokenizer.json"} <= {it.name for it in (tmp_path / "out").iterdir()}


def test_an_embedder_follows_its_modules(tmp_path):
    model = saved(hf.ElectraModel(hf.ElectraConfig(**TEXT, embedding_size=16)))
    kinds = ["Transformer", "Pooling", "Normalize"]
    modules = [{"type": f"sentence_transformers.models.{it}", "path": it} for it in kinds]
    (tmp_path / "model/modules.json").write_text(json.dumps(modules))
    (tmp_path / "model/Pooling").mkdir()
    (tmp_path / "model/Pooling/config.json").write_text('{"pooling_mode_lasttoken": true}')
    assert export() == 0
    last = model(IDS, MASK).last_hidden_state[[0, 1], [2, 1]]
    torch.testing.assert_close(run(IDS, MASK)[0], torch.nn.functional.normalize(last))


def test_an_encoder_decoder_has_a_method_for_each():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    model = saved(hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=len(WORDS), **sizes)))
    assert export() == 0
    [states] = run(IDS, MASK, method="encoder")
    wanted = model(IDS, MASK, decoder_input_ids=IDS[:, :2]).logits[:, -1:]
    torch.testing.assert_close(run(IDS[:, :2], states, MASK, method="decoder")[0], wanted)


def test_a_causal_model_keeps_a_cache():
    model = saved(hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**TEXT, eos_token_id=1)))
    assert export() == 0
    program = aten_mlx.Interpreter("out/model.pte")
    program.run(IDS[:1, :2], torch.arange(2))
    [logits] = program.run(IDS[:1, 2:], torch.tensor([2]))
    torch.testing.assert_close(logits, model(IDS[:1]).logits[:, -1:])
    assert constant("get_eos_ids") == [1]


def test_a_timm_model_gets_the_image_settings_of_its_own_transform():
    model = timm.create_model("test_resnet", num_classes=3).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.8}
    timm.models.save_for_hf(model, "model", model_config={"label_names": ["a", "b", "c"]})
    assert export() == 0
    image = Image.fromarray(torch.randint(256, (60, 90, 3), dtype=torch.uint8).numpy())
    processor = hf.AutoImageProcessor.from_pretrained("out", backend="pil")
    pixels = processor(image, return_tensors="pt")["pixel_values"]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    torch.testing.assert_close(pixels, transform(image)[None])
    torch.testing.assert_close(run(pixels)[0], model(pixels))
    assert constant("get_labels") == ["a", "b", "c"]


def test_an_image_size_is_in_the_settings_too():
    config = hf.YolosConfig(
        **SMALL, num_attention_heads=2, image_size=[32, 32], num_detection_tokens=2
    )
    model = hf.YolosForObjectDetection(config).eval()
    model.save_pretrained("model")
    hf.YolosImageProcessor().save_pretrained("model")
    assert export("--image-size", "48x32") == 0
    processor = hf.AutoImageProcessor.from_pretrained("out")
    pixels = processor(Image.new("RGB", (70, 90), "red"), return_tensors="pt")["pixel_values"]
    assert pixels.shape == (1, 3, 32, 48)
    assert constant("get_output_names") == ["logits", "pred_boxes"]
    torch.testing.assert_close(run(pixels)[1], model(pixels).pred_boxes)


def test_a_users_file_is_never_replaced(tmp_path, capsys):
    classifier()
    assert export() == 0 and export("--dtype", "f16") == 0
    (tmp_path / "out/config.json").write_text("mine")
    assert export() == 1
    assert "aten-mlx did not write it" in capsys.readouterr().err
    assert (tmp_path / "out/config.json").read_text() == "mine"
    assert main(["model", "-o", "model"]) == 1
    assert "holds a checkpoint" in capsys.readouterr().err


def test_nothing_is_written_after_a_mismatch(tmp_path, capsys, monkeypatch):
    classifier()
    right = _folder._outputs

    def wrong(*args):
        return {"forward": [[logits + 1] for [logits] in right(*args)["forward"]]}

    monkeypatch.setattr(_folder, "_outputs", wrong)
    assert export() == 1
    assert "not PyTorch's" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_missing_weight_is_not_made_up(capsys):
    weights = classifier().state_dict()
    del weights["classifier.dense.weight"]
    safetensors.torch.save_file(weights, "model/model.safetensors")
    assert export() == 1
    assert "needs, among classifier.dense.weight" in capsys.readouterr().err


def test_a_checkpoints_code_is_refused_by_both_commands(tmp_path, capfd):
    classifier()
    config = {"model_type": "own", "architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "model/own.py").write_text("open('ran', 'w')")
    assert aten_mlx._native.main(["aten-mlx", "compile", "model", "-o", "my out/"]) == 1
    assert "python -m aten_mlx.export model -o 'my out/'" in capfd.readouterr().err
    assert export() == 1
    assert "own code is never run" in capfd.readouterr().err
    assert not (tmp_path / "ran").exists()
