"""The settings of BEVFusion's heads. Lengths are in metres."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.fields import (
    Count,
    Fraction,
    MapGrid,
    Names,
    Positive,
    Range,
    SomeNames,
    Strict,
    TopK,
    Width,
    require,
)


class BoxConvention(Strict):
    """What the labels held, and so what a head has learnt. Neither its config nor its weights record that."""

    origin: Literal["center", "top"]  # The point of the box that the predicted height is of.
    sizes: Literal["lwh", "wlh"]
    yaw: Literal["ccw_from_x", "cw_from_x", "cw_from_minus_y"]


class NmsCluster(Strict):
    classes: SomeNames
    squared_distance: float  # At zero or less, all the cluster's boxes are kept.


class TransFusionConfig(Strict):
    type: Literal["transfusion"]
    box_range: Range
    cell: tuple[Positive, Positive] | None = None  # In decoding a box. By default, the BEV map's own.
    velocity: bool = True
    width: Width = 128
    heads: Count = 8
    ffn_width: Annotated[int, Field(ge=1, le=4096)] | None = None  # By default, twice the width.
    proposals: TopK = 200
    peak_window: Literal[3, 5, 7, 9] = 3
    no_peak_test: Names = ()
    nms_clusters: tuple[NmsCluster, ...] | None = None  # With these, a class that is in none has no boxes.
    score_threshold: Fraction = 0.0

    @model_validator(mode="after")
    def _heads_divide(self) -> "TransFusionConfig":
        require(self.width % self.heads == 0, "heads must divide width")
        return self


class CenterTask(Strict):
    classes: SomeNames
    nms_squared_distance: Positive | None = None  # Without it, boxes are suppressed by overlap.
    nms_scales: tuple[Positive, ...] | None = None
    score_threshold: Fraction = 0.0

    @property
    def scales(self) -> tuple[float, ...]:
        return self.nms_scales or (1.0,) * len(self.classes)

    @model_validator(mode="after")
    def _a_scale_for_each_class(self) -> "CenterTask":
        fits = self.nms_scales is None or len(self.nms_scales) == len(self.classes)
        require(fits, "nms_scales needs one number for each of the task's classes")
        return self


class CenterHeadConfig(Strict):
    type: Literal["center"]
    box_range: Range
    cell: tuple[Positive, Positive] | None = None  # In decoding a box. By default, the BEV map's own.
    velocity: bool = True
    tasks: Annotated[tuple[CenterTask, ...], Field(min_length=1)]
    width: Width = 64
    proposals: TopK = 500
    score_threshold: Fraction = 0.1
    nms_overlap: Fraction = 0.2
    boxes_per_task: TopK = 83


class MapConfig(MapGrid):
    type: Literal["conv", "aspp"] = "conv"
    widths: tuple[Width, Width, Width, Width] = (256, 256, 128, 128)  # Of the ASPP head's decoder.


class OwnMap(MapGrid):
    activation: Literal["sigmoid", "softmax", "none"]
    output: str | None = None  # Needed only if the graph has several.


class OwnHeadConfig(Strict):
    """An ONNX file that reads the BEV features."""

    onnx: str | None = Field(default=None, exclude=True)  # The bundle has the graph itself.
    # The head's dotted name in the training config's `model`, which is also its weights' prefix.
    replaces: Annotated[str, Field(min_length=1)] | None = None
    map: OwnMap | None = None
    outputs: Names = ()  # Export sets it from the graph.
