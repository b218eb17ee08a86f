"""Small language models for `--llm`, which differ in how they write their caches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program

CONTEXT, VOCABULARY, WIDTH = 16, 11, 8


class _Decoder(nn.Module):
    def __init__(self, write, keeps_last: bool = False, context: int = CONTEXT) -> None:
        super().__init__()
        self.write, self.keeps_last = write, keeps_last
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 1, context, WIDTH)) for _ in range(2))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.words(tokens)
        at = self.write(self.keys, positions, self.key(x)[:, None])
        self.write(self.values, positions, self.value(x)[:, None])
        seen = torch.arange(self.keys.shape[2]) <= at[:, None]
        y = F.scaled_dot_product_attention(self.query(x)[:, None], self.keys, self.values, seen)
        x = x + self.mix(y.view_as(x)).relu()
        return self.head(self.norm(x[:, -1:] if self.keeps_last else x))


def _chat(model, spans=((0, 5), (5, 1), (6, 4), (10, 1), (0, 2))):
    calls = [(torch.randint(VOCABULARY, (1, n)), torch.arange(at, at + n)) for at, n in spans]
    length = Dim("n", max=model.keys.shape[2] - 1)
    return Program(model, calls, dynamic_shapes=({1: length}, {0: length}))


def _at_each_position(cache, positions, rows):
    cache[:, :, positions] = rows
    return positions


def _from_the_first(cache, positions, rows):
    at = positions[0] + torch.arange(rows.shape[2])
    cache.index_copy_(2, at, rows)
    return at


def every_position() -> Program:
    return _chat(_Decoder(_at_each_position))


def first_position() -> Program:
    return _chat(_Decoder(_from_the_first))


def last_logits() -> Program:
    return _chat(_Decoder(_from_the_first, keeps_last=True))


def long_context() -> Program:
    """It grows, goes back, skips to rows never written, restarts, and skips to stale rows."""
    spans = [(0, 5), (5, 260), (265, 1), (100, 3), (520, 2), (258, 9), (0, 2), (200, 1), (250, 20)]
    return _chat(_Decoder(_from_the_first, keeps_last=True, context=600), spans)


def tokens_that_mix() -> Program:
    def write(cache, positions, rows):
        return _from_the_first(cache, positions, rows - rows.mean(2, keepdim=True))

    return _chat(_Decoder(write))


def reads_past_the_end() -> Program:
    def write(cache, positions, rows):
        return _from_the_first(cache, positions, rows) + 1

    return _chat(_Decoder(write, keeps_last=True, context=600))
