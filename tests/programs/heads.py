"""Attention with heads of a width that Metal does not fuse."""

import torch
import torch.nn.functional as F
from torch.export import Dim

from recording.programs import Program


def _heads(width, *lengths):
    def model(x):
        return F.scaled_dot_product_attention(x, x.flip(2), x.flip(3), is_causal=True)

    calls = [(torch.randn(1, 1, length, width).bfloat16(),) for length in lengths]
    shapes = ({2: Dim("n", max=128)},) if len(lengths) > 1 else None
    return Program(model, calls, dynamic_shapes=shapes)


def just_off_a_kernel() -> Program:
    return _heads(48, 64)


def just_off_a_kernel_at_any_length() -> Program:
    return _heads(48, 2, 65)


def far_from_a_kernel() -> Program:
    return _heads(8, 64)


def of_too_few_queries_to_pad() -> Program:
    return _heads(48, 9)
