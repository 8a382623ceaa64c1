"""The GPU path: one program for each head of each window gathers its tokens, attends, and scatters them back."""

import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.window_attention.reference import heads_and_width

SMALLEST_BLOCK = 16  # Of a `tl.dot`.


@triton.jit
def window_kernel(
    output: tl.tensor,
    qkv: tl.tensor,
    query_rows: tl.tensor,
    logit_bias: tl.tensor,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    PLACES: tl.constexpr,
    BIAS_PLANES: tl.constexpr,
    PLACE_BLOCK: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
) -> None:
    plane, image = tl.program_id(0), tl.program_id(1).to(tl.int64)
    place, channel = tl.arange(0, PLACE_BLOCK), tl.arange(0, WIDTH_BLOCK)[None, :]
    is_place = place < PLACES
    exists = is_place[:, None] & (channel < WIDTH)
    row = tl.load(query_rows + plane * PLACES + place, is_place, 0)[:, None]
    query = qkv + (image * (TOKENS + 1) * 3 * HEADS + row) * WIDTH + channel
    q = tl.load(query, exists, 0.0)
    k = tl.load(query + HEADS * WIDTH, exists, 0.0)
    v = tl.load(query + 2 * HEADS * WIDTH, exists, 0.0)

    pair = (plane % BIAS_PLANES * PLACES + place[:, None]) * PLACES + place[None, :]
    bias = tl.load(logit_bias + pair, is_place[:, None] & is_place[None, :], 0.0).to(tl.float32)
    logits = tl.dot(q, tl.trans(k), input_precision="ieee") * WIDTH**-0.5 + bias
    logits = tl.where(is_place[None, :], logits, float("-inf"))
    weights = tl.exp(logits - tl.max(logits, 1, keep_dims=True))
    attended = tl.dot(weights.to(v.dtype), v, input_precision="ieee") / tl.sum(weights, 1, keep_dims=True)

    token = row // (3 * HEADS)
    target = output + ((image * TOKENS + token) * HEADS + plane % HEADS) * WIDTH + channel
    tl.store(target, attended, exists & (token < TOKENS))


def attend_in_windows(qkv: Tensor, into_windows: Tensor, out_of_windows: Tensor, logit_bias: Tensor) -> Tensor:
    images, tokens, (heads, width) = len(qkv), qkv.shape[1] - 1, heads_and_width(qkv, out_of_windows)
    _, bias_planes, places, _ = logit_bias.shape
    output = qkv.new_empty(images, tokens, heads * width)
    window_kernel[into_windows.shape[1] // places, images](
        *(output, qkv.contiguous(), into_windows.contiguous(), logit_bias.contiguous()),
        TOKENS=tokens,
        HEADS=heads,
        WIDTH=width,
        PLACES=places,
        BIAS_PLANES=bias_planes,
        PLACE_BLOCK=max(triton.next_power_of_2(places), SMALLEST_BLOCK),
        WIDTH_BLOCK=max(triton.next_power_of_2(width), SMALLEST_BLOCK),
        num_warps=2 * qkv.element_size(),  # Without tensor cores, fp32 needs twice the registers.
    )
    return output
