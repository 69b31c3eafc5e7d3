"""NVIDIA's warp instructions in plain OpenCL, so that any device can run the h100 schedules.

The layouts follow the PTX manual. A warp's registers pass through local memory, between barriers.
"""

from dfexplore.codegen.gpu import ptx, warp_groups

BOARD = "__local uint warp_board[512 * 6];"

_MATRICES = """\
uint4 emulated_{name}(__local uint *board, __local const ushort *row)
{{
    const int item = get_local_id(0), lane = item % 32;
    for (int n = 0; n < 4; ++n) board[item * 4 + n] = row[2 * n] | (uint)row[2 * n + 1] << 16;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint parts[4];
    for (int m = 0; m < 4; ++m) {{
        __local const ushort *matrix = (__local const ushort *)(board + (item - lane + m * 8) * 4);
        const int r = lane / 4, c = lane % 4 * 2;
        parts[m] = matrix[{low}] | (uint)matrix[{high}] << 16;
    }}
    barrier(CLK_LOCAL_MEM_FENCE);
    return (size_t)row % 16 ? (uint4)(0x7e007e00) : vload4(0, parts);
}}
#define inline_{name}(row) emulated_{name}(warp_board, row)"""

HELPERS = {
    "inline_exchange": """\
uint emulated_exchange(__local uint *board, uint value, int mask)
{
    board[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = board[get_local_id(0) ^ mask % 32];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}
#define inline_exchange(value, mask) emulated_exchange(warp_board, value, mask)""",
    "inline_copy": """\
void inline_copy(__local void *to, __global const void *from, int inside)
{
    uint4 piece = inside ? *(__global const uint4 *)from : (uint4)(0);
    *(__local uint4 *)to = ((size_t)from | (size_t)to) % 16 ? (uint4)(0x7fc07e00) : piece;
}""",
    "AWAIT_COPIES": "#define AWAIT_COPIES(pending)",
    "inline_matrices": _MATRICES.format(name="matrices", low="r * 8 + c", high="r * 8 + c + 1"),
    "inline_transposed": _MATRICES.format(name="transposed", low="c * 8 + r", high="c * 8 + 8 + r"),
    "inline_mma": """\
void emulated_mma(__local uint *board, float *upper, float *lower, uint4 a, uint2 b)
{
    const int item = get_local_id(0), lane = item % 32;
    vstore4(a, 0, board + item * 6);
    vstore2(b, 0, board + item * 6 + 4);
    barrier(CLK_LOCAL_MEM_FENCE);
    __local const half *warp = (__local const half *)(board + (item - lane) * 6);
    for (int k = 0; k < 16; k += 2) {
        __local const half *left = warp + (lane / 4 * 4 + k % 8 / 2) * 12 + k / 8 * 4;
        for (int j = 0; j < 2; ++j) {
            const int owner = (lane % 4 * 2 + j) * 4 + k % 8 / 2;
            const float2 right = vload_half2(4 + k / 8, warp + owner * 12);
            upper[j] += dot(vload_half2(0, left), right);
            lower[j] += dot(vload_half2(1, left), right);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}
#define inline_mma(upper, lower, a, b) emulated_mma(warp_board, upper, lower, a, b)""",
    "inline_halves2": """\
uint inline_halves2(float2 v)
{
    ushort2 both;
    vstore_half2(v, 0, (half *)&both);
    return as_uint(both);
}""",
    "inline_floats2": """\
float2 inline_floats2(uint both) { return vload_half2(0, (const half *)&both); }""",
    "inline_exp2": "#define inline_exp2 exp2",
    "inline_quotient": "#define inline_quotient(a, b) ((a) / (b))",
    # The real descriptor, of an address that counts from the pool's start.
    "inline_describe": ptx.HELPERS["inline_describe"].replace(
        "inline_describe(__local const ushort *", "describe(uint "
    )
    + "\n#define inline_describe(p, ...) describe(2 * (p - (__local ushort *)pool), __VA_ARGS__)",
    "HOLD": "#define HOLD(sum)",
    "AWAIT_PRODUCTS": "#define AWAIT_PRODUCTS(pending)",
    **{name: f"#define {name}" for name in ("BEGIN_PRODUCTS", "END_PRODUCTS", "SHOW_TENSOR_CORES")},
    "inline_wgmma": """\
float described(__local const float4 *pool, ulong matrix, int across, int place, int k)
{
    const int start = matrix % 16384 * 16, width = 256 >> (matrix >> 62);
    const int leading = (matrix >> 16) % 16384 * 16, stride = (matrix >> 32) % 16384 * 16;
    int at = start + (across ? place * 2 / width * leading + place * 2 % width
        + k / 8 * stride + k % 8 * width : place / 8 * stride + place % 8 * width + k * 2);
    at ^= at / 128 % (width / 16) * 16;
    return vload_half(at / 2, (__local const half *)pool);
}
void inline_wgmma(__local const float4 *pool, __local uint *board, int columns, int a_across,
    int b_across, float *upper, float *lower, uint4 held, ulong a, ulong b)
{
    const int item = get_local_id(0), row = item / 32 % 4 * 16 + item % 32 / 4;
    vstore4(held, item, board);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; ++k) {
        __local const half *owner = (__local const half *)(board + (item / 4 * 4 + k % 8 / 2) * 4);
        float left[2];
        for (int i = 0; i < 2; ++i)
            left[i] = a ? described(pool, a, a_across, row + i * 8, k)
                : vload_half(k / 8 * 4 + i * 2 + k % 2, owner);
        for (int j = 0; j < columns / 4; ++j) {
            const float right = described(pool, b, b_across, j / 2 * 8 + item % 4 * 2 + j % 2, k);
            upper[j] += left[0] * right;
            lower[j] += left[1] * right;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}""",
}


def install():
    """Replaces the helpers for the rest of the process."""
    real_use, real_wgmma = ptx.use, warp_groups.wgmma

    def use(k, name, source=""):
        if "warp_board" in (source or ptx.HELPERS[name]) and BOARD not in k.declarations:
            k.declarations.append(BOARD)
        return real_use(k, name, source)

    def wgmma(columns, lies_across):
        name, flags = real_wgmma(columns, lies_across)[0], [int(flag) for flag in lies_across]
        sides = "(uint4)(0), a" if len(flags) == 2 else "a, 0"
        call = f"pool, warp_board, {columns}, {flags[0]}, {flags[-1]}, upper, lower, {sides}, b"
        return name, f"#define {name}(upper, lower, a, b) inline_wgmma({call})"

    ptx.HELPERS.update(HELPERS)
    assert not any("asm" in text for text in ptx.HELPERS.values())
    ptx.use, warp_groups.wgmma = use, wgmma
