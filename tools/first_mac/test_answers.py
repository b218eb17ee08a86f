"""A check must fail on a wrong answer, and what did not run must not count as right."""

import numpy as np
import pytest
import torch
import transformers

from first_mac import answers, memory, reference
from first_mac.texts import Tokens

ROWS = np.linspace(-3, 3, 12, dtype="f4").reshape(3, 4)


def outcome_of(actual: np.ndarray) -> str:
    return answers.verdict("", lambda: answers.compare(ROWS, actual, "row")).outcome


@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
def test_one_wrong_element_is_wrong(error: float) -> None:
    actual = ROWS + 1e-5
    assert outcome_of(actual) == "right"
    actual[2, 1] += error
    assert outcome_of(actual) == "WRONG"


def test_a_missing_row_is_wrong() -> None:
    assert outcome_of(ROWS[:2]) == "WRONG"


@pytest.mark.parametrize("error", [0.03, np.nan])
def test_a_half_type_may_err_twice_as_much_as_pytorch(error: float) -> None:
    assert "1.5e-02" in answers.compare_rounded(ROWS, ROWS + 0.01, ROWS - 0.015)
    with pytest.raises(answers.Wrong):
        answers.compare_rounded(ROWS, ROWS + 0.01, ROWS + error)


@pytest.mark.parametrize(
    ("error", "outcome", "is_fault"),
    [(answers.CannotRun("why"), "not run", False), (OSError("why"), "FAILED", True)],
)
def test_a_check_without_an_answer_is_not_right(
    error: Exception, outcome: str, is_fault: bool
) -> None:
    def check() -> str:
        raise error

    verdict = answers.verdict("", check)
    assert (verdict.outcome, verdict.detail, verdict.is_fault) == (outcome, "why", is_fault)


def test_the_reference_follows_a_conversation_that_goes_back() -> None:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    calls = answers.conversation(Tokens(list(range(12)), list(range(20, 29)), list(range(9))))
    text: list[int] = []
    for (position, tokens), row in zip(calls, reference.last_logits(model, calls), strict=True):
        assert position <= len(text)
        text = text[:position] + tokens
        np.testing.assert_allclose(
            row, model(torch.tensor([text])).logits[0, -1].detach().numpy(), atol=1e-6
        )


def test_memory_sees_an_allocation() -> None:
    before, _ = memory.now_and_peak()
    block = np.random.default_rng(0).random(2**24)
    now, peak = memory.now_and_peak()
    assert before + block.nbytes // 2 < now <= peak
