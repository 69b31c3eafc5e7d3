import itertools
import random

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.fusion.memory import assign_buffers
from dfexplore.runtime.manifest import manifest_of


def tangle(seed):
    """Tensors of many sizes, some of them read much later."""
    pick, sketch = random.Random(seed), dfx.Sketch()
    tensors = [sketch.input("x", (500,))]
    for _ in range(40):
        joined = ops.concat([pick.choice(tensors[-6:]), pick.choice(tensors)])
        tensors.append(joined[: pick.randint(1, min(joined.size, 5000))])
    sketch.output("y", ops.concat(tensors[-5:]))
    return sketch.fuse("none", target="cpu")


@pytest.mark.parametrize("largest", [1 << 40, 45_000])
@pytest.mark.parametrize("seed", range(6))
def test_tensors_that_are_live_together_never_share_a_byte(seed, largest):
    plan = tangle(seed)
    buffers = assign_buffers(plan, largest=largest)
    for life in buffers.lifetimes:
        users = [g.index for g in plan.groups if life.tensor in (*g.inputs, *g.outputs)]
        assert (life.first, life.last) == (min(users), max(users))
        assert life.offset % 128 == 0
        assert life.offset + life.tensor.nbytes <= buffers.sizes[life.buffer] <= largest
    for a, b in itertools.combinations(buffers.lifetimes, 2):
        together = a.buffer == b.buffer and a.first <= b.last and b.first <= a.last
        apart = a.offset + a.tensor.nbytes <= b.offset or b.offset + b.tensor.nbytes <= a.offset
        assert apart or not together


def test_a_chain_needs_room_for_two_tensors():
    sketch = dfx.Sketch()
    x = sketch.input("x", (1024,))
    for _ in range(20):
        x = ops.tanh(x)
    sketch.output("y", x)
    buffers = assign_buffers(sketch.fuse("none", target="cpu"))
    assert buffers.auxiliary_bytes == max(buffers.live) == 2 * 4096
    assert buffers.peak_bytes == 4 * 4096
    assert "unshared" in repr(buffers)
    assert assign_buffers(sketch.fuse(target="cpu")).auxiliary_bytes == 0


@pytest.mark.parametrize("policy", ["auto", "none"])
@pytest.mark.parametrize("name", ["mlp", "mobile_block", "transformer_block"])
def test_the_peak_is_near_the_weights_and_the_largest_live_set(name, policy):
    plan = getattr(gallery, name)().fuse(policy, target="cpu")
    buffers, (manifest, _) = assign_buffers(plan), manifest_of(plan.generate())
    weights = sum(tensor.nbytes for tensor in plan.workload.constants.values())
    assert manifest.peak_bytes <= 1.2 * (weights + max(buffers.live) + buffers.boundary_bytes)


def test_a_constant_that_is_only_read_packed_is_held_once():
    sketch = dfx.Sketch()
    w = sketch.constant("w", np.ones((256, 256)))
    sketch.output("y", sketch.input("x", (64, 256)) @ w)
    code = sketch.fuse(target="cpu").generate()
    assert any(argument.packing for argument in code.kernels[0].arguments)
    assert [slot.nbytes for slot in manifest_of(code)[0].constants] == [w.nbytes]
