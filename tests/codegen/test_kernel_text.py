"""Kernels as values: owners, schedules, templates, footprints, and the builder."""

from itertools import product

import numpy as np
import pytest

import dfexplore as dfx
from dfexplore import gallery, ops
from dfexplore.codegen.template import substitute


def squashed(name="x", columns=10):
    sketch = dfx.Sketch()
    x = sketch.input(name, (3, columns))
    sketch.output("y", ops.tanh(x + sketch.input("bias", columns)))
    return sketch


def kernel_of(sketch, writer="tile", target="cpu", **schedule):
    plan = sketch.fuse(target=target)
    return plan.generate(writer, schedules={0: dfx.Schedule(**schedule)}).kernels[0]


def test_the_plainest_kernel():
    assert kernel_of(squashed(), "template").source == (
        "// Each work-item computes one element.\n"
        "__kernel void add_tanh_kernel(\n"
        "    __global const float *restrict x_ptr,  // (3, 10)\n"
        "    __global const float *restrict bias_ptr,  // (10,)\n"
        "    __global float *restrict y_ptr)  // (3, 10)\n"
        "{\n"
        "    const long id = get_global_id(0);\n"
        "    const long i0 = id / 10;\n"
        "    const long i1 = id % 10;\n"
        "    const float x = x_ptr[i0 * 10 + i1];\n"
        "    const float bias = bias_ptr[i1];\n"
        "    const float add_1 = x + bias;\n"
        "    const float tanh_1 = tanh(add_1);\n"
        "    y_ptr[i0 * 10 + i1] = tanh_1;\n"
        "}\n"
    )


@pytest.mark.parametrize("target", ["cpu", "gpu", "h100"])
@pytest.mark.parametrize("writer", ["tile", "template"])
def test_every_line_has_a_component_and_every_computation_a_line(writer, target):
    for kernel in gallery.transformer_block().fuse(target=target).generate(writer).kernels:
        owners = {line.component for line in kernel.lines}
        components = kernel.group.components
        assert owners <= {component.name for component in components}
        simple = {c.name for c in components if c.kind.value == "Simple"}
        assert simple <= owners


def test_a_template_and_its_tags_give_the_lines():
    add, tanh, _ = kernel_of(squashed(), "template").expansions
    assert tanh.template.strip() == "const float {{dst}} = tanh({{src0}});"
    assert tanh.tags == {"dst": "tanh_1", "src0": "add_1"}
    assert substitute(add.template, add.tags) == add.result
    with pytest.raises(dfx.Error, match="no tag 'dst'"):
        substitute("{{dst}}", {"src0": "x"})


def test_twins_share_their_build_and_their_tuning():
    first, twin, other = (kernel_of(s) for s in (squashed(), squashed("s"), squashed(columns=11)))
    assert first.source != twin.source
    assert (first.normal_source, first.config_id) == (twin.normal_source, twin.config_id)
    assert first.config_id != other.config_id


def test_a_schedule_shows_in_the_code_and_is_fitted():
    kernel = kernel_of(gallery.mlp(), m0=3, n0=16, k0=4)
    assert "float8 sums[3][2];" in kernel.source
    assert "#pragma unroll 4" in kernel.source
    assert kernel_of(squashed(), n0=1000).schedule.n0 == 8
    assert kernel.config_id == kernel_of(gallery.mlp()).config_id


def test_the_footprint_of_a_tail():
    footprint = kernel_of(squashed(), m0=1, n0=8).footprint(3)
    regions = {r.tensor.name: (r.offsets.tolist(), r.modes) for r in footprint.regions}
    assert regions["tanh_1"] == (list(range(12, 20)), ("overlap",))
    assert regions["bias"] == (list(range(2, 10)), ("overlap",))


@pytest.mark.parametrize(
    ("sketch", "target"),
    [
        (gallery.conv_add_clamp(size=22, channels=16), "cpu"),
        *product(
            [
                gallery.conv_add_clamp(size=5, channels=3),
                gallery.add_norm(5, 37),
                gallery.attention(heads=1, tokens=9),
            ],
            ["cpu", "gpu"],
        ),
    ],
)
def test_all_footprints_cover_the_operands_exactly(sketch, target):
    kernel = kernel_of(sketch, target=target)
    touched = {tensor: set() for tensor in (*kernel.group.inputs, *kernel.group.outputs)}
    for item in range(kernel.window.global_size[0]):
        for region in kernel.footprint(item).regions:
            touched[region.tensor].update(region.offsets.tolist())
    assert all(offsets == set(range(tensor.size)) for tensor, offsets in touched.items())


def test_a_student_writes_a_kernel_with_the_builder():
    plan = squashed().fuse()
    (x, bias), (y,) = plan.groups[0].inputs, plan.groups[0].outputs
    k, columns = dfx.KernelBuilder(plan.groups[0]), dfx.Sampler(10, 4)
    row, block = k.grid(row=3, block=columns.blocks)
    with k.lanes(4) as lane:
        column = k.start("column", columns, block) + lane
        k.store(y, row * 10 + column, k.value(x.at(row, column) * bias.at(column)))
    inputs = {"x": np.arange(30.0).reshape(3, 10), "bias": np.arange(10.0)}
    result = plan.compile().edit(0, k.finish()).run(inputs)["y"]
    np.testing.assert_array_equal(result, inputs["x"] * inputs["bias"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"writer": "ckw"}, "no writer 'ckw'"),
        ({"schedules": {3: dfx.Schedule()}}, "has 1 kernel"),
        ({"schedules": {0: {"m0": 2}}}, r"dfx\.Schedule"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(dfx.Error, match=words):
        squashed().fuse().generate(**options)
