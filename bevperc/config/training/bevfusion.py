"""The configs of MIT's BEVFusion and of mmdetection3d's, which hold the same parts under other names."""

from statistics import fmean
from typing import Annotated, NamedTuple

from pydantic import Field

from bevperc.config.fields import Positive
from bevperc.config.points import LEADING, MAX_COLUMNS
from bevperc.config.training.backbones import read_resnet, read_swin
from bevperc.config.training.heads import Bound, Box, Grid, as_range, read_detection, read_map
from bevperc.config.training.section import BN, RELU, Section, Settings, agree
from bevperc.errors import ConfigError

STEPS = ("LoadPointsFromFile", "LoadPointsFromMultiSweeps", "PointsRangeFilter", "ImageAug3D")
MIT_STEPS = (*STEPS, "LoadMultiViewImageFromFiles", "ImageNormalize", "GlobalRotScaleTrans")
MMDET3D_STEPS = (*STEPS, "BEVLoadMultiViewImageFromFiles")
BOOKKEEPING = (
    *("LoadAnnotations3D", "LoadBEVSegmentation", "ObjectRangeFilter", "ObjectNameFilter", "GTDepth"),
    *("LoadRadarPointsMultiSweeps", "DefaultFormatBundle3D", "Collect3D", "Pack3DDetInputs"),
)
LIDAR_BN = BN | {"eps": 1e-3}
PLAIN_CONV = {"type": "Conv2d", "bias": False}
AGE_COLUMN = 4  # Accumulating sweeps overwrites it.

Columns = Annotated[int, Field(le=MAX_COLUMNS)] | list[Annotated[int, Field(ge=0)]]


class Parts(NamedTuple):
    camera: tuple[Section, Section, Section] | None  # Backbone, neck and lift.
    lidar: tuple[Section, Section] | None  # Voxels and encoder.
    fuser: Section | None
    decoder: tuple[Section, Section]
    detection: Section | None
    map: Section | None


def read_bevfusion(model: Section, dataset: Section) -> Settings:
    is_mit = "encoders" in model
    parts = _mit_parts(model) if is_mit else _mmdet3d_parts(model)
    steps = dataset.pipeline(MIT_STEPS if is_mit else MMDET3D_STEPS, BOOKKEEPING)
    settings: Settings = {
        "model": "bevfusion",
        "lineage": "mit" if is_mit else "mmdet3d",
        "decoder": _decoder(*parts.decoder),
    }
    grids = []
    if parts.lidar:
        settings["lidar"], grid = _lidar(*parts.lidar)
        grids.append(grid)
    if parts.camera:
        settings["camera"], grid = _camera(*parts.camera)
        grids.append(grid)
        colours = _mit_colours(steps) if is_mit else _mmdet3d_colours(model.section("data_preprocessor"), steps)
        settings["images"] = _images(steps["ImageAug3D"], parts.camera[2]) | colours
    if not grids:
        raise ConfigError(f"{model.path} has neither a camera nor a LiDAR branch.")
    grid = grids[0]
    grid.check(grids[-1].source, grids[-1].low, grids[-1].high, grids[-1].cell)
    settings["range"] = as_range(grid.box)

    lifts_points = parts.camera and settings["camera"]["lift"] == "depth-lss"
    if parts.lidar or lifts_points:
        settings["points"] = _points(steps, parts.lidar[1] if parts.lidar else None)
        if lifts_points or "PointsRangeFilter" in steps:
            box = (step := steps["PointsRangeFilter"]).get("point_cloud_range", Box)
            expected = grid.box if parts.lidar else (*grid.low, box[2], *grid.high, box[5])
            agree(step.name("point_cloud_range"), box, grid.source, expected)
            settings["range"] = as_range(box)
    if "GlobalRotScaleTrans" in steps:
        steps["GlobalRotScaleTrans"].stated(is_train=False)

    if parts.fuser:
        parts.fuser.type("ConvFuser")
        settings["fuser_width"] = parts.fuser.get("out_channels", int)
    if parts.detection:
        owner, key = (dataset, "object_classes") if is_mit else (dataset.section("metainfo"), "classes")
        settings["classes"] = owner.get(key, list[str])
        settings["detection"] = read_detection(parts.detection, grid, owner.name(key), settings["classes"])
    if parts.map:
        settings["map"] = read_map(parts.map, grid)
    return settings


def _mit_parts(model: Section) -> Parts:
    encoders, decoder, heads = model.section("encoders"), model.section("decoder"), model.section("heads", {})
    camera, lidar = encoders.optional("camera"), encoders.optional("lidar")
    if lidar:
        lidar.defaults(voxelize_reduce=True)
    return Parts(
        (camera.section("backbone"), camera.section("neck"), camera.section("vtransform")) if camera else None,
        (lidar.section("voxelize"), lidar.section("backbone")) if lidar else None,
        model.optional("fuser"),
        (decoder.section("backbone"), decoder.section("neck")),
        heads.optional("object"),
        heads.optional("map"),
    )


