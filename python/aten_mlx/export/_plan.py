"""What is exported for a model, and the calls that it is verified on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any

import torch

from aten_mlx._options import Options

Inputs = dict[str, Any]

# The host reserves memory for the inputs and outputs of the largest call.
MOST_TEXTS, MOST_IMAGES, MOST_LARGE = 64, 32, 4


class Named(torch.nn.Module):
    """Gives a function of a model named inputs, and a flat tuple of outputs."""

    def __init__(self, model: Any, function: Callable[..., Any], names: list[str]) -> None:
        super().__init__()

        def forward(*inputs: Any) -> tuple[Any, ...]:
            return tuple(function(**dict(zip(names, inputs, strict=True))).values())

        # Export names the inputs by the signature.
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(forward)["__signature__"] = Signature(parameters)
        self.model, self.forward = model, forward


@dataclass
class Method:
    model: Any
    function: Callable[..., Mapping[str, Any]]
    example: Inputs
    bounds: Mapping[str, Mapping[int, int]]
    """For each input, the largest size of each axis that is dynamic."""
    calls: list[Inputs]
    reference: Callable[..., Mapping[str, Any]] | None = None
    """What gives the right outputs of each call in turn, if `function` does not."""

    def export(self) -> Any:
        shapes = [
            {axis: torch.export.Dim.DYNAMIC(max=most) for axis, most in self.bounds[name].items()}
            for name in self.example
        ]
        example = tuple(value.clone() for value in self.example.values())
        module = Named(self.model, self.function, list(self.example))
        return torch.export.export(module, example, dynamic_shapes=tuple(shapes))


@dataclass
class Plan:
    methods: dict[str, Method]
    constants: dict[str, Any] = field(default_factory=dict)
    options: Options = field(default_factory=Options)


def results(output: Mapping[str, Any]) -> dict[str, Any]:
    """A head's predictions without the states that led to them, or else a bare model's states."""
    tensors = {name: value for name, value in output.items() if torch.is_tensor(value)}
    own = {name: value for name, value in tensors.items() if "hidden_state" not in name}
    return own if own.keys() - {"pooler_output", "extract_features"} else tensors


def described(config: Any, task: str | None) -> dict[str, Any]:
    """The constants that name a task and its labels."""
    constants: dict[str, Any] = {"get_task": task} if task else {}
    head = config.architectures[0]
    if head.endswith(("Classification", "Detection", "Segmentation", "WithTeacher")):
        labels = config.id2label
        # Detectors' lists have gaps.
        constants["get_labels"] = [str(labels.get(id, "")) for id in range(max(labels) + 1)]
    return constants
