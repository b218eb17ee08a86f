"""Draws samples from PyTorch's OpInfo database, runs them eagerly and exports them."""

import atexit
import contextlib
import gc
import io
import logging
import random
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.testing._utils
from torch.utils import _pytree as pytree

from recording import archive

from .cases import DTYPES, Batch, Entry, Sample, Tensor

UNINITIALISED = re.compile(r"(new_)?empty|resize_")
HALVES = (torch.float16, torch.bfloat16)
EXPORT_REJECTS = "export rejects it"


class Skip(Exception):
    """The sample cannot cross the runtime's boundary, or has no single right answer."""


@dataclass
class Call:
    sample: Sample
    inputs: list[torch.Tensor]
    run: Callable[[list[torch.Tensor]], list[Any]]


def database() -> dict[str, Any]:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # OpInfo reseeds around random ops, which would hide that they draw numbers.
    torch.testing._utils.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    from torch.testing._internal.common_methods_invocations import op_db

    # Collections would otherwise walk all of torch's objects many times in each export.
    gc.freeze()
    atexit.register(gc.unfreeze)
    gc.set_threshold(50_000)
    return {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}


def _stored(value: Any) -> Tensor:
    if not isinstance(value, torch.Tensor):
        raise Skip("an output is not a tensor")
    dtype = DTYPES.get(str(value.dtype).removeprefix("torch."))
    if dtype is None:
        raise Skip("an input or output is complex, float64 or of another dtype the runtime lacks")
    if value.layout != torch.strided:
        raise Skip("an input or output is sparse")
    if value.numel() == 0:
        raise Skip("an input or output is empty")
    flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
    return Tensor(dtype, list(value.shape), flat.view(torch.uint8).numpy().tobytes())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value if type(value) in (bool, int, float, str, type(None)) else type(value).__name__


def _rounded_once(
    run: Callable[[list[torch.Tensor]], list[Any]], inputs: list[torch.Tensor], outputs: list[Any]
) -> dict[int, Tensor]:
    """The half-precision outputs that change if the op runs in float32 and is then rounded."""
    if not any(tensor.dtype in HALVES for tensor in inputs):
        return {}
    try:
        wide = run([t.float() if t.dtype in HALVES else t.clone() for t in inputs])
    except Exception:
        return {}
    return {
        index: _stored(exact.to(half.dtype))
        for index, (half, exact) in enumerate(zip(outputs, wide, strict=False))
        if half.dtype in HALVES
        and (exact.dtype, exact.shape) == (torch.float32, half.shape)
        and not torch.equal(exact.to(half.dtype), half)
    }


def _call(op: Any, drawn: Any, dtype: str, number: int) -> Call:
    if UNINITIALISED.match(op.name):
        raise Skip("the result is uninitialised")
    leaves, structure = pytree.tree_flatten(((drawn.input, *drawn.args), drawn.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    stored = [_stored(tensor) for tensor in tensors]
    inputs = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]

    def run(values: list[torch.Tensor]) -> list[Any]:
        remaining = iter(values)
        filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        return [leaf for leaf in pytree.tree_leaves(op(*args, **kwargs)) if leaf is not None]

    state = torch.get_rng_state()
    try:
        outputs = run([tensor.clone() for tensor in inputs])
    except Exception as error:
        raise Skip("eager PyTorch rejects it") from error
    if not torch.equal(state, torch.get_rng_state()):
        raise Skip("the result is random")
    if not outputs:
        raise Skip("an output is not a tensor")
    sample = Sample(dtype, number, stored, [_stored(out) for out in outputs])
    sample.args, sample.kwargs = _plain((drawn.input, *drawn.args)), _plain(drawn.kwargs)
    sample.rounded_once = _rounded_once(run, inputs, outputs)
    return Call(sample, inputs, run)


def _export_together(calls: list[Call]) -> Batch:
    """Leaves out each call that raises while it is traced."""
    traced: list[Sample] = []

    class Samples(torch.nn.Module):
        def forward(self, *x: torch.Tensor) -> tuple[Any, ...]:
            outputs: list[Any] = []
            start = 0
            for call in calls:
                call.sample.first_input, call.sample.first_output = start, len(outputs)
                with contextlib.suppress(Exception):
                    results = call.run(list(x[start : start + len(call.inputs)]))
                    if len(results) == len(call.sample.outputs):
                        outputs += results
                        traced.append(call.sample)
                start += len(call.inputs)
            return tuple(outputs)

    inputs = tuple(tensor.clone() for call in calls for tensor in call.inputs)
    with contextlib.redirect_stderr(io.StringIO()):
        program = torch.export.export(Samples(), inputs)
        # Export can assert a wrong range for a data-dependent size, and so reject its own sample.
        if program.range_constraints:
            program.module(check_guards=False)(*(tensor.clone() for tensor in inputs))
        saved = archive.entries(program, keep_traces=False)
    files = {name: text.encode() for name, text in saved["text"].items()}
    files |= {name: bytes.fromhex(data) for name, data in saved["binary"].items()}
    return Batch(traced, files)


def _export(calls: list[Call]) -> list[Batch]:
    try:
        return [_export_together(calls)] if calls else []
    except Exception:
        half = len(calls) // 2
        return _export(calls[:half]) + _export(calls[half:]) if half else []


def export(name: str, op: Any, limit: int, seed: int) -> Entry:
    """Up to `limit` usable samples in each dtype, taken in a seeded random order."""
    entry = Entry(name)
    calls: list[Call] = []
    for dtype in DTYPES:
        if getattr(torch, dtype) not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(seed)
        try:
            drawn = list(enumerate(op.sample_inputs("cpu", getattr(torch, dtype), set_seed=False)))
        except Exception:
            entry.skipped[dtype, "OpInfo cannot make samples of this dtype"] += 1
            continue
        random.Random(f"{seed} {name} {dtype}").shuffle(drawn)
        enough = len(calls) + limit
        for number, sample in drawn:
            if len(calls) == enough:
                break
            try:
                calls.append(_call(op, sample, dtype, number))
            except Skip as reason:
                entry.skipped[dtype, str(reason)] += 1
    entry.batches = [batch for batch in _export(calls) if batch.samples]
    exported = {id(sample) for batch in entry.batches for sample in batch.samples}
    entry.skipped.update(
        (call.sample.dtype, EXPORT_REJECTS) for call in calls if id(call.sample) not in exported
    )
    return entry