def _mmdet3d_parts(model: Section) -> Parts:
    model.ignore("pts_voxel_encoder")  # It is built, but never runs.
    preprocessor = model.section("data_preprocessor")
    preprocessor.type("Det3DDataPreprocessor")
    preprocessor.defaults(bgr_to_rgb=False, rgb_to_bgr=False)
    preprocessor.ignore("mean", "std", "pad_size_divisor")  # Read later, if there are cameras.
    (voxels := preprocessor.section("voxelize_cfg")).stated(voxelize_reduce=True)
    lift = model.optional("view_transform") or model.optional("vtransform")
    return Parts(
        (model.section("img_backbone"), model.section("img_neck"), lift) if lift else None,
        (voxels, model.section("pts_middle_encoder")),
        model.optional("fusion_layer"),
        (model.section("pts_backbone"), model.section("pts_neck")),
        model.optional("bbox_head"),
        None,
    )


def _lidar(voxels: Section, encoder: Section) -> tuple[Settings, Grid]:
    box, size = voxels.get("point_cloud_range", Box), voxels.get("voxel_size", tuple[Positive, Positive, Positive])
    limit = voxels.get("max_voxels", int | tuple[int, int])
    voxels.ignore("deterministic")
    source = f"{voxels.name('point_cloud_range')} with its voxel_size"
    *shape, layers = encoder.get("sparse_shape", tuple[int, int, int])
    agree(encoder.name("sparse_shape"), shape, source, [(box[axis + 3] - box[axis]) / size[axis] for axis in (0, 1)])

    encoder.type("SparseEncoder", "BEVFusionSparseEncoder")
    Stage = Annotated[list[int], Field(min_length=1)]
    a, b, c, d = (stage[0] for stage in encoder.get("encoder_channels", tuple[Stage, Stage, Stage, Stage]))
    encoder.stated(block_type="basicblock", encoder_channels=[[a, a, b], [b, b, c], [c, c, d], [d, d]])
    encoder.stated(encoder_paddings=[[0, 0, 1], [0, 0, 1], [0, 0, [1, 1, 0]], [0, 0]])
    encoder.defaults(order=["conv", "norm", "act"], norm_cfg=LIDAR_BN, base_channels=a, output_channels=d)
    encoder.defaults(return_middle_feats=False)
    lidar = {
        "voxel_size": size,
        "layers": layers,
        "max_voxels": limit if isinstance(limit, int) else limit[1],  # Training's, then testing's.
        "points_per_voxel": voxels.get("max_num_points", int),
        "widths": [a, b, c, d],
    }
    return lidar, Grid(source, box, (8 * size[0], 8 * size[1]))


def _camera(backbone: Section, neck: Section, lift: Section) -> tuple[Settings, Grid]:
    is_swin = backbone.type("SwinTransformer", "ResNet") == "SwinTransformer"
    backbone.stated(out_indices=[1, 2, 3])
    neck.type("GeneralizedLSSFPN")
    neck.defaults(start_level=0, end_level=-1, no_norm_on_lateral=False, norm_cfg=BN, act_cfg=RELU)
    neck.ignore("num_outs")
    upsampling = neck.section("upsample_cfg", {"mode": "bilinear", "align_corners": True})
    upsampling.stated(mode="bilinear")

    x, y, z, depth = (lift.get(f"{axis}bound", Bound) for axis in "xyzd")
    agree(f"{lift.name('zbound')}'s step", [z[2]], "its span (bevperc pools into one layer)", [z[1] - z[0]])
    camera = {
        "backbone": read_swin(backbone) if is_swin else read_resnet(backbone),
        "neck_width": neck.get("out_channels", int),
        "neck_aligns_corners": upsampling.get("align_corners", bool, False),
        "lift": "lss" if lift.type("LSSTransform", "DepthLSSTransform") == "LSSTransform" else "depth-lss",
        "depth": depth[:2],
        "depth_step": depth[2],
        "width": lift.get("out_channels", int),
        "cell": x[2] if x[2] == y[2] else (x[2], y[2]),
        "z": z[:2],
        "downsample": lift.get("downsample", Annotated[int, Field(ge=1, le=2)], 1),
    }
    cell = x[2] * camera["downsample"], y[2] * camera["downsample"]
    return camera, Grid(f"{lift.name('xbound')} with its ybound", (x[0], y[0], z[0], x[1], y[1], z[1]), cell)


