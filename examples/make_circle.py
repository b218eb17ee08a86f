#!/usr/bin/env python3
"""Writes circle.pt2, a small network that tells whether a point lies in the unit circle.

circle.io.safetensors gets four points and PyTorch's answers. Needs torch and safetensors.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

HERE = Path(__file__).resolve().parent


class Circle(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(2, 16)
        self.score = nn.Linear(16, 1)

    def forward(self, points: Tensor) -> Tensor:
        features = torch.tanh(self.hidden(points))
        return torch.sigmoid(self.score(features))


def train() -> Circle:
    torch.manual_seed(0)
    model = Circle()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(500):
        points = torch.rand(256, 2) * 4 - 2
        inside = (points.norm(dim=1, keepdim=True) < 1).float()
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(model(points), inside).backward()
        optimizer.step()
    return model.eval()


def main() -> None:
    model = train()
    points = torch.tensor([[0.0, 0.0], [0.5, -0.5], [1.0, 1.0], [-1.5, 0.25]])
    batch = torch.export.Dim("batch", max=1024)
    program = torch.export.export(model, (points,), dynamic_shapes=({0: batch},))
    # A stack trace holds absolute paths, which say nothing on another machine.
    for node in program.graph.nodes:
        for folder in (HERE, Path(torch.__file__).parents[1]):
            if trace := node.meta.get("stack_trace"):
                node.meta["stack_trace"] = trace.replace(f"{folder}/", "")
    torch.export.save(program, HERE / "circle.pt2")
    answers = {"call0.input0": points, "call0.output0": model(points).detach()}
    save_file(answers, HERE / "circle.io.safetensors")


if __name__ == "__main__":
    main()
