"""Example sketches with seeded weights: `gallery.mlp()`, `gallery.attention(tokens=512)`.

Sizes are parameters, and images are NHWC. `EXAMPLES` lists them all.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from dfexplore import ops
from dfexplore.formula.tensor import Tensor
from dfexplore.sketch.sketch import Sketch

Builder = TypeVar("Builder", bound=Callable[..., Sketch])


class Example(NamedTuple):
    name: str
    title: str
    description: str
    build: Callable[..., Sketch]


EXAMPLES: dict[str, Example] = {}
BENCHMARKS = (
    "chain", "masked_softmax", "add_norm", "mlp", "attention", "res_block", "mobile_block",
    "resize_gate",
)  # fmt: skip


def _example(build: Builder) -> Builder:
    title, description = (inspect.getdoc(build) or "").split(": ", 1)
    EXAMPLES[build.__name__] = Example(
        build.__name__, title, f"{description[0].upper()}{description[1:]}", build
    )
    return build


def _weights(x: Tensor, name: str, *shape: int, fan_in: int = 100) -> Tensor:
    """A constant beside `x`, scaled so that sums of `fan_in` products stay near 1."""
    assert x.sketch is not None
    scale = float(f"{max(fan_in, 1) ** -0.5:.2g}")
    return x.sketch.random_constant(name, shape, x.dtype, scale=scale)


def _linear(x: Tensor, name: str, width: int) -> Tensor:
    weights = _weights(x, f"{name}_w", x.shape[-1], width, fan_in=x.shape[-1])
    product = ops.matmul(x, weights, name=name)
    return ops.add(product, _weights(x, f"{name}_b", width), name=f"{name}_bias")


def _conv(x: Tensor, name: str, filters: int, size: int, pad: int = 0) -> Tensor:
    depth = x.shape[-1]
    weights = _weights(x, f"{name}_w", filters, size, size, depth, fan_in=size * size * depth)
    return ops.conv2d(x, weights, _weights(x, f"{name}_b", filters), pad=pad, name=name)


def _depthwise(x: Tensor, name: str, pad: int = 0) -> Tensor:
    weights = _weights(x, f"{name}_w", 3, 3, x.shape[-1], fan_in=9)
    bias = _weights(x, f"{name}_b", x.shape[-1])
    return ops.depthwise_conv2d(x, weights, bias, pad=pad, name=name)


def _norm(x: Tensor, name: str) -> Tensor:
    gain = _weights(x, f"{name}_w", x.shape[-1], fan_in=1)
    return ops.layer_norm(x, gain, _weights(x, f"{name}_b", x.shape[-1]), name=name)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = ops.matmul(q, k, transpose_b=True, name="scores")
    scaled = ops.mul(scores, 1 / math.sqrt(max(q.shape[-1], 1)), name="scaled")
    return ops.matmul(ops.softmax(scaled, name="weights"), v, name="mixed")


def _feed_forward(x: Tensor) -> Tensor:
    width = x.shape[-1]
    return _linear(ops.gelu(_linear(x, "up", 4 * width)), "down", width) + x


@_example
def conv_add_clamp(size: int = 56, channels: int = 64, dtype: str = "float32") -> Sketch:
    """Convolution, add, clamp: the chain that ACL was built to fuse."""
    sketch = Sketch()
    x = sketch.input("x", (1, size, size, channels), dtype)
    w = _weights(x, "w", channels, 3, 3, channels, fan_in=9 * channels)
    sketch.output("y", ops.clamp(ops.conv2d(x, w, pad=1) + x, 0, 6))
    return sketch


@_example
def chain(rows: int = 2048, columns: int = 2048, dtype: str = "float32") -> Sketch:
    """Pointwise chain: seven operators in two branches, limited by memory traffic."""
    sketch = Sketch()
    a, b = (sketch.input(name, (rows, columns), dtype) for name in "ab")
    c = sketch.input("c", (columns,), dtype)
    sketch.output("y", ops.clamp(ops.tanh(a * b + c) * ops.sigmoid(a - b), -0.5, 0.5))
    return sketch


@_example
def masked_softmax(
    batch: int = 4, heads: int = 12, tokens: int = 256, dtype: str = "float32"
) -> Sketch:
    """Masked softmax: a reduction with the scaling and the mask that feed it."""
    sketch = Sketch()
    scores = sketch.input("s", (batch, heads, tokens, tokens), dtype)
    mask = sketch.input("mask", (batch, 1, 1, tokens), dtype)
    sketch.output("y", ops.softmax(scores * 0.125 + mask))
    return sketch


@_example
def add_norm(rows: int = 4096, width: int = 768, dtype: str = "float32") -> Sketch:
    """Add and norm: a residual sum, then a layer norm's two reductions over each row."""
    sketch = Sketch()
    a, b = (sketch.input(name, (rows, width), dtype) for name in "ab")
    sketch.output("y", _norm(a + b, "norm"))
    return sketch


@_example
def mlp(rows: int = 256, width: int = 384, dtype: str = "float32") -> Sketch:
    """Feed-forward layer: two matmuls, each with an epilogue."""
    sketch = Sketch()
    sketch.output("y", _feed_forward(sketch.input("x", (rows, width), dtype)))
    return sketch