def _decoder(backbone: Section, neck: Section) -> Settings:
    if backbone.type("SECOND", "GeneralizedResNet") == "GeneralizedResNet":
        widths = [width for _, width, _ in backbone.get("blocks", list[tuple[int, int, int]])]
        backbone.stated(blocks=[[2, width, stride] for width, stride in zip(widths, (2, 2, 1), strict=False)])
        neck.stated(type="LSSFPN", in_indices=[-1, 0], scale_factor=2)
        return {"type": "resnet", "widths": widths, "neck_width": neck.get("out_channels", int)}
    backbone.stated(layer_strides=[1, 2])
    backbone.defaults(norm_cfg=LIDAR_BN, conv_cfg=PLAIN_CONV)
    neck.type("SECONDFPN")
    width, _ = neck.get("out_channels", tuple[int, int])
    neck.stated(out_channels=[width, width], upsample_strides=[1, 2], use_conv_for_no_stride=True)
    neck.defaults(norm_cfg=LIDAR_BN, conv_cfg=PLAIN_CONV, upsample_cfg={"type": "deconv", "bias": False})
    layers = [count + 1 for count in backbone.get("layer_nums", list[int])]  # It leaves out each block's first.
    return {"type": "second", "widths": backbone.get("out_channels", list[int]), "layers": layers, "neck_width": width}


def _images(step: Section, lift: Section) -> Settings:
    step.stated(is_train=False)
    step.ignore("rot_lim", "rand_flip")
    size = step.get("final_dim", tuple[int, int])
    images = {
        "input_size": size,
        "scale": fmean(step.get("resize_lim", tuple[float, float])),
        "bottom_margin": fmean(step.get("bot_pct_lim", tuple[float, float])),
    }
    step.refuse_unread()
    agree(lift.name("image_size"), lift.get("image_size", list[int]), step.name("final_dim"), size)
    features = lift.get("feature_size", list[int])
    agree(lift.name("feature_size"), features, f"an eighth of {step.name('final_dim')}", [n // 8 for n in size])
    return images


def _mit_colours(steps: dict[str, Section]) -> Settings:
    _check_image_loading(steps["LoadMultiViewImageFromFiles"])
    step = steps["ImageNormalize"]
    colours = {key: [round(255 * value, 9) for value in step.get(key, list[float])] for key in ("mean", "std")}
    step.refuse_unread()
    return colours


def _mmdet3d_colours(preprocessor: Section, steps: dict[str, Section]) -> Settings:
    _check_image_loading(steps["BEVLoadMultiViewImageFromFiles"])
    divisor = preprocessor.get("pad_size_divisor", Annotated[int, Field(ge=1)], 1)
    if any(side % divisor for side in steps["ImageAug3D"].get("final_dim", list[int])):
        preprocessor.refuse("pad_size_divisor", "one that divides ImageAug3D's final_dim")
    return {key: preprocessor.get(key, list[float]) for key in ("mean", "std")} | {"pad_to_largest": True}


def _check_image_loading(step: Section) -> None:
    step.ignore("to_float32", "color_type", "num_views", "set_default_scale", "test_mode")
    step.refuse_unread()


def _points(steps: dict[str, Section], encoder: Section | None) -> Settings:
    def pick(step: Section, columns: list[str | int], default: list[int]) -> list[str | int]:
        used = step.get("use_dim", Columns, default)
        used = range(used) if isinstance(used, int) else used
        if any(index >= len(columns) for index in used):
            step.refuse("use_dim", f"columns among the {len(columns)} that are loaded")
        if step.get("reduce_beams", int, 32) < 32:
            step.refuse("reduce_beams", "all the beams")
        step.ignore("load_dim", "test_mode")
        step.refuse_unread()
        return [columns[index] for index in used]

    step = steps["LoadPointsFromFile"]
    step.defaults(coord_type="LIDAR", shift_height=False, use_color=False, norm_intensity=False, norm_elongation=False)
    loaded = step.get("load_dim", Annotated[int, Field(ge=3, le=MAX_COLUMNS)], 6)
    columns = pick(step, [*LEADING, *range(len(LEADING), loaded)][:loaded], [0, 1, 2])
    points: Settings = {"sweeps": 0}
    if "LoadPointsFromMultiSweeps" in steps:
        step = steps["LoadPointsFromMultiSweeps"]
        points = {
            "sweeps": step.get("sweeps_num", int, 10),
            "drop_close": step.get("remove_close", bool, False),
            "pad_lone_scan": step.get("pad_empty_sweeps", bool, False),
        }
        columns = pick(step, ["age" if n == AGE_COLUMN else name for n, name in enumerate(columns)], [0, 1, 2, 4])
    if encoder:
        agree(encoder.name("in_channels"), [encoder.get("in_channels", int)], step.name("use_dim"), [len(columns)])
    return points | {"columns": columns}
