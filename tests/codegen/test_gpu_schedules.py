import re
import subprocess
import sys
from dataclasses import replace

import gpu_cases
import numpy as np
import pytest
from gpu_cases import NVIDIA, PORTABLE

from dfexplore import Schedule, ops, targets
from dfexplore.codegen import write_kernel

GPU, H100 = targets.PROFILES["gpu"], targets.PROFILES["h100"]
TINY = replace(GPU, local_bytes=8 << 10, max_work_group=64, registers=64)
LARGE = [
    gpu_cases.matmul((4099, 1000), (1000, 777)),
    gpu_cases.matmul((1, 4096), (4096, 512), dtype="float16"),
    gpu_cases.matmul((4096, 1024), (1024, 4096), dtype="float16"),
    gpu_cases.nchw_conv((32, 64, 56, 56), [64, 3, 3, 64]),
    gpu_cases.attention(4096, 4096, 128, 128),
    gpu_cases.attention(4096, 4096, 80, 80, dtype="float16"),
    gpu_cases.rows((3, 100_000)),
    gpu_cases.rows((4096, 8192), 0),
]


def group_of(case, target):
    arrays = [np.zeros(shape, case.dtype) for shape in case.shapes]
    return max(
        case.sketch(arrays).fuse(target=target).groups, key=lambda g: len(g.frame.reductions)
    )


def local_bytes(kernel):
    arrays = re.findall(r"^ *__local (float|int|long)(\d*) \w+((?:\[\d+\])+)", kernel.source, re.M)
    return sum(
        (8 if kind == "long" else 4) * int(lanes or 1) * np.prod(eval(shape.replace("][", ",")))
        for kind, lanes, shape in arrays
    )


@pytest.mark.parametrize("name", PORTABLE)
def test_portable_schedules_match_numpy(name):
    PORTABLE[name].check(GPU)


@pytest.mark.parametrize("names", [list(PORTABLE), list(NVIDIA)], ids=["portable", "nvidia"])
def test_schedules_are_right_and_free_of_races_under_oclgrind(names):
    command = ["oclgrind", "--data-races", "--local-mem-size", "262144", sys.executable]
    done = subprocess.run([*command, gpu_cases.__file__, *names], capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()) == ("", names)


def test_winograd_keeps_nan_and_infinity_to_their_windows():
    case = PORTABLE["winograd 4"]
    image, weights = case.arrays()
    image[0, 0, 0, 0], image[0, 6, 4, 2] = np.nan, np.inf
    case.check(GPU, [image, weights])


@pytest.mark.parametrize("divisor", [10, 2**0.5])
def test_every_half_is_divided_exactly_without_a_division(divisor):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    sketch = gpu_cases.Case(lambda x: x / divisor, None, (halves.shape,), dtype="float16").sketch(
        [halves]
    )
    program = sketch.fuse(target=GPU).compile(target=GPU)
    assert "fma(" in program.code.kernels[0].source
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            program.run({"x0": halves})["y"], halves / np.float16(divisor)
        )


@pytest.mark.parametrize("target", [TINY, GPU, H100], ids=["tiny", "gpu", "h100"])
def test_any_wish_is_fitted_to_the_device(target):
    for case in LARGE:
        group = group_of(case, target)
        for wish in (None, Schedule(1000, 1000, 1000, 5000, 4), Schedule(1, 1, 1, 1, 1)):
            kernel = write_kernel(group, "tile", target, wish)
            assert kernel.window.local_size[0] <= target.max_work_group
            assert local_bytes(kernel) <= target.local_bytes


@pytest.mark.parametrize("case", LARGE[2:7])
def test_a_fitted_schedule_gives_the_same_kernel_and_an_alternative_another(case):
    group = group_of(case, H100)
    kernel = write_kernel(group, "tile", H100)
    assert write_kernel(group, "tile", H100, kernel.schedule).source == kernel.source
    others = (write_kernel(group, "tile", H100, other) for other in kernel.alternatives)
    assert any(other.source != kernel.source for other in others)


def test_only_float16_on_nvidia_takes_tensor_cores():
    ampere = replace(H100, nvidia=80, local_bytes=48 << 10)

    def instructions(case, target):
        source = write_kernel(group_of(case, target), "tile", target).source
        return set(re.findall(r"\b(?:mma\.sync|wgmma\.mma_async|asm)\b", source))

    assert instructions(LARGE[2], H100) == {"asm", "wgmma.mma_async"}
    assert instructions(LARGE[2], ampere) == {"asm", "mma.sync"}
    assert instructions(LARGE[0], H100) <= {"asm"}
    assert instructions(LARGE[2], GPU) == set()


@pytest.mark.parametrize(
    ("case", "target"),
    [
        *((PORTABLE[name], GPU) for name in ("flat map", "odd channels", "winograd 2", "one row")),
        *((NVIDIA[name], H100) for name in ("copies", "wgmma attention")),
    ],
)
def test_footprints_cover_the_operands_exactly(case, target):
    kernel = write_kernel(group_of(case, target), "tile", target, case.schedule)
    touched = {tensor: set() for tensor in (*kernel.group.inputs, *kernel.group.outputs)}
    for item in range(kernel.window.global_size[0]):
        for region in kernel.footprint(item).regions:
            touched[region.tensor].update(region.offsets.tolist())
    assert all(offsets == set(range(tensor.size)) for tensor, offsets in touched.items())


def test_a_long_float16_product_is_summed_in_float32():
    ones = [np.ones((2, 5000), "float16"), np.ones((5000, 3), "float16")]
    gpu_cases.Case(ops.matmul, np.matmul, ((2, 5000), (5000, 3)), dtype="float16").check(GPU, ones)
