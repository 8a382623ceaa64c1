"""The LiDAR and camera encoders, and the BEV decoder."""

from typing import Annotated

from pydantic import Field

from bevperc.config.backbones import read_resnet, read_swin
from bevperc.config.fields import Count, Positive, Settings
from bevperc.config.section import BN, RELU, Section
from bevperc.models.bevfusion.training_parts.grid import Bound, Box, Grid

LIDAR_EPS = 1e-3
ALL_MAPS = [0, 1, 2, 3]  # A backbone's, at strides 4 to 32.
PLAIN_CONV = {"type": "Conv2d", "bias": False}

VoxelSize = tuple[Positive, Positive, Positive]
Channels = Annotated[list[Annotated[list[int], Field(min_length=1)]], Field(min_length=1)]
Factors = Annotated[list[Positive], Field(min_length=1)]


def read_lidar(branch: Section, voxels: Section, encoder: Section) -> tuple[Settings, Grid]:
    box, size = voxels.get("point_cloud_range", Box), voxels.get("voxel_size", VoxelSize)
    limit = voxels.get("max_voxels", int | tuple[int, int])
    voxels.ignore("deterministic")
    grid = Grid(f"{voxels.name('point_cloud_range')} with its voxel_size", box, size[:2], voxels.reading)
    lidar: Settings = {
        "voxel_size": size,
        "max_voxels": limit if isinstance(limit, int) else limit[1],  # Training's comes first, then testing's.
        "points_per_voxel": voxels.get("max_num_points", int),
    }
    cells = [round((box[axis + 3] - box[axis]) / size[axis]) for axis in (0, 1)]
    if encoder.type("SparseEncoder", "BEVFusionSparseEncoder", "PointPillarsEncoder") == "PointPillarsEncoder":
        branch.stated(voxelize_reduce=False)
        return lidar | _pillars(encoder, grid, size, cells), grid
    branch.defaults(voxelize_reduce=True)
    lidar |= _sparse_encoder(encoder, grid, cells)
    return lidar, grid.coarser(2 ** (len(lidar["widths"]) - 1))


def _sparse_encoder(encoder: Section, grid: Grid, cells: list[int]) -> Settings:
    *shape, layers = encoder.get("sparse_shape", tuple[int, int, int])
    encoder.agree("sparse_shape", shape, grid.source, cells)
    stages = encoder.get("encoder_channels", Channels)
    widths = [stage[0] for stage in stages]
    # Each stage but the last ends in a strided layer, which leads to the next one's width.
    blocks = [len(stage) - 1 for stage in stages[:-1]] + [len(stages[-1])]
    plain = [
        [width] * count + widths[n + 1 : n + 2] for n, (width, count) in enumerate(zip(widths, blocks, strict=True))
    ]
    encoder.stated(block_type="basicblock", encoder_channels=plain)
    encoder.defaults(order=["conv", "norm", "act"], norm_cfg=BN | {"eps": LIDAR_EPS}, return_middle_feats=False)
    encoder.agree("base_channels", [encoder.get("base_channels", int, widths[0])], "its first stage", widths[:1])
    paddings = encoder.get("encoder_paddings", list[list[int | tuple[int, int, int]]])
    if len(paddings) < len(stages) - 1 or any(len(a) < len(b) for a, b in zip(paddings, stages[:-1], strict=False)):
        encoder.lacks("has fewer encoder_paddings than encoder_channels.")
    strided = [paddings[index][count] for index, count in enumerate(blocks[:-1])]  # A block's own is never read.
    return {
        "type": "sparse",
        "layers": layers,
        "widths": widths,
        "blocks": blocks,
        "output_width": encoder.get("output_channels", int, 128),
        "paddings": [(each,) * 3 if isinstance(each, int) else each for each in strided],
    }


def _pillars(encoder: Section, grid: Grid, size: tuple[float, ...], cells: list[int]) -> Settings:
    net, scatter = encoder.section("pts_voxel_encoder"), encoder.section("pts_middle_encoder")
    # A config that inherits from a voxel model keeps these, and the pillar encoder discards them.
    encoder.ignore("block_type", "encoder_channels", "encoder_paddings", "order", "output_channels", "sparse_shape")
    net.type("PillarFeatureNet")
    scatter.type("PointPillarsScatter")
    # Of these, only the pillars' centres are made.
    net.agree("voxel_size", net.get("voxel_size", VoxelSize)[:2], grid.source, size[:2])
    net.agree("point_cloud_range", net.get("point_cloud_range", Box)[:2], grid.source, grid.low)
    scatter.agree("output_shape", scatter.get("output_shape", list[int]), grid.source, cells)
    return {
        "type": "pillars",
        "widths": net.get("feat_channels", list[int], [64]),
        "with_distance": net.get("with_distance", bool, False),
        "norm_eps": net.batch_norm_eps(LIDAR_EPS),
    }


