"""ExecuTorch's custom ops for language models. Recording these needs the executorch package."""

import executorch.backends.mlx.custom_kernel_ops.gated_delta_rule
import executorch.backends.mlx.custom_kernel_ops.tq4_compress
import executorch.backends.mlx.custom_kernel_ops.tq_dequant
import executorch.backends.mlx.custom_kernel_ops.tq_norm
import executorch.backends.mlx.custom_ops  # noqa: F401
import torch
from executorch.extension.llm.cache.reference_cache import CacheConfig, SequenceReferenceCache
from executorch.extension.llm.cache.update_and_attend import REGISTRY, update_and_attend
from torch import Tensor
from torch.export import Dim

from recording.programs import Failing, Program

mlx = torch.ops.mlx
LENGTH = Dim("length", max=4)


def _step(start: int, length: int) -> tuple[Tensor, Tensor]:
    return torch.randn(1, 2, length, 4), torch.tensor([start])


class _Cached(torch.nn.Module):
    def __init__(self, ring_size: int = 0) -> None:
        super().__init__()
        self.ring_size = ring_size
        self.register_buffer("cache", torch.zeros(1, 2, 6, 4))

    def forward(self, x: Tensor, position: Tensor) -> tuple[Tensor, ...]:
        start = position[0].item()
        mlx.kv_cache_update(self.cache, x, start, self.ring_size)
        if self.ring_size:
            return (self.cache.clone(),)
        queries = torch.cat([x, -x], dim=1)
        return (mlx.custom_sdpa(queries, self.cache, self.cache * 2, start, is_causal=True),)


def linear_cache() -> Program:
    steps = [_step(0, 3), _step(3, 1), _step(4, 2), _step(1, 2), Failing(_step(5, 2))]
    return Program(_Cached(), steps, dynamic_shapes=({2: LENGTH}, None), core=True)


def write_past_the_capacity() -> Program:
    def model(x: Tensor, position: Tensor) -> Tensor:
        cache = torch.ones(1, 2, 6, 4)
        mlx.kv_cache_update(cache, x, position[0].item())
        return cache

    return Program(model, [_step(4, 2), Failing(_step(6, 2)), Failing(_step(-1, 2))])


def ring_cache() -> Program:
    steps = [_step(0, 4), _step(4, 3), _step(7, 1), _step(8, 4), _step(17, 4)]
    return Program(_Cached(6), steps, dynamic_shapes=({2: LENGTH}, None), core=True, exact=True)


def attention_with_and_without_a_mask() -> Program:
    def model(queries: Tensor, cache: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        masked = mlx.custom_sdpa(queries, cache, cache, 1, mask, scale=0.3)
        return masked, mlx.custom_sdpa(queries, cache, cache, 2)

    mask = torch.tensor([[True, False, True], [False, False, False]])
    return Program(model, [(torch.randn(1, 2, 2, 4), torch.randn(1, 1, 6, 4), mask)])


def rope() -> Program:
    def model(x: Tensor, position: Tensor, angles: Tensor) -> tuple[Tensor, ...]:
        start = position.item()
        return (
            mlx.rope(x, 8, start),
            mlx.rope(x, 4, 3, True, 100.0, 0.5),
            mlx.rope(x, 4, start, scale=2.0, freqs=angles[0] + 1),
            mlx.rope(x, 4, start, freqs=angles),
            mlx.rope(x, 4, start, True, freqs=angles),
        )

    calls = [(torch.randn(2, 2, 3, 8), torch.tensor(start), torch.rand(3, 2)) for start in (0, 9)]
    return Program(model, calls)


def sample_with_one_candidate() -> Program:
    def model(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
        return mlx.sample(logits, temperature, top_k, top_p)

    def call(*settings: float) -> tuple[Tensor, ...]:
        return torch.randn(4, 9), *map(torch.tensor, settings)

    calls = [call(0.0, 9, 1.0), call(5.0, 1, 1.0), call(5.0, 2**63 - 1, 0.01)]
    return Program(model, [*calls, Failing(call(1.0, 0, 1.0))], since="1.4")


def sample_follows_the_distribution() -> Program:
    def model(shares: Tensor, top_k: Tensor, top_p: Tensor, expected: Tensor) -> Tensor:
        logits = (shares.log() * 2).expand(4000, 4)
        tokens = mlx.sample(logits, torch.tensor(2.0), top_k, top_p, torch.tensor(7))
        seen = (tokens[:, None] == torch.arange(4)).float().mean(0)
        return (seen - expected).abs() < 0.04

    shares = [0.1, 0.4, 0.2, 0.3]
    calls = [
        (shares, 4, 1.0, shares),
        (shares, 3, 1.0, [0, 4 / 9, 2 / 9, 3 / 9]),
        (shares, 3, 0.75, [0, 4 / 7, 0, 3 / 7]),
    ]
    return Program(model, [tuple(map(torch.tensor, call)) for call in calls], since="1.4")


class _DeltaRule(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(2, 4, 2, 3))

    def forward(self, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
        return mlx.gated_delta_rule(q, k, v, g, beta, self.state)


def gated_delta_rule() -> Program:
    shapes = [(2, 3), (2, 3), (4, 2), (4,), (4,)]
    calls = [tuple(torch.rand(2, length, *shape) for shape in shapes) for length in (3, 1)]
    return Program(_DeltaRule(), calls, dynamic_shapes=[{1: LENGTH}] * 5, core=True)


def turboquant() -> Program:
    def model(x: Tensor, boundaries: Tensor, centroids: Tensor) -> tuple[Tensor, ...]:
        norms, packed = mlx.tq_norm(x), mlx.tq4_compress(x, boundaries)
        return norms, packed, mlx.tq_dequant(packed, norms, centroids)

    x, boundaries = torch.randn(2, 3, 8), torch.linspace(-2, 2, 15)
    x[0, 0] = boundaries[::2]
    return Program(model, [(x, boundaries, torch.randn(16))])


def cache_of_the_host() -> Program:
    config = CacheConfig(n_layers=2, n_kv_heads=2, head_dim=4, capacity=8)
    REGISTRY.install("test", SequenceReferenceCache(config))

    def model(x: Tensor, position: Tensor) -> Tensor:
        with REGISTRY.active("test"):
            x = update_and_attend(x, -x, x * 2, position, 0, 0.5, torch.float32)
            return update_and_attend(x.repeat(1, 2, 1, 1), x, x, position, 1, 0.7, torch.float16)

    def step(start: int, length: int) -> tuple[Tensor, Tensor]:
        return torch.randn(1, 2, length, 4), torch.arange(start, start + length)[:, None]

    steps = [step(0, 3), step(3, 1), step(4, 2), Failing(step(7, 1), "holds 6")]
    return Program(model, steps, dynamic_shapes=({2: LENGTH}, {0: LENGTH}), since="1.5")
