"""The tokens that every engine is given, whatever it would have picked itself."""

import itertools
from dataclasses import dataclass

from lookahead import PASSAGE

from .common import Setup

# It repeats neither itself nor the passage, so lookahead has nothing to guess.
NEW_TEXT = (
    " Far inland, a surveyor unfolds her map beside one dry riverbed. She has walked since dawn, "
    "counting paces between cairns that nobody remembers building. Lizards watch from warm stones "
    "while clouds gather over distant peaks. Tomorrow, if rain holds off, two mules will carry "
    "instruments across the pass, where an abandoned observatory still points its brass telescope "
    "north. Her notebook lists angles, heights, several unfamiliar birds and a recipe for lentil "
    "soup, which some shepherd dictated last week in exchange for matches, twine or news."
)
MOST_DECODE_TOKENS = 64


@dataclass
class Tokens:
    prompt: list[int]
    new: list[int]
    # The prompt's start again, which lookahead guesses.
    repeated: list[int]


def tokens(setup: Setup) -> Tokens:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(setup.model)

    def first(count: int, text: str) -> list[int]:
        ids = tokenizer.encode(text, add_special_tokens=False)
        return list(itertools.islice(itertools.cycle(ids), count))

    return Tokens(
        first(setup.prompt_tokens, PASSAGE),
        first(setup.decode_tokens, NEW_TEXT),
        first(setup.decode_tokens, PASSAGE),
    )
