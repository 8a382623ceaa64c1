"""The heads, each of which repeats the geometry of the BEV map that it reads."""

from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from bevperc.config.fields import Settings, Width, look_up
from bevperc.config.files import FILL_IN
from bevperc.config.section import BN, LN, RELU, Section, close
from bevperc.models.bevfusion.training_parts.grid import Bound, Box, Grid, as_range

AtLeastXY = Annotated[list[float], Field(min_length=2)]
Sides = Annotated[list[Annotated[float, Field(ge=1e-4)]], Field(min_length=2)]
Nms = Literal["circle", "rotate"]

BRANCHES = {"height": [1, 2], "dim": [3, 2], "rot": [2, 2]}  # Each one's outputs, and its layers.
NO_PEAK_TEST = {"nuScenes": (8, 9), "Waymo": (1, 2)}  # The training code has these labels written into it.


def read_detection(head: Section, transfusion_type: str, grid: Grid | None, classes: list[str]) -> Settings:
    is_center = head.type(*dict.fromkeys([transfusion_type, "TransFusionHead", "CenterHead"])) == "CenterHead"
    coder, test = head.section("bbox_coder"), head.section("test_cfg")
    coder.type("CenterPointBBoxCoder" if is_center else "TransFusionBBoxCoder")
    corner = coder.get("pc_range", AtLeastXY)[:2]
    voxel, stride = coder.get("voxel_size", Sides)[:2], coder.get("out_size_factor", Width)
    if not is_center:
        stride, position_stride = _strides(test, voxel, stride, grid)
        _check_position_grid(test, position_stride, grid)
    cell = [side * stride for side in voxel]
    if grid:
        grid.check_corners(coder.path, corner, grid.high)
        if grid._replace(cell=cell).shape != grid.shape:  # A cell that is only rounded otherwise is taken as it is.
            grid.check("cells", coder.path, cell, grid.cell)
    coder.ignore("code_size")
    test.ignore("pc_range", "voxel_size", "out_size_factor")  # Only the coder's take effect.
    velocity = "vel" in head.get("common_heads", dict[str, list[int]])
    extra = {"reg" if is_center else "center": [2, 2]} | ({"vel": [2, 2]} if velocity else {})
    head.stated(common_heads=BRANCHES | extra)
    head.defaults(norm_cfg=BN, bias="auto", conv_cfg={"type": "Conv2d" if is_center else "Conv1d"})
    settings = {
        "box_range": as_range(coder.get("post_center_range", Box)),
        "cell": cell if grid and not close(cell, grid.cell) else None,
        "velocity": velocity,
        "score_threshold": coder.get("score_threshold", float, 0.0),
    }
    if is_center:
        return settings | _center_head(head, coder, test, classes)
    head.agree("num_classes", [head.get("num_classes", int, len(classes))], "the list of classes", [len(classes)])
    return settings | _transfusion(head)


def read_stock_peak_test(head: Section | None, settings: Settings) -> None:
    """Sets `no_peak_test` as MIT's and mmdetection3d's TransFusion heads decide it."""
    if head is None or look_up(settings, "detection.type") != "transfusion":
        return
    test = head.section("test_cfg")
    test.defaults(nms_type=None)
    if (dataset := test.get("dataset", str, None)) is None or dataset in NO_PEAK_TEST:
        exempt = NO_PEAK_TEST.get(dataset, ())
        settings["detection"]["no_peak_test"] = [name for n, name in enumerate(settings["classes"]) if n in exempt]
    elif not head.reading.states("detection.no_peak_test"):
        head.reading.block(
            f"{test.name('dataset')} is {dataset!r}, which stock code does not know. List the classes that your "
            "TransFusionHead exempts from the local maximum test for it, or [] if there are none.",
            {"detection": {"no_peak_test": FILL_IN}},
        )


def _strides(test: Section, voxel: list[float], stride: float, grid: Grid | None) -> tuple[float, float]:
    """The voxels along a cell's side, for the box coder and for the position embedding."""
    stated = test.get("out_size_factor", Width, stride)
    if grid is None or stated != stride:
        return stride, stated
    actual = round(grid.cell[0] / voxel[0])
    if actual != stride and close([side * actual for side in voxel], grid.cell):
        # The training code runs with no other value, so this one was in force when the weights were trained.
        test.reading.assumed.append(f"The head's out_size_factor is {actual}, as the layers give, and not {stride}.")
        return actual, actual
    return stride, stride


