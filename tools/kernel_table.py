"""Writes src/ops/portable/portable.txt: the signatures of ExecuTorch's portable kernels.

Needs torch and executorch. Run it after a new ExecuTorch release, and review the difference.
"""

import re
from importlib import resources
from pathlib import Path

import torch

TABLE = Path(__file__).resolve().parent.parent / "src/ops/portable" / "portable.txt"
# These depend on PyTorch's strides, or give values that nothing defines.
LEFT_OUT = {"as_strided_copy", "empty"}


def out_variants() -> list[tuple[str, str]]:
    """The name and overload of each ATen kernel that writes to `out` arguments."""
    listing = (resources.files("executorch") / "kernels/portable/functions.yaml").read_text()
    found = re.findall(r"^- (?:op|func): (\w+)\.(\w+)", listing, re.MULTILINE)
    return sorted((name, overload) for name, overload in found if name not in LEFT_OUT)


def parameters(schema: torch.FunctionSchema) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in schema.arguments if not each.is_out]


def lines(name: str, overload: str) -> list[str]:
    """One line for each functional op that the kernel computes: that op, then the kernel."""
    packet = getattr(torch.ops.aten, name)
    kernel = getattr(packet, overload)._schema
    wanted, found = parameters(kernel), []
    for candidate in packet.overloads():
        schema = getattr(packet, candidate)._schema
        # A kernel takes these from its result.
        placement = {"dtype", "layout", "device", "pin_memory"} - {key for key, _ in wanted}
        own = [each for each in parameters(schema) if each[0] not in placement]
        if own == wanted and not schema.is_mutable:
            found.append(f"aten.{name}.{candidate} {str(kernel).partition(' -> ')[0]}\n")
    return found


if __name__ == "__main__":
    TABLE.write_text("".join(line for kernel in out_variants() for line in lines(*kernel)))
