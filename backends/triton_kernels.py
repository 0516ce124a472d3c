"""GEMM, convolution and attention in Triton. Each parameter has its name in the manifest."""

from typing import TypeAlias

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

Pointer: TypeAlias = tl.tensor
Scalar: TypeAlias = tl.tensor


@triton.jit
def wait_for_inputs() -> None:
    gdc_wait()
    gdc_launch_dependents()


@triton.jit
def finish_tile(
    total: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_count: Scalar,
    column_count: Scalar,
    out: Pointer,
    bias: Pointer,
    residual: Pointer,
    relu: Scalar,
) -> None:
    inside = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    cells = rows.to(tl.int64)[:, None] * column_count + columns[None, :]
    if bias.to(tl.int64) != 0:
        total += tl.load(bias + columns, columns < column_count).to(tl.float32)[None, :]
    if residual.to(tl.int64) != 0:
        total += tl.load(residual + cells, inside).to(tl.float32)
    if relu != 0:
        total = tl.where(total < 0, 0.0, total)  # unlike a maximum, this keeps NaN
    tl.store(out + cells, total.to(out.dtype.element_ty), inside)


@triton.jit
def gemm(
    a: Pointer,
    b: Pointer,
    out: Pointer,
    bias: Pointer,
    residual: Pointer,
    relu: Scalar,
    m: Scalar,
    n: Scalar,
    k: Scalar,
    a_pitch: Scalar,
    b_pitch: Scalar,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    across = tl.cdiv(n, BLOCK_N)
    rows = tl.program_id(0) // across * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N)
    ks = tl.arange(0, BLOCK_K)
    # Rows beyond the edge repeat the last one, and are never stored.
    from_a = a + tl.minimum(rows, m - 1).to(tl.int64)[:, None] * a_pitch + ks[None, :]
    from_b = b + tl.minimum(columns, n - 1).to(tl.int64)[None, :] * b_pitch + ks[:, None]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    wait_for_inputs()
    for start in range(0, k, BLOCK_K):
        inside = ks < k - start
        left = tl.load(from_a + start, inside[None, :], 0.0)
        right = tl.load(from_b + start, inside[:, None], 0.0)
        total = tl.dot(left, right, total)
    finish_tile(total, rows, columns, m, n, out, bias, residual, relu)


@triton.jit
def conv(
    x: Pointer,
    w: Pointer,
    out: Pointer,
    bias: Pointer,
    residual: Pointer,
    relu: Scalar,
    pixels: Scalar,
    height: Scalar,
    width: Scalar,
    channels: Scalar,
    filters: Scalar,
    out_height: Scalar,
    out_width: Scalar,
    window_height: Scalar,
    window_width: Scalar,
    stride_y: Scalar,
    stride_x: Scalar,
    dilation_y: Scalar,
    dilation_x: Scalar,
    pad_y: Scalar,
    pad_x: Scalar,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """An implicit GEMM: M is the output's pixels, and K the channels of each tap."""
    across = tl.cdiv(filters, BLOCK_N)
    rows = tl.program_id(0) // across * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N)
    pixel = tl.minimum(rows, pixels - 1)
    image_top = (pixel // out_width // out_height).to(tl.int64) * height
    top = pixel // out_width % out_height * stride_y - pad_y
    side = pixel % out_width * stride_x - pad_x
    taps = window_height * window_width
    filter_start = tl.minimum(columns, filters - 1).to(tl.int64) * taps * channels
    k_tiles = tl.cdiv(channels, BLOCK_K)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    wait_for_inputs()
    for step in range(taps * k_tiles):
        tap = step // k_tiles
        ks = step % k_tiles * BLOCK_K + tl.arange(0, BLOCK_K)
        at_y = top + tap // window_width * dilation_y
        at_x = side + tap % window_width * dilation_x
        in_image = (at_y >= 0) & (at_y < height) & (at_x >= 0) & (at_x < width)
        pixel_start = ((image_top + at_y) * width + at_x) * channels
        inside = ks < channels
        left = tl.load(
            x + pixel_start[:, None] + ks[None, :], in_image[:, None] & inside[None, :], 0.0
        )
        right = tl.load(
            w + filter_start[None, :] + tap * channels + ks[:, None], inside[:, None], 0.0
        )
        total = tl.dot(left, right, total)
    finish_tile(total, rows, columns, pixels, filters, out, bias, residual, relu)


@triton.jit
def attention(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    bias: Pointer,
    out: Pointer,
    scale: Scalar,
    heads: Scalar,
    key_heads: Scalar,
    queries: Scalar,
    keys: Scalar,
    head_size: Scalar,
    causal_offset: Scalar,
    zero_masked_rows: Scalar,
    zero_nan_rows: Scalar,
    q_batch_stride: Scalar,
    q_head_stride: Scalar,
    q_row_stride: Scalar,
    k_batch_stride: Scalar,
    k_head_stride: Scalar,
    k_row_stride: Scalar,
    v_batch_stride: Scalar,
    v_head_stride: Scalar,
    v_row_stride: Scalar,
    bias_batch_stride: Scalar,
    bias_head_stride: Scalar,
    bias_row_stride: Scalar,
    bias_key_stride: Scalar,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    WIDTH: tl.constexpr,
    HAS_BIAS: tl.constexpr,
) -> None:
    """One pass over the keys, with a running maximum and sum for each query."""
    tiles = tl.cdiv(queries, BLOCK_M)
    first = tl.program_id(0) % tiles * BLOCK_M
    head = (tl.program_id(0) // tiles % heads).to(tl.int64)
    batch = (tl.program_id(0) // tiles // heads).to(tl.int64)
    key_head = head // (heads // key_heads)
    rows = first + tl.arange(0, BLOCK_M)
    read_rows = tl.minimum(rows, queries - 1).to(tl.int64)[:, None]
    lanes = tl.arange(0, WIDTH)[None, :]
    in_head = lanes < head_size
    q += batch * q_batch_stride + head * q_head_stride
    k += batch * k_batch_stride + key_head * k_head_stride
    v += batch * v_batch_stride + key_head * v_head_stride
    bias += batch * bias_batch_stride + head * bias_head_stride

    peak = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    mass = tl.zeros((BLOCK_M,), tl.float32)
    total = tl.zeros((BLOCK_M, WIDTH), tl.float32)
    wait_for_inputs()
    query_tile = tl.load(q + read_rows * q_row_stride + lanes, in_head, 0.0)
    for start in range(0, tl.minimum(keys, first + BLOCK_M + causal_offset), BLOCK_N):
        key = start + tl.arange(0, BLOCK_N)
        far_key = key.to(tl.int64)
        present = (key < keys)[:, None] & in_head
        key_tile = tl.load(k + far_key[:, None] * k_row_stride + lanes, present, 0.0)
        value_tile = tl.load(v + far_key[:, None] * v_row_stride + lanes, present, 0.0)
        scores = tl.dot(query_tile, tl.trans(key_tile)) * scale
        if HAS_BIAS:
            cells = read_rows * bias_row_stride + far_key[None, :] * bias_key_stride
            scores += tl.load(bias + cells, (key < keys)[None, :], 0.0).to(tl.float32)
        visible = (key < keys)[None, :] & (key[None, :] <= rows[:, None] + causal_offset)
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        base = tl.where(new_peak == float("-inf"), 0.0, new_peak)  # no key is visible yet
        weights = tl.exp(scores - base[:, None])
        decay = tl.exp(peak - base)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(value_tile.dtype), value_tile, total * decay[:, None])
        peak = new_peak
    is_kept = (mass > 0) | tl.where(mass == 0, zero_masked_rows == 0, zero_nan_rows == 0)
    result = tl.where(is_kept[:, None], total / mass[:, None], 0.0)
    cells_out = ((batch * queries + rows[:, None]) * heads + head) * head_size + lanes
    tl.store(out + cells_out, result.to(out.dtype.element_ty), (rows < queries)[:, None] & in_head)
