"""The GPU path: one program per instance, which visits only the cameras that see it."""

import triton
import triton.language as tl
from torch import Tensor

from bevperc_plugins.deformable_aggregation import reference
from bevperc_plugins.projection.kernel import transform

MIN_DEPTH = tl.constexpr(reference.MIN_DEPTH)
# For the published 16 x 256 tile, that is four warps in fp16, which an H100 ran fastest, and eight in fp32.
TILE_BYTES_PER_WARP = 2048
MIN_WARPS, MAX_WARPS = 4, 16


@triton.jit
def aggregation_kernel(
    output: tl.tensor,
    features: tl.tensor,
    points: tl.tensor,
    projections: tl.tensor,
    instance_logits: tl.tensor,
    camera_logits: tl.tensor,
    CAMERAS: tl.constexpr,
    PIXELS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    GROUPS: tl.constexpr,
    GROUP_WIDTH: tl.constexpr,
    POINT_BLOCK: tl.constexpr,
    GROUP_BLOCK: tl.constexpr,
    WIDTH_BLOCK: tl.constexpr,
) -> None:
    # Every tile is [point, group, channel within the group], or broadcasts to it.
    instance = tl.program_id(0)
    point = tl.arange(0, POINT_BLOCK)[:, None, None]
    group = tl.arange(0, GROUP_BLOCK)[None, :, None]
    lane = tl.arange(0, WIDTH_BLOCK)[None, None, :]
    channel = group * GROUP_WIDTH + lane
    is_point = point < POINTS
    is_logit = is_point & (group < GROUPS)
    is_channel = (group < GROUPS) & (lane < GROUP_WIDTH)

    level_stride = POINTS * GROUPS
    own_logits = instance_logits + instance * LEVELS * level_stride + point * GROUPS + group
    all_camera_logits = camera_logits + point * GROUPS + group

    # The softmax spans every camera, seen or not: a running maximum and sum, reduced over points last.
    peak = tl.full((POINT_BLOCK, GROUP_BLOCK, 1), -1e30, tl.float32)
    mass = tl.zeros((POINT_BLOCK, GROUP_BLOCK, 1), tl.float32)
    for level in range(LEVELS):
        own = tl.load(own_logits + level * level_stride, is_logit, 0.0).to(tl.float32)
        for camera in tl.static_range(CAMERAS):
            shared = tl.load(all_camera_logits + (camera * LEVELS + level) * level_stride, is_logit, 0.0)
            logit = tl.where(is_point, own + shared.to(tl.float32), -1e30)
            higher = tl.maximum(peak, logit)
            mass = mass * tl.exp(peak - higher) + tl.exp(logit - higher)
            peak = higher
    top = tl.max(peak, axis=0, keep_dims=True)
    total = tl.sum(mass * tl.exp(peak - top), axis=0, keep_dims=True)

    xyz = points + (instance * POINTS + point) * 3
    x = tl.load(xyz, is_point, 0.0)
    y = tl.load(xyz + 1, is_point, 0.0)
    z = tl.load(xyz + 2, is_point, 0.0)

    sums = tl.zeros((POINT_BLOCK, GROUP_BLOCK, WIDTH_BLOCK), tl.float32)
    for view in range(CAMERAS):
        matrix = projections + view * 12
        depth = tl.maximum(transform(matrix + 8, x, y, z), MIN_DEPTH)
        u = transform(matrix, x, y, z) / depth
        v = transform(matrix + 4, x, y, z) / depth
        visible = is_point & (u > 0) & (u < 1) & (v > 0) & (v < 1)
        if tl.max(visible.to(tl.int32)) > 0:
            u = tl.where(visible, u, 0.0)
            v = tl.where(visible, v, 0.0)
            level_start = view * PIXELS
            for step in range(LEVELS):
                height = ((HEIGHT - 1) >> step) + 1
                width = ((WIDTH - 1) >> step) + 1
                mine = tl.load(own_logits + step * level_stride, is_logit, 0.0).to(tl.float32)
                theirs = tl.load(all_camera_logits + (view * LEVELS + step) * level_stride, is_logit, 0.0)
                weight = tl.exp(tl.where(visible, mine + theirs.to(tl.float32) - top, -1e30))
                exact_row = v * height - 0.5
                exact_column = u * width - 0.5
                for corner in range(4):  # Unrolled, it spills registers in fp32.
                    row = tl.floor(exact_row) + corner // 2
                    column = tl.floor(exact_column) + corner % 2
                    share = (1 - tl.abs(exact_row - row)) * (1 - tl.abs(exact_column - column))
                    on_map = visible & (row >= 0) & (row < height) & (column >= 0) & (column < width)
                    pixel = level_start + row.to(tl.int32) * width + column.to(tl.int32)
                    address = features + pixel.to(tl.int64) * (GROUPS * GROUP_WIDTH) + channel
                    sums += weight * share * tl.load(address, on_map & is_channel, 0.0).to(tl.float32)
                level_start += height * width

    result = tl.sum(sums, axis=0, keep_dims=True) / total
    tl.store(output + instance * GROUPS * GROUP_WIDTH + channel, result, is_channel)


def launch(*tensors: Tensor, height: int, width: int) -> None:
    _, features, _, _, instance_logits, _ = tensors
    cameras, pixels, channels = features.shape
    instances, levels, points, groups = instance_logits.shape
    point_block, group_block, width_block = map(triton.next_power_of_2, (points, groups, channels // groups))
    tile_bytes = point_block * group_block * width_block * features.element_size()
    aggregation_kernel[(instances,)](
        *tensors,
        CAMERAS=cameras,
        PIXELS=pixels,
        HEIGHT=height,
        WIDTH=width,
        LEVELS=levels,
        POINTS=points,
        GROUPS=groups,
        GROUP_WIDTH=channels // groups,
        POINT_BLOCK=point_block,
        GROUP_BLOCK=group_block,
        WIDTH_BLOCK=width_block,
        num_warps=min(max(tile_bytes // TILE_BYTES_PER_WARP, MIN_WARPS), MAX_WARPS),
    )
