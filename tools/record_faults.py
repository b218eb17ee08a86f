"""Records tests/archives/faults.pt2: models in which `verify` has something to find.

Run it with torch 2.15 installed: `python tools/record_faults.py`.
"""

import torch
from torch import Tensor, nn
from torch.export import Dim, export
from torch.export.pt2_archive._package import package_pt2

from record_archives import FOLDER, without_paths

WIDTH = 64


class Logarithm(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.log(x - 100)


class Late(nn.Module):
    """Its NaN appears on the second call, and reaches the output on the third."""

    def __init__(self) -> None:
        super().__init__()
        self.left = nn.Buffer(torch.ones(1))
        self.root = nn.Buffer(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        result = x.tanh() + self.root
        self.root.copy_(self.left.sqrt())
        self.left.sub_(2)
        return result


class Masked(nn.Module):
    """The logarithm's NaN is discarded. The root's is not, and its shape could be empty."""

    def forward(self, x: Tensor) -> Tensor:
        safe = torch.where(x > 0, x.log(), 0)
        return (safe[:, 1:] - 100).sqrt().sum()


class Widened(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x.bfloat16() * 3).float()


class Noisy(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + torch.randn_like(x)


class Chaotic(nn.Module):
    """Folding the batch norm changes the last bits of its result, on which the sine depends."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.norm = nn.BatchNorm2d(4, eps=0.3)

    def forward(self, x: Tensor) -> Tensor:
        phase = self.norm(self.conv(x)).relu() * 1e8
        return phase.sin() + 1


def overflowing() -> nn.Module:
    """The second layer's result is too large for float16."""
    layers = [nn.Linear(4, 4, bias=False) for _ in range(3)]
    for layer in layers:
        nn.init.constant_(layer.weight, 100.0)
    return nn.Sequential(*layers)


def with_outliers() -> nn.Module:
    """One large weight in each row of the second layer costs the others their precision."""
    first, second, third = (nn.Linear(WIDTH, rows, bias=False) for rows in (WIDTH, WIDTH, 2))
    first.weight.data[0] = 0
    second.weight.data[:, 0] = 2
    return nn.Sequential(first, second, third)


def main() -> None:
    torch.manual_seed(0)
    batch = ({0: Dim("batch", max=8)},)
    logarithm = nn.Sequential(nn.Linear(4, 4), Logarithm(), nn.ReLU())
    programs = {
        "logarithm": export(logarithm, (torch.ones(2, 4),), dynamic_shapes=batch),
        "late": export(Late(), (torch.ones(1),)),
        "masked": export(Masked(), (-torch.ones(1, 3),), dynamic_shapes=({1: Dim.AUTO},)),
        "widened": export(Widened(), (torch.ones(1),)),
        "noisy": export(Noisy(), (torch.ones(8),)),
        "chaotic": export(Chaotic().eval(), (torch.randn(2, 3, 5, 5),), dynamic_shapes=batch),
        "overflowing": export(overflowing(), (torch.ones(1, 4),)),
        "outliers": export(with_outliers(), (torch.randn(4, WIDTH),)),
    }
    programs = {name: without_paths(program) for name, program in programs.items()}
    package_pt2(str(FOLDER / "faults.pt2"), exported_programs=programs)


if __name__ == "__main__":
    main()
