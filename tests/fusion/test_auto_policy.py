"""What policy auto fuses. These tests need no device."""

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.fusion.plan import Memory


def planned(build, *shapes, **options):
    sketch = dfx.Sketch()
    results = build(*(sketch.input(f"x{n}", shape) for n, shape in enumerate(shapes)))
    for n, result in enumerate([results] if isinstance(results, dfx.Tensor) else results):
        sketch.output(f"y{n}", result)
    return sketch.fuse(**{"target": "cpu", **options})


def skeletons(build, *shapes):
    return [group.skeleton for group in planned(build, *shapes).groups]


def spelled_layer_norm(x):
    centered = x - ops.mean(x, -1, keepdims=True)
    return centered / ops.sqrt(ops.mean(centered**2, -1, keepdims=True) + 1e-5)


def spelled_softmax(x):
    terms = ops.exp(x - ops.max(x, -1, keepdims=True))
    return terms / ops.sum(terms, -1, keepdims=True)


def attend(q, k, v, softmax=ops.softmax):
    return softmax(ops.matmul(q, k, transpose_b=True) * 0.25) @ v


def without_nan(x):
    weights = ops.softmax(x)
    return ops.where(ops.isnan(weights), 0, weights)


M, W, IMAGE, HEADS = (33, 20), (20, 24), (1, 9, 9, 8), (2, 17, 8)
ONE_KERNEL = {
    "diamond": ("map", lambda x: ops.tanh(x) * ops.sigmoid(x) + x, M),
    "silu of a computed tensor": ("map", lambda x: (t := x + 1) * ops.sigmoid(t), M),
    "broadcast": ("map", lambda x, row: x * ops.tanh(row), M, (20,)),
    "several outputs": ("map", lambda x: [t := x + 1, ops.exp(t), ops.relu(x)], M),
    "views": ("map", lambda x: ops.pad(ops.transpose(ops.reshape(x, (3, 220)))[5:], 1) + 1, M),
    "concat": ("map", lambda a, b: ops.relu(ops.concat([a + 1, ops.exp(b)], 1)), M, M),
    "uneven split": ("map", lambda x: ops.split(ops.exp(x), (3, 17), 1), M),
    "pooling": ("map", lambda x: ops.relu(ops.pool2d(x * 2, size=2, stride=2)), IMAGE),
    "resize": ("map", lambda x: ops.sigmoid(ops.resize(x + 1, 18)), IMAGE),
    "prologue and epilogue": ("contraction", lambda a, b: ops.relu(ops.tanh(a) @ (b * 2)), M, W),
    "transposed epilogue": ("contraction", lambda a, b: ops.relu(ops.transpose(a @ b)), M, W),
    "split epilogue": ("contraction", lambda a, b: ops.split(a @ b, 3, 1), M, W),
    "sliced epilogue": ("contraction", lambda a, b: ops.relu((a @ b)[2:, :5]), M, W),
    "siblings": ("contraction", lambda x, a, b, c: [x @ a, x @ b, x @ c], M, W, W, W),
    "gated": ("contraction", lambda x, a, b: ops.silu(x @ a) * (x @ b), M, W, W),
    "softmax": ("row", lambda x, row: ops.softmax(x * 2 + row) * 3, M, (20,)),
    "softmax down columns": ("row", lambda x: ops.softmax(x, axis=0) + x, M),
    "spelled softmax": ("row", spelled_softmax, M),
    "spelled layer norm": ("row", lambda a, b: spelled_layer_norm(a + b), M, M),
    "rms norm": ("row", lambda x: x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True)), M),
    "two statistics": ("row", lambda x: [ops.mean(x, 1), ops.max(x, 1)], M),
    "attention": ("attention", attend, HEADS, HEADS, HEADS),
    "spelled attention": ("attention", lambda *x: attend(*x, spelled_softmax), *[HEADS] * 3),
    "PyTorch's attention": ("attention", lambda *x: attend(*x, without_nan), *[HEADS] * 3),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    skeleton, build, *shapes = ONE_KERNEL[name]
    assert skeletons(build, *shapes) == [skeleton]


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("name", gallery.BENCHMARKS)
def test_benchmark_kernel_counts(name, target):
    most = {"mlp": 2, "res_block": 2, "mobile_block": 3}.get(name, 1)
    assert len(getattr(gallery, name)().fuse(target=target).groups) <= most