def read_camera(backbone: Section, neck: Section, lift: Section) -> tuple[Settings, Grid]:
    camera: Settings = {}
    with backbone.reading.part("camera.backbone.type", backbone):
        is_swin = backbone.type("SwinTransformer", "ResNet") == "SwinTransformer"
        camera["backbone"] = read_swin(backbone) if is_swin else read_resnet(backbone)
    with backbone.reading.part("camera.neck", neck):
        camera |= _image_neck(neck)
    if "backbone" in camera and "neck" in camera:
        maps = len(camera["neck"]["widths"]) if camera["neck"] else 3
        if backbone.get("out_indices", list[int], ALL_MAPS) != ALL_MAPS[-maps:]:
            backbone.refuse("out_indices", ALL_MAPS[-maps:])
    else:
        backbone.ignore("out_indices")
    camera["lift"] = "lss" if lift.type("LSSTransform", "DepthLSSTransform") == "LSSTransform" else "depth-lss"
    lift.defaults(add_depth_features=False)
    x, y, z, depth = (lift.get(f"{axis}bound", Bound) for axis in "xyzd")
    lift.agree("zbound", [z[2]], "its span, for bevperc to pool into one layer,", [z[1] - z[0]])
    camera |= {
        "depth": depth[:2],
        "depth_step": depth[2],
        "width": lift.get("out_channels", int),
        "cell": x[2] if x[2] == y[2] else (x[2], y[2]),
        "z": z[:2],
        "downsample": lift.get("downsample", Annotated[int, Field(ge=1, le=2)], 1),
    }
    box = x[0], y[0], z[0], x[1], y[1], z[1]
    grid = Grid(f"{lift.name('xbound')} with its ybound", box, (x[2], y[2]), lift.reading)
    return camera, grid.coarser(camera["downsample"])


def _image_neck(neck: Section) -> Settings:
    if neck.type("GeneralizedLSSFPN", "SECONDFPN") == "SECONDFPN":
        return {"neck": _second_fpn(neck)}
    neck.defaults(start_level=0, end_level=-1, no_norm_on_lateral=False, norm_cfg=BN, act_cfg=RELU)
    neck.ignore("num_outs")
    upsampling = neck.section("upsample_cfg", {"mode": "bilinear", "align_corners": True})
    upsampling.stated(mode="bilinear")
    return {
        "neck": None,
        "neck_width": neck.get("out_channels", int),
        "neck_aligns_corners": upsampling.get("align_corners", bool, False),
    }


def _second_fpn(neck: Section) -> Settings:
    neck.type("SECONDFPN")
    neck.defaults(conv_cfg=PLAIN_CONV, upsample_cfg={"type": "deconv", "bias": False})
    return {
        "widths": neck.get("out_channels", list[int]),
        "upsample": neck.get("upsample_strides", Factors),
        "conv_for_no_stride": neck.get("use_conv_for_no_stride", bool, False),
        "norm_eps": neck.batch_norm_eps(LIDAR_EPS),
    }


def read_decoder(backbone: Section, neck: Section) -> tuple[Settings, float]:
    """Its settings, and how many of its input's cells make one of its output's."""
    if backbone.type("SECOND", "GeneralizedResNet") == "GeneralizedResNet":
        widths = [width for _, width, _ in backbone.get("blocks", list[tuple[int, int, int]])]
        backbone.stated(blocks=[[2, width, stride] for width, stride in zip(widths, (2, 2, 1), strict=False)])
        neck.stated(type="LSSFPN", in_indices=[-1, 0], scale_factor=2)
        return {"type": "resnet", "widths": widths, "neck_width": neck.get("out_channels", int)}, 1
    backbone.defaults(conv_cfg=PLAIN_CONV)
    fpn, strides = _second_fpn(neck), backbone.get("layer_strides", Annotated[list[Count], Field(min_length=1)])
    settings = {
        "type": "second",
        "widths": backbone.get("out_channels", list[int]),
        "layers": [count + 1 for count in backbone.get("layer_nums", list[int])],  # It leaves out each stage's first.
        "strides": strides,
        "norm_eps": backbone.batch_norm_eps(LIDAR_EPS),
        "neck_width": fpn["widths"],
        "upsample": fpn["upsample"],
        "conv_for_no_stride": fpn["conv_for_no_stride"],
        "neck_norm_eps": fpn["norm_eps"],
    }
    return settings, strides[0] / fpn["upsample"][0]
