"""The helper functions that a kernel gets when it needs them, for any number of lanes."""

from __future__ import annotations

from string import Template

from dfexplore.codegen.syntax import suffix

WIDE_VECTORS = "__attribute__((min_vector_width(512)))  // or vectors are split in two"
"""For a kernel that computes on 16 lanes."""

# The coefficients are minimax fits of the relative error. With float32 rounding, exp is
# within 1 ulp, and tanh and erf within 6. Each comparison below lets a NaN through.
_REDUCED_EXP = """\
    const float$n r = x - n * 0.693359375f + n * 0.00021219444f;  // x - n ln 2, in two steps
    const float$n p = 1.0f + r * (1.0f + r * (0.49999994f + r * (0.16666521f
        + r * (0.04166839f + r * (0.008368736f + r * 0.001381456f)))));"""

_HELPERS = {
    "inline_exp": f"""\
// exp(x) = 2^n exp(r), with a whole n and a small r. Faster than the built-in on a CPU.
INLINE float$n inline_exp$n(float$n x)
{{
    x = x > 89.0f ? 89.0f : x;
    x = x < -104.0f ? -104.0f : x;
    const float$n rounded = x * 1.44269504f + 12583166.0f;  // n + 254 is in the low bits
    const float$n n = rounded - 12583166.0f;
{_REDUCED_EXP}
    // 2^n may not fit a float, but its two halves do.
    const uint$n both = as_uint$n(rounded), first = both >> 1;
    return p * as_float$n(first << 23) * as_float$n((both - first) << 23);
}}""",
    "inline_decay": f"""\
// exp(x) for x <= 0, as 2^n exp(r) with a whole n and a small r.
INLINE float$n inline_decay$n(float$n x)
{{
    x = x < -104.0f ? -104.0f : x;
    const float$n rounded = x * 1.44269504f + 12583103.0f;  // n + 64 + 127 is in the low bits
    const float$n n = rounded - 12583103.0f;
{_REDUCED_EXP}
    return p * 0x1p-64f * as_float$n(as_uint$n(rounded) << 23);
}}""",
    "inline_tanh": """\
// tanh(x) as a ratio of polynomials. Beyond 9 it rounds to 1.
INLINE float$n inline_tanh$n(float$n x)
{
    const float$n s = x * x;
    const float$n p = 1.0f + s * (0.13381027f + s * (0.0034955887f
        + s * (2.060909e-05f + s * 1.335467e-08f)));
    const float$n q = 1.0f + s * (0.46714342f + s * (0.025876984f
        + s * (0.00032856356f + s * 7.776562e-07f)));
    const float$n y = x * p / q;
    return y * y > 1.0f || s > 81.0f ? as_float$n(as_uint$n(x) >> 31 << 31 | 0x3f800000u) : y;
}""",
    "inline_erf": """\
// erf(x) as a ratio of polynomials. Beyond 3.92 it rounds to 1.
INLINE float$n inline_erf$n(float$n x)
{
    const float$n s = x * x;
    const float$n p = 1.1283791f + s * (0.19040713f + s * (0.052748814f
        + s * (0.0037656461f + s * (0.0002848835f + s * 2.050084e-06f))));
    const float$n q = 1.0f + s * (0.5020767f + s * (0.11410939f
        + s * (0.014969275f + s * (0.0011625428f + s * 3.8091723e-05f))));
    const float$n y = x * p / q;
    return y * y > 1.0f || s > 15.36f ? as_float$n(as_uint$n(x) >> 31 << 31 | 0x3f800000u) : y;
}""",
    "inline_round_half": """\
// A float16 value is rounded even when it never leaves the registers.
INLINE float$n inline_round_half$n(float$n x)
{
    ushort$n bits;
    vstore_half$n(x, 0, (half *)&bits);
    return vload_half$n(0, (const half *)&bits);
}""",
    "inline_load_half": """\
// vload_half$n, by way of a copy: PoCL 3 takes its address to be a multiple of 16.
INLINE float$n inline_load_half$n(__global const half *p)
{
    typedef ushort$n unaligned __attribute__((aligned(2)));
    const ushort$n bits = *(__global const unaligned *)p;
    return vload_half$n(0, (const half *)&bits);
}""",
    "inline_store_half": """\
// vstore_half$n, by way of a copy: PoCL 3 takes its address to be a multiple of 16.
INLINE void inline_store_half$n(__global half *p, float$n x)
{
    ushort$n bits;
    vstore_half$n(x, 0, (half *)&bits);
    typedef ushort$n unaligned __attribute__((aligned(2)));
    *(__global unaligned *)p = bits;
}""",
    "inline_whole": """\
// x rounded toward zero. NaN gives 0, and what a long cannot hold gives its nearest end.
INLINE long$n inline_whole$n(float$n x)
{
    const long$n whole = convert_long$n(x > -0x1p63f && x < 0x1p63f ? x : 0.0f);
    const long$n end = convert_long$n(x < 0.0f) ? (long$n)(LONG_MIN) : (long$n)(LONG_MAX);
    return convert_long$n(x <= -0x1p63f || x >= 0x1p63f) ? end : whole;
}""",
    "LOAD": """\
// A vector that may start at any element. On a CPU this beats vload$n and vstore$n.
typedef float$n float${n}u __attribute__((aligned(4)));
#define LOAD$n(p) (*(__global const float${n}u *)(p))
#define STORE$n(p, value) (*(__global float${n}u *)(p) = (value))""",
    "LANES": "#define LANES$n ((int$n)($numbers))",
    "GATHER": "#define GATHER$n(p, step) ((float$n)($strided))",
    "STRIDED": """\
// One load a lane. `volatile` keeps the compiler from using its slower gather instruction.
#define STRIDED$n(space, p, step) GATHER$n((volatile space const float *)(p), step)""",
    "SCATTER": "#define SCATTER$n(p, step, v) ($scattered)",
    "inline_pick": """\
// Lane l of the result is lane i[l] of v.
INLINE float$n inline_pick$n(float$n v, int$n i)
{
#if $n == 16 && defined(__AVX512F__)
    return __builtin_ia32_permvarsf512(v, i);
#elif $n == 8 && defined(__AVX2__)
    return __builtin_ia32_permvarsf256(v, i);
#else
    return shuffle(v, as_uint$n(i));
#endif
}""",
    "INLINE": "#define INLINE static inline __attribute__((always_inline))",
    "PREFETCH": """\
// Asks for a cache line ahead of its use. PoCL's own prefetch() does nothing.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p), 0, 2)
#else
#define PREFETCH(p)
#endif""",
}


def helper(name: str, lanes: int) -> str:
    """The source of a helper. Its name in a kernel ends with its lanes."""
    digits = [f"{lane:x}" for lane in range(lanes)]
    return Template(_HELPERS[name]).substitute(
        n=suffix(lanes),
        numbers=", ".join(map(str, range(lanes))),
        strided=_listed([f"(p)[{lane} * (step)]" for lane in range(lanes)], " \\"),
        scattered=_listed([f"(p)[{int(d, 16)} * (step)] = (v).s{d}" for d in digits], " \\", 3),
    )


def _listed(items: list[str], continuation: str, per_line: int = 4) -> str:
    rows = [", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line)]
    return f"{continuation}\n        " + f",{continuation}\n        ".join(rows)