def _check_position_grid(test: Section, stride: float, grid: Grid | None) -> None:
    sizes = test.get("grid_size", AtLeastXY, None)
    if sizes and grid and (shape := [int(size // stride) for size in sizes[:2]]) != grid.shape:
        test.reading.block(
            f"{test.name('grid_size')} gives a BEV map of {shape}, but {grid.source} gives {grid.shape}. "
            "The training code cannot run so. Ignore it if you trained with it corrected.",
            {"training": {"ignore": [test.name("grid_size")]}},
        )


def _transfusion(head: Section) -> Settings:
    head.stated(num_decoder_layers=1)
    head.defaults(num_heatmap_convs=2, activation="relu")
    head.ignore("auxiliary")
    width, heads = head.get("hidden_channel", int, 128), head.get("num_heads", int, 8)
    ffn_width = head.get("ffn_channel", int, 256)
    if layer := head.optional("decoder_layer"):
        layer.defaults(type="TransformerDecoderLayer", norm_cfg=LN)
        layer.defaults(pos_encoding_cfg={"input_channel": 2, "num_pos_feats": width})
        heads = (own := layer.section("self_attn_cfg")).get("num_heads", int)
        for attention in (own, layer.section("cross_attn_cfg")):
            attention.stated(embed_dims=width, num_heads=heads)
        (ffn := layer.section("ffn_cfg")).defaults(embed_dims=width, num_fcs=2, act_cfg=RELU)
        ffn_width = ffn.get("feedforward_channels", int)
    return {
        "type": "transfusion",
        "width": width,
        "heads": heads,
        "ffn_width": ffn_width,
        "proposals": head.get("num_proposals", int, 128),
        "peak_window": head.get("nms_kernel_size", int, ours="detection.peak_window"),
        "nms_clusters": None,
    }


def _center_head(head: Section, coder: Section, test: Section, classes: list[str]) -> Settings:
    head.defaults(norm_bbox=True, num_heatmap_convs=2)
    branches = head.section("separate_head", {"final_kernel": 3})
    branches.stated(final_kernel=3)
    branches.defaults(type="SeparateHead", head_conv=64)
    branches.ignore("init_bias")
    proposals = coder.get("max_num", int, 100)
    if test.get("pre_max_size", int, proposals) < proposals:
        test.refuse("pre_max_size", f"one of at least {coder.name('max_num')}")
    if limit := test.get("post_center_limit_range", list[float], []):
        test.agree(
            "post_center_limit_range", limit, coder.name("post_center_range"), coder.get("post_center_range", Box)
        )
    test.ignore("max_per_img", "max_pool_nms")  # The training code never reads them.
    sizes = [len(task) for task in head.get("tasks", list[list[str]])]  # It deals out the labels by position alone.
    head.agree("tasks", [sum(sizes)], "the list of classes", [len(classes)])
    return {
        "type": "center",
        "tasks": [
            _task(test, index, classes[end - size : end])
            for index, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True))
        ],
        "width": head.get("share_conv_channel", int, 64),
        "proposals": proposals,
        "nms_overlap": test.get("nms_thr", float, 0.2),
        "boxes_per_task": test.get("post_max_size", int, ours="detection.boxes_per_task"),
    }


def _task(test: Section, index: int, classes: list[str]) -> Settings:
    """The training code reads each list at the task's index, so whatever is spare does nothing."""

    def own(key: str, value: object) -> object:
        if isinstance(value, list) and index >= len(value):
            test.lacks(f"has no {key} for task {index}.")
        return value[index] if isinstance(value, list) else value

    kind = own("nms_type", test.get("nms_type", Nms | list[Nms]))
    scales, distances = test.get("nms_scale", float | list[list[float]], 1.0), test.get("min_radius", list[float], [])
    threshold = test.get("score_threshold", float, 0.0)
    if kind == "circle":
        return {"classes": classes, "nms_squared_distance": own("min_radius", distances)}
    scales = own("nms_scale", scales)
    scales = [*scales, *[1.0] * len(classes)] if isinstance(scales, list) else [scales] * len(classes)
    return {"classes": classes, "nms_scales": scales[: len(classes)], "score_threshold": threshold}


def read_map(head: Section, grid: Grid | None) -> Settings:
    reading = head.reading
    if (kind := head.class_name()) != "BEVSegmentationHead":
        head.abandon()
        if not reading.states("map.type"):
            reading.block(
                f"{head.name('type')} is {kind!r}, a head of your own. Attach it as `own_head`. If it has the layers "
                "of our `aspp` or `conv` head, set map.type instead, with any rename_weights.",
                {"own_head": {"onnx": FILL_IN, "replaces": head.path.removeprefix("model.")}},
            )
            return {}
    transform = head.section("grid_transform")
    transform.defaults(prescale_factor=1)
    low, high, _ = zip(*transform.get("input_scope", tuple[Bound, Bound]), strict=True)  # Its steps are never read.
    if grid:
        grid.check_corners(transform.name("input_scope"), low, high)
    x, y = transform.get("output_scope", tuple[Bound, Bound])
    if x[2] != y[2]:
        transform.refuse("output_scope", "the same step along x and y")
    return {"classes": head.get("classes", list[str], ours="map.classes"), "x": x[:2], "y": y[:2], "cell": x[2]}
