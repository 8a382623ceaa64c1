"""BEVFusion's heads, each of which repeats the geometry of the BEV map that it reads."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from bevperc.config.fields import Positive, Width
from bevperc.config.training.section import BN, LN, RELU, Section, Settings, agree

Box = tuple[float, float, float, float, float, float]  # The low corner, then the high one.
Bound = tuple[float, float, Positive]  # Low, high and step.
AtLeastXY = Annotated[list[float], Field(min_length=2)]
Nms = Literal["circle", "rotate"]

BRANCHES = {"height": [1, 2], "dim": [3, 2], "rot": [2, 2]}  # Outputs, and layers.
NO_PEAK_TEST = {"nuScenes": (8, 9), "Waymo": (1, 2)}  # The training code has these labels written into it.


class Grid(NamedTuple):
    """The BEV map, as the setting `source` gives it."""

    source: str
    box: Sequence[float]
    cell: Sequence[float]

    @property
    def low(self) -> Sequence[float]:
        return self.box[:2]

    @property
    def high(self) -> Sequence[float]:
        return self.box[3:5]

    def check(self, name: str, low: Sequence[float], high: Sequence[float], cell: Sequence[float]) -> None:
        agree(f"For the BEV map's corners, {name}", [*low, *high], self.source, [*self.low, *self.high])
        agree(f"For the BEV map's cells, {name}", cell, self.source, self.cell)


def as_range(box: Sequence[float]) -> Settings:
    return {name: [box[axis], box[axis + 3]] for axis, name in enumerate("xyz")}


def read_detection(head: Section, grid: Grid, classes_name: str, classes: list[str]) -> Settings:
    is_center = head.type("TransFusionHead", "CenterHead") == "CenterHead"
    coder, test = head.section("bbox_coder"), head.section("test_cfg")
    coder.type("CenterPointBBoxCoder" if is_center else "TransFusionBBoxCoder")
    cell = [side * coder.get("out_size_factor", Width) for side in coder.get("voxel_size", AtLeastXY)[:2]]
    grid.check(coder.path, coder.get("pc_range", AtLeastXY)[:2], grid.high, cell)
    coder.ignore("code_size")
    test.ignore("pc_range", "voxel_size", "out_size_factor")  # Only the coder's take effect.

    velocity = "vel" in head.get("common_heads", dict[str, list[int]])
    extra = {"reg" if is_center else "center": [2, 2]} | ({"vel": [2, 2]} if velocity else {})
    head.stated(common_heads=BRANCHES | extra)
    head.defaults(norm_cfg=BN, bias="auto", conv_cfg={"type": "Conv2d" if is_center else "Conv1d"})
    settings = {
        "box_range": as_range(coder.get("post_center_range", Box)),
        "velocity": velocity,
        "score_threshold": coder.get("score_threshold", float, 0.0),
    }
    if is_center:
        return settings | _center_head(head, coder, test)
    agree(head.name("num_classes"), [head.get("num_classes", int)], classes_name, [len(classes)])
    return settings | _transfusion(head, test, grid, classes)


def _transfusion(head: Section, test: Section, grid: Grid, classes: list[str]) -> Settings:
    shape = [size // test.get("out_size_factor", Width) for size in test.get("grid_size", AtLeastXY)[:2]]
    cells = [(high - low) / side for low, high, side in zip(grid.low, grid.high, grid.cell, strict=True)]
    agree(f"For the BEV map's size, {test.name('grid_size')}", shape, grid.source, cells)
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
    exempt = NO_PEAK_TEST.get(test.get("dataset", str, ""), ())
    return {
        "type": "transfusion",
        "width": width,
        "heads": heads,
        "ffn_width": ffn_width,
        "proposals": head.get("num_proposals", int, 128),
        "peak_window": head.get("nms_kernel_size", int),
        "no_peak_test": [name for label, name in enumerate(classes) if label in exempt],
    }


def _center_head(head: Section, coder: Section, test: Section) -> Settings:
    head.defaults(norm_bbox=True, num_heatmap_convs=2)
    branches = head.section("separate_head", {"final_kernel": 3})
    branches.stated(final_kernel=3)
    branches.defaults(type="SeparateHead", head_conv=64)
    branches.ignore("init_bias")
    proposals = coder.get("max_num", int, 100)
    if test.get("pre_max_size", int, proposals) < proposals:
        test.refuse("pre_max_size", f"one of at least {coder.name('max_num')}")
    if limit := test.get("post_center_limit_range", list[float], []):
        box = coder.get("post_center_range", Box)
        agree(test.name("post_center_limit_range"), limit, coder.name("post_center_range"), box)
    test.ignore("max_per_img", "max_pool_nms")  # The training code never reads them.

    names = head.get("tasks", list[list[str]])

    def for_each_task(key: str, value: object) -> list:
        values = value if isinstance(value, list) else [value] * len(names)
        agree(f"The length of {test.name(key)}", [len(values)], f"that of {head.name('tasks')}", [len(names)])
        return values

    kinds = for_each_task("nms_type", test.get("nms_type", Nms | list[Nms]))
    scales = for_each_task("nms_scale", test.get("nms_scale", float | list[list[float]], 1.0))
    distances = for_each_task("min_radius", test.get("min_radius", list[float], None))
    tasks = []
    for classes, kind, scale, distance in zip(names, kinds, scales, distances, strict=True):
        by_overlap = {
            "nms_scales": scale if isinstance(scale, list) else [scale] * len(classes),
            "score_threshold": test.get("score_threshold", float, 0.0),
        }
        if kind == "circle" and distance is None:
            test.refuse("min_radius", "one for each task")
        tasks.append({"classes": classes} | ({"nms_squared_distance": distance} if kind == "circle" else by_overlap))
    return {
        "type": "center",
        "tasks": tasks,
        "width": head.get("share_conv_channel", int, 64),
        "proposals": proposals,
        "nms_overlap": test.get("nms_thr", float, 0.2),
        "boxes_per_task": test.get("post_max_size", int),
    }


def read_map(head: Section, grid: Grid) -> Settings:
    head.type("BEVSegmentationHead")
    transform = head.section("grid_transform")
    transform.defaults(prescale_factor=1)
    low, high, _ = zip(*transform.get("input_scope", tuple[Bound, Bound]), strict=True)  # Its steps are never read.
    grid.check(transform.name("input_scope"), low, high, grid.cell)
    x, y = transform.get("output_scope", tuple[Bound, Bound])
    if x[2] != y[2]:
        transform.refuse("output_scope", "the same step along x and y")
    return {"classes": head.get("classes", list[str]), "x": x[:2], "y": y[:2], "cell": x[2]}
