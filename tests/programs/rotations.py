"""The spellings of rotary embeddings, each beside a near miss."""

import torch
from torch.export import Dim

from recording.programs import Program

RATES = torch.tensor([1.0, 0.31, 0.07, 0.004])


def _by_length(model, shape=lambda n: (1, 2, n, 8), axis=2):
    calls = [(torch.randn(shape(n)),) for n in (3, 1, 5)]
    return Program(model, calls, dynamic_shapes=({axis: Dim("n", max=6)},))


def _angles(x):
    return (torch.arange(x.shape[2]) + 5)[:, None] * RATES


def _halves(x, angles):
    half = x.shape[-1] // 2
    angles = torch.cat([angles, angles], -1)
    return x * angles.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.sin()


def _neighbours(x, angles):
    turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return x * angles.cos() + turned * angles.sin()


def neighbours() -> Program:
    return _by_length(lambda x: _neighbours(x, _angles(x).repeat_interleave(2, -1)))


def neighbours_with_unlike_rates() -> Program:
    return _by_length(lambda x: _neighbours(x, torch.cat([_angles(x)] * 2, -1)))


def part_of_each_head() -> Program:
    def model(x):
        return torch.cat([_halves(x[..., :8], _angles(x)), x[..., 8:]], -1)

    return _by_length(model, lambda n: (1, 2, n, 12))


def halves_apart() -> Program:
    def model(x):
        (a, b), cos, sin = x.chunk(2, -1), _angles(x).cos() * 1.2, _angles(x).sin() * 1.2
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    return _by_length(model)


def rates_for_each_head() -> Program:
    rates = torch.rand(2, 1, 4)
    return _by_length(lambda x: _halves(x, torch.arange(x.shape[2])[:, None] * rates))


def any_positions() -> Program:
    calls = [(torch.randn(2, 3, n, 8), torch.randint(-9, 99, (2, n))) for n in (4, 1)]
    length = Dim("n", max=6)
    return Program(
        lambda x, at: _halves(x, at[:, None, :, None] * RATES),
        calls,
        dynamic_shapes=({2: length}, {1: length}),
    )


def _stored(flaw):
    angles = torch.outer(torch.arange(300.0), RATES)
    cos, sin = angles.cos(), angles.sin()
    sin[291, 1] += flaw

    def model(x):
        rows = slice(290, 290 + x.shape[1])
        a, b = x.reshape(*x.shape[:-1], -1, 2).unbind(-1)
        c, s = cos[rows].view(1, -1, 1, 4), sin[rows].view(1, -1, 1, 4)
        return torch.stack([a * c - b * s, a * s + b * c], -1).flatten(3)

    return _by_length(model, lambda n: (1, n, 2, 8), axis=1)


def stored_tables() -> Program:
    return _stored(0.0)


def stored_tables_with_a_flaw() -> Program:
    return _stored(0.01)


def complex_table() -> Program:
    turns = torch.polar(torch.ones(9, 4), torch.outer(torch.arange(9.0), RATES))

    def model(x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[torch.arange(x.shape[2]) + 2]).flatten(3)

    return _by_length(model)
