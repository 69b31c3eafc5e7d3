"""NVIDIA's instructions that OpenCL C has no words for, each wrapped in a small function."""

from __future__ import annotations

import re

from dfexplore.codegen.source import Source
from dfexplore.codegen.syntax import suffix
from dfexplore.targets import Target

WARP = 32

_LOAD_MATRICES = """\
// Four 8x8 matrices of halves{how}, spread over the warp. Each work-item points at one row.
INLINE uint4 {name}(__local const ushort *row)
{{
    uint a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4{mode}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)row));
    return (uint4)(a, b, c, d);
}}"""

HELPERS = {
    "inline_exchange": """\
// The value of the work-item in this warp whose number differs in the bits of `mask`.
INLINE uint inline_exchange(uint value, int mask)
{
    uint other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}""",
    "inline_copy": """\
// Starts to copy 16 bytes to local memory, past the registers. Zeros arrive unless `inside`.
INLINE void inline_copy(__local void *to, __global const void *from, int inside)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
        :: "r"((uint)(size_t)to), "l"((size_t)from), "r"(inside ? 16 : 0));
}""",
    "AWAIT_COPIES": """\
// Closes a batch of copies, and waits until at most `pending` batches are under way.
#define AWAIT_COPIES(pending) \\
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(pending) : "memory")""",
    "inline_matrices": _LOAD_MATRICES.format(name="inline_matrices", how="", mode=""),
    "inline_transposed": _LOAD_MATRICES.format(
        name="inline_transposed", how=", transposed", mode=".trans"
    ),
    "inline_mma": """\
// A warp's tensor cores add (16 x 16)(16 x 8) halves to float sums, of which each work-item
// holds two in an upper row and two in a lower one.
INLINE void inline_mma(float *upper, float *lower, uint4 a, uint2 b)
{
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}""",
    "inline_floats2": """\
// The two halves in a register.
INLINE float2 inline_floats2(uint both)
{
    float low, high;
    asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high) : "r"(both));
    return (float2)(low, high);
}""",
    **{
        f"inline_{name}{lanes}": (
            f"INLINE {result} inline_{name}{lanes}({given} v) {{ return ({result})"
            f"(inline_{name}{lanes // 2}(v.lo), inline_{name}{lanes // 2}(v.hi)); }}"
        )
        for lanes, floats, bits in ((4, "float4", "uint2"), (8, "float8", "uint4"))
        for name, given, result in (("floats", bits, floats), ("halves", floats, bits))
    },
    **{
        f"inline_round_half{n}": (
            "// A float16 value is rounded even when it never leaves the registers.\n"
            f"INLINE float{n} inline_round_half{n}(float{n} x) "
            f"{{ return inline_floats{n}(inline_halves{n}(x)); }}"
        )
        for n in (2, 4, 8)
    },
    "inline_quotient": """\
// a / b within 2 ulp, which is OpenCL's default, in a third of the instructions.
INLINE float inline_quotient(float a, float b)
{
    float q;
    asm("div.full.f32 %0, %1, %2;" : "=f"(q) : "f"(a), "f"(b));
    return q;
}""",
    **{
        f"inline_quotient{lanes}": (
            f"INLINE float{lanes} inline_quotient{lanes}(float{lanes} a, float{lanes} b)\n"
            f"{{\n    return (float{lanes})({half}(a.lo, b.lo), {half}(a.hi, b.hi));\n}}"
        )
        for lanes in (2, 4, 8, 16)
        for half in [f"inline_quotient{suffix(lanes // 2)}"]
    },
    "SWIZZLED": """\
// Where element `at` of a line lies. Each line moves its pieces, to start in another bank.
#define SWIZZLED(at, line, width) ((at) ^ ((line) * (width) / 8 & ((width) - 8)))""",
    "inline_describe": """\
// Tells the tensor cores where a matrix starts, in a panel of swizzled lines.
INLINE ulong inline_describe(__local const ushort *start, uint lines, uint width)
{
    const uint mode = width == 64 ? 1 : width == 32 ? 2 : 3;
    return upsample(mode << 30 | width, (lines * width / 8 << 16) + (uint)(size_t)start / 16);
}""",
    "BEGIN_PRODUCTS": """\
// OpenCL builds for sm_90, which lacks wgmma; PTX allows a second target directive.
#define BEGIN_PRODUCTS asm volatile(".target sm_90a\\n wgmma.fence.sync.aligned;" ::: "memory")""",
    "END_PRODUCTS": """\
#define END_PRODUCTS asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")""",
    "AWAIT_PRODUCTS": """\
// Waits until at most `pending` batches of products are under way.
#define AWAIT_PRODUCTS(pending) \\
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory")""",
    "HOLD": """\
// Keeps the compiler from moving a sum's uses to where the tensor cores still work on it.
#define HOLD(sum) asm volatile("" : "+f"(sum) :: "memory")""",
    "SHOW_TENSOR_CORES": """\
// The tensor cores read local memory by a path of their own, which a barrier does not order.
#define SHOW_TENSOR_CORES asm volatile("fence.proxy.async.shared::cta;" ::: "memory")""",
    "inline_halves2": """\
// Two floats, rounded to halves, in one register.
INLINE uint inline_halves2(float2 v)
{
    uint both;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(v.hi), "f"(v.lo));
    return both;
}""",
    "inline_exp2": """\
// 2^x within 2 ulp, in one instruction. What is too small for a normal float becomes 0.
INLINE float inline_exp2(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}""",
}


def use(k: Source, name: str, source: str = "") -> str:
    """The name of a helper, which the kernel then includes."""
    for needed in re.findall(r"\binline_\w+", source := source or HELPERS[name]):
        if needed != name:
            use(k, needed)
    k.include(name, source)
    return name


def has_shuffles(target: Target) -> bool:
    return target.nvidia >= 30


def has_tile_operations(target: Target) -> bool:
    """Whether it has `cp.async`, `ldmatrix` and a 16x8x16 `mma`: Ampere and later."""
    return target.nvidia >= 80 and target.max_work_group >= WARP


def has_warp_groups(target: Target) -> bool:
    """Whether it has `wgmma`, which is Hopper's alone, and the room for its large tiles."""
    return target.nvidia == 90 and target.local_bytes > 48 << 10
