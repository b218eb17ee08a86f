"""The ops of torchvision and torchaudio."""

import torch
import torchaudio.functional as audio
from torch.export import Dim
from torchvision import ops

from recording.programs import Program


def _boxes(count: int, span: float = 10.0) -> torch.Tensor:
    corner = torch.rand(count, 2) * span - 1
    return torch.cat([corner, corner + torch.rand(count, 2) * 8], 1)


def _each_row(count: int) -> list[dict[int, object]]:
    return [{0: Dim("boxes", max=400)}] * count


def nms() -> Program:
    def model(boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor) -> object:
        return ops.nms(boxes, scores, 0.3), ops.boxes._batched_nms_coordinate_trick(
            boxes, scores, classes, 0.5
        )

    # Scores tie, and in the row each box's fate hangs on all before it.
    calls = [(_boxes(n), torch.randint(9, (n,)) / 8, torch.randint(3, (n,))) for n in (60, 2, 1)]
    left = torch.arange(300.0)[:, None]
    row = torch.cat([left, left * 0, left + 2, left * 0 + 1], 1)
    calls.append((row, -left[:, 0], torch.zeros(300, dtype=torch.int64)))
    return Program(model, calls, dynamic_shapes=_each_row(3))


def _regions(count: int) -> torch.Tensor:
    return torch.cat([torch.randint(2, (count, 1)).float(), _boxes(count, 14)], 1)


def regions() -> Program:
    def model(x: torch.Tensor, rois: torch.Tensor) -> object:
        aligned = [
            ops.roi_align(x, rois, (2, 3), 0.9, n, a) for n in (2, -1) for a in (False, True)
        ]
        return *aligned, ops.roi_pool(x, rois, (3, 2), 0.9)

    calls = [(torch.randn(2, 3, 9, 7), _regions(count)) for count in (9, 1)]
    return Program(model, calls, dynamic_shapes=[None, *_each_row(1)])


def no_region() -> Program:
    def model(x: torch.Tensor, rois: torch.Tensor) -> object:
        chosen = rois[rois[:, 1] > 50]
        kept = ops.nms(chosen[:, 1:], chosen[:, 0], 0.5)
        return ops.roi_align(x, chosen, 2).sum(0), ops.roi_pool(x, chosen, 2).sum(0), kept.sum()

    return Program(model, [(torch.randn(2, 3, 5, 5), _regions(3))])


def deformable() -> Program:
    weight, bias = torch.randn(6, 2, 3, 2), torch.randn(6)

    def model(x: torch.Tensor, offset: torch.Tensor, mask: torch.Tensor) -> object:
        settings = dict(stride=(2, 1), padding=(1, 0), dilation=(1, 2))
        plain = ops.deform_conv2d(x, offset[:, :12], weight, **settings)
        return plain, ops.deform_conv2d(x, offset, weight, bias, mask=mask, **settings)

    return Program(
        model, [(torch.randn(2, 4, 5, 6), torch.randn(2, 24, 3, 4) * 2, torch.rand(2, 12, 3, 4))]
    )


def filters() -> Program:
    a = torch.tensor([[1.0, -1.5, 1.2, -0.5, 0.1], [2.0, 0.3, 0.0, 0.1, -0.2]])

    def model(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        emphasis = audio.lfilter(
            x, torch.tensor([1.0, -0.97]), torch.tensor([1.0, 0.0]), clamp=False
        )
        return (
            audio.highpass_biquad(x, 16000, 200.0),
            audio.lfilter(x, a, a.flip(1), clamp=False),
            emphasis,
        )

    return Program(lambda x: (*model(x), *model(x[:, :3])), [(torch.randn(2, 700) / 4,)])


def filters_keep_nan_from_earlier_samples() -> Program:
    a = torch.tensor([[1, -0.5, 0], [1, 0.5, -0.2], [1, -0.5, -0.2], [1, -0.5, 0.2], [1, 0, 0.3]])
    b = torch.tensor([1.0, 1, 1]).expand(5, 3)

    def model(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        first_order = audio.lfilter(x, a[:, :2], b[:, :2], clamp=False)
        return first_order, audio.lfilter(x, a, b * torch.tensor([1, -1, 1]), clamp=False)

    x = torch.randn(4, 5, 30)
    x[0, :, 13], x[1, :, 5], x[2, :, 20] = torch.nan, torch.inf, -torch.inf
    x[3, :, 3], x[3, :, 18] = torch.inf, -torch.inf
    return Program(model, [(x,)])