@_example
def attention(
    batch: int = 1, heads: int = 12, tokens: int = 256, depth: int = 64, dtype: str = "float32"
) -> Sketch:
    """Attention: matmul, softmax, matmul. Fused, the scores never reach memory."""
    sketch = Sketch()
    q, k, v = (sketch.input(name, (batch, heads, tokens, depth), dtype) for name in "qkv")
    sketch.output("y", _attend(q, k, v))
    return sketch


@_example
def res_block(batch: int = 1, size: int = 56, channels: int = 64, dtype: str = "float32") -> Sketch:
    """ResNet block: two 3×3 convolutions and a shortcut."""
    sketch = Sketch()
    x = sketch.input("x", (batch, size, size, channels), dtype)
    hidden = ops.relu(_conv(x, "conv1", channels, 3, pad=1))
    sketch.output("y", ops.relu(_conv(hidden, "conv2", channels, 3, pad=1) + x))
    return sketch


@_example
def mobile_block(
    batch: int = 1, size: int = 56, channels: int = 24, dtype: str = "float32"
) -> Sketch:
    """MobileNet block: expand, depthwise 3×3, project, and a shortcut."""
    sketch = Sketch()
    x = sketch.input("x", (batch, size, size, channels), dtype)
    wide = ops.clamp(_conv(x, "expand", 6 * channels, 1), 0, 6)
    filtered = ops.clamp(_depthwise(wide, "depthwise", pad=1), 0, 6)
    sketch.output("y", _conv(filtered, "project", channels, 1) + x)
    return sketch


@_example
def resize_gate(
    batch: int = 1, size: int = 64, channels: int = 64, dtype: str = "float32"
) -> Sketch:
    """Resize and gate: bilinear upsampling, and a skip connection that is read twice."""
    sketch = Sketch()
    x = sketch.input("x", (batch, size, size, channels), dtype)
    skip = sketch.input("s", (batch, 2 * size, 2 * size, channels), dtype)
    sketch.output("y", ops.sigmoid(ops.resize(x, 2 * size) + skip) * skip)
    return sketch


@_example
def transformer_block(
    tokens: int = 128, heads: int = 6, depth: int = 64, dtype: str = "float32"
) -> Sketch:
    """Transformer block: projections, attention, feed-forward and two layer norms."""
    sketch, width = Sketch(), heads * depth
    x = sketch.input("x", (tokens, width), dtype)

    def by_head(name: str) -> Tensor:
        split = ops.reshape(_linear(x, name, width), (tokens, heads, depth), name=f"{name}_split")
        return ops.transpose(split, (1, 0, 2), name=f"{name}_heads")

    mixed = _attend(by_head("q"), by_head("k"), by_head("v"))
    joined = ops.reshape(ops.transpose(mixed, (1, 0, 2)), (tokens, width), name="joined")
    attended = _norm(_linear(joined, "out", width) + x, "norm1")
    sketch.output("y", _norm(_feed_forward(attended), "norm2"))
    return sketch


@_example
def fusion_loses(rows: int = 1024, columns: int = 1024, dtype: str = "float32") -> Sketch:
    """Where fusion loses: costly functions of a vector, which every row would repeat."""
    sketch = Sketch()
    x = sketch.input("x", (rows, columns), dtype)
    angle = sketch.input("angle", (columns,), dtype)
    gain = ops.pow(ops.softplus(ops.sin(angle)), 1.5, name="gain")
    sketch.output("y", ops.mul(x, gain, name="scaled"))
    return sketch


@_example
def acl_conv2d() -> Sketch:
    """ACL's Conv2d test: one Complex operator and its output."""
    sketch = Sketch()
    x = sketch.input("x", (12, 12, 384))
    sketch.output("y", ops.conv2d(x, _weights(x, "w", 16, 1, 1, 384, fan_in=384)))
    return sketch


def _stored_sum(sketch: Sketch, *shape: int) -> Tensor:
    a, b, c = (sketch.input(name, shape) for name in "abc")
    return sketch.output("t", a + b) + c


@_example
def acl_two_outputs() -> Sketch:
    """ACL's test of two outputs: a chain stores a value and goes on."""
    sketch = Sketch()
    sketch.output("y", _stored_sum(sketch, 2, 3, 33))
    return sketch


@_example
def acl_casts() -> Sketch:
    """ACL's test of casts: float16 rounding inside one kernel."""
    sketch = Sketch()
    sketch.output("y", ops.cast(ops.cast(_stored_sum(sketch, 5, 8, 3), "float16"), "float32"))
    return sketch


@_example
def acl_conv_depthwise() -> Sketch:
    """ACL's test of two sketches: the depthwise convolution opens a second kernel."""
    sketch = Sketch()
    gate = sketch.output("t", ops.sigmoid(_conv(sketch.input("x", (30, 20, 10)), "conv", 5, 3)))
    sketch.output("y", _depthwise(gate, "depthwise") * sketch.tensor("conv_b"))
    return sketch


@_example
def acl_two_convolutions() -> Sketch:
    """ACL's test of two Complex operators: no convolution follows another in a kernel."""
    sketch = Sketch()
    x = sketch.input("x", (12, 12, 384))
    sketch.output("y", _conv(_conv(x, "conv1", 16, 1), "conv2", 16, 1))
    return sketch