def test_a_view_with_two_readers_goes_into_both():
    def build(x, w):
        turned = ops.transpose(x, name="turned")
        return ops.softmax(turned), turned @ w

    plan = planned(build, M, (33, 5))
    assert ["turned" in group.operators for group in plan.groups] == [True, True]
    assert plan.memory[plan.workload.tensor("turned")] is Memory.VIRTUAL


def test_the_square_of_an_rms_norm_stays_with_its_reduction():
    def build(a, b):
        x = a @ b
        return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True))

    assert [len(group.outputs) for group in planned(build, M, W).groups] == [1, 1]


def test_attention_never_stores_its_scores():
    plan = planned(attend, *[(4, 1024, 16)] * 3)
    assert plan.cost.bytes == 4 * (4 * 1024 * 16 * 4)


def test_scores_that_are_an_output_end_the_attention():
    def build(q, k, v):
        weights = ops.softmax(ops.matmul(q, k, transpose_b=True))
        return weights, weights @ v

    assert skeletons(build, *[HEADS] * 3) == ["contraction", "row", "contraction"]


def test_a_diamond_around_a_matmul_makes_no_cycle():
    def build(x, w):
        first = ops.matmul(x, w, name="first")
        return ops.add(first, first @ w, name="sum")

    plan = planned(build, M, (20, 20))
    decision = next(d for d in plan.decisions if (d.producer, d.consumer) == ("first", "sum"))
    assert len(plan.groups) == 2
    assert decision.verdict == "illegal"


def test_too_many_arguments_split_the_group():
    plan = planned(lambda *xs: sum(xs[1:], xs[0]), *[(4,)] * 200)
    assert len(plan.groups) == 2
    assert [d.rule for d in plan.decisions if not d.fused] == ["device_limits"]


def test_order_of_independent_operators_changes_nothing():
    def build(order):
        sketch = dfx.Sketch()
        x, w = sketch.input("x", (8, 8)), sketch.constant("w", np.ones((8, 8)))
        makers = {
            "a": lambda: ops.matmul(x, w, name="a"),
            "b": lambda: ops.softmax(x, name="b"),
            "c": lambda: ops.tanh(x, name="c"),
        }
        made = {name: makers[name]() for name in order}
        total = ops.add(ops.add(made["a"], made["b"], name="ab"), made["c"], name="abc")
        for name in order:
            sketch.output(f"out_{name}", {"a": total, "b": made["b"], "c": made["c"]}[name])
        plan = sketch.fuse(target="cpu")
        return plan.decisions, [kernel.source for kernel in plan.generate().kernels]

    assert build("abc") == build("cba") == build("bac")


def test_a_long_chain_needs_no_recursion():
    def build(x):
        for step in range(1200):
            x = ops.tanh(x) if step % 7 else ops.transpose(x)
        return x

    plan = planned(build, (4, 4))
    assert len(plan.generate().kernels) <= 20


def test_stacked_branches_do_not_multiply_a_kernels_text():
    def build(x):
        for _ in range(20):
            x = ops.concat([x[1:], x[:1]]) + x
        return x

    assert max(len(kernel.lines) for kernel in planned(build, (12, 12)).generate().kernels) < 5000


def test_dead_operators_are_left_out():
    plan = planned(lambda x: (ops.exp(x, name="unused"), x + 1)[1], M)
    assert plan.groups[0].operators == ("add_1",)
    assert "never computed" in plan.why("unused")
