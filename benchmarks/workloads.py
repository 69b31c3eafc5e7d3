"""The eight workloads, as PyTorch modules. Every system runs the same exported graph."""

from __future__ import annotations

import inspect
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]


class Chain(nn.Module):
    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.shapes = [(rows, columns), (rows, columns), (columns,)]

    def forward(self, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return torch.clamp(torch.tanh(a * b + c) * torch.sigmoid(a - b), -0.5, 0.5)


class MaskedSoftmax(nn.Module):
    def __init__(self, batch: int, heads: int, queries: int, keys: int) -> None:
        super().__init__()
        self.shapes = [(batch, heads, queries, keys), (batch, 1, 1, keys)]

    def forward(self, s: Tensor, mask: Tensor) -> Tensor:
        return torch.softmax(s * 0.125 + mask, -1)


class AddNorm(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.shapes = [(rows, width)] * 2
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.norm.weight, 1, 0.1)
        nn.init.normal_(self.norm.bias, 0, 0.1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.norm(a + b)


class Mlp(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.shapes = [(rows, width)]
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.gelu(self.up(x))) + x


class Attention(nn.Module):
    def __init__(self, batch: int, heads: int, length: int, depth: int) -> None:
        super().__init__()
        self.shapes = [(batch, heads, length, depth)] * 3
        self.root = math.sqrt(depth)

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return torch.softmax(q @ k.transpose(-1, -2) / self.root, -1) @ v


class ResBlock(nn.Module):
    def __init__(self, batch: int, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.shapes = [(batch, channels, height, width)]
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + x)


class MobileBlock(nn.Module):
    def __init__(self, batch: int, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.shapes, wide = [(batch, channels, height, width)], 6 * channels
        self.expand = nn.Conv2d(channels, wide, 1)
        self.depthwise = nn.Conv2d(wide, wide, 3, padding=1, groups=wide)
        self.project = nn.Conv2d(wide, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(functional.relu6(self.depthwise(functional.relu6(self.expand(x))))) + x


class ResizeGate(nn.Module):
    def __init__(self, batch: int, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.shapes = [(batch, channels, height, width), (batch, channels, 2 * height, 2 * width)]

    def forward(self, x: Tensor, s: Tensor) -> Tensor:
        return torch.sigmoid(functional.interpolate(x, scale_factor=2, mode="bilinear") + s) * s


@dataclass(frozen=True)
class Workload:
    """A module, and the sizes that its constructor takes on each kind of device."""

    module: Callable[..., nn.Module]
    cpu: Shape
    gpu: Shape
    kernels: int
    """The most kernels that policy auto should need."""

    def module_for(self, size: Shape) -> nn.Module:
        """The module, with seeded weights."""
        torch.manual_seed(0)
        return self.module(*size).eval()

    def build(self, size: Shape) -> tuple[nn.Module, list[Tensor]]:
        """The module and its inputs, as `dfx.from_torch` takes them."""
        module = self.module_for(size)
        return module, list(example_inputs(module).values())


def example_inputs(
    module: nn.Module, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> dict[str, Tensor]:
    """Seeded inputs, by the names of `forward`'s arguments."""
    torch.manual_seed(1)
    named = zip(inspect.signature(module.forward).parameters, module.shapes, strict=True)
    return {name: torch.randn(shape, device=device).to(dtype) for name, shape in named}


def forbid_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


WORKLOADS = {
    "chain": Workload(Chain, (2048, 2048), (16384, 8192), 1),
    "masked_softmax": Workload(MaskedSoftmax, (4, 12, 256, 256), (32, 16, 512, 512), 1),
    "add_norm": Workload(AddNorm, (4096, 768), (65536, 1024), 1),
    "mlp": Workload(Mlp, (256, 384), (8192, 1024), 2),
    "attention": Workload(Attention, (1, 12, 256, 64), (16, 16, 1024, 64), 1),
    "res_block": Workload(ResBlock, (1, 64, 56, 56), (32, 64, 56, 56), 2),
    "mobile_block": Workload(MobileBlock, (1, 24, 56, 56), (64, 24, 56, 56), 3),
    "resize_gate": Workload(ResizeGate, (1, 64, 64, 64), (32, 64, 64, 64), 1),
}

VARIATIONS = ("odd", "prime", "tiny", "large")


def varied(size: Shape, variation: str, draw: random.Random) -> Shape:
    """A random size near a listed one. "large" has about ten times the rows or the batch."""
    if variation == "tiny":
        return tuple(draw.randint(min(extent, 2), min(extent, 9)) for extent in size)
    near = [max(round(extent * draw.uniform(0.8, 1.25)), 1) for extent in size]
    if variation == "large":
        return (10 * size[0], *near[1:])
    return tuple(extent | 1 if variation == "odd" else _next_prime(extent) for extent in near)


def _next_prime(start: int) -> int:
    """A batch of 1 stays 1."""
    while any(start % divisor == 0 for divisor in range(2, math.isqrt(start) + 1)):
        start += 1
    return start
