"""Programs that `tests/all/fallback.rs` cuts around ops on the CPU."""

import torch
from torch import Tensor, nn
from torch.export import Dim

from recording.programs import Program


def two_branches() -> Program:
    def model(x: Tensor) -> Tensor:
        first = x.sin().softmax(0).exp()
        return (first - x.cos().softmax(1)).reshape(x.shape[0] * 3)

    calls = [(torch.randn(rows, 3),) for rows in (4, 2, 8)]
    return Program(model, calls, dynamic_shapes=[{0: Dim("rows", max=8)}])


def embedding_and_convolution() -> Program:
    model = nn.Sequential(nn.Embedding(7, 5), nn.Tanh(), nn.Conv1d(3, 2, 3, padding=1), nn.ReLU())
    return Program(model, [(torch.randint(7, (2, 3)),)])


def op_of_the_user() -> Program:
    @torch.library.custom_op("fallback::blur", mutates_args=())
    def blur(x: Tensor, radius: int) -> Tensor:
        return (x + x.roll(radius)) / 2

    blur.register_fake(lambda x, radius: torch.empty_like(x))
    return Program(lambda x: blur(x.exp(), 2).sin(), [(torch.randn(5),)], refused="no handler")


def mixed_kinds() -> Program:
    def model(counts: Tensor, flags: Tensor, step: Tensor) -> object:
        return counts + 0.5, counts - 0.5, counts * 0.5, flags + 2, flags * 1.5, counts + step

    return Program(model, [(torch.arange(4).int(), torch.arange(4) > 1, torch.tensor(3))])
