"""The test pipeline: how the images and the cloud are made."""

from statistics import fmean
from typing import Annotated

from pydantic import Field

from bevperc.config.fields import Settings
from bevperc.config.files import FILL_IN
from bevperc.config.points import LEADING, MAX_COLUMNS
from bevperc.config.reading import Blocker, Unreadable
from bevperc.config.section import Pipeline, Section

AGE_COLUMN = 4  # Accumulating sweeps overwrites it.
ALL_BEAMS = 32  # With fewer, the training code thins out nuScenes' scans.
POINT_STEPS = ("LoadPointsFromFile", "LoadPointsFromMultiSweeps", "PointsRangeFilter")

Columns = Annotated[int, Field(le=MAX_COLUMNS)] | list[Annotated[int, Field(ge=0)]]


def read_images(steps: Pipeline, lift: Section, camera: Settings | None) -> Settings:
    step = steps["ImageAug3D"]
    step.stated(is_train=False)
    step.ignore("rot_lim", "rand_flip")
    size = step.get("final_dim", tuple[int, int])
    if camera and "neck" in camera:
        stride = 32 / camera["neck"]["upsample"][-1] if camera["neck"] else 8
        lift.agree("image_size", lift.get("image_size", list[int], size), step.name("final_dim"), size)
        features = [side // stride for side in size]
        lift.agree("feature_size", lift.get("feature_size", list[int], features), "the neck", features)
    else:
        lift.ignore("image_size", "feature_size")
    means = {}
    for key, ours in (("resize_lim", "images.scale"), ("bot_pct_lim", "images.bottom_margin")):
        limits = step.get(key, float | tuple[float, float], ours=ours)
        means[ours.removeprefix("images.")] = fmean(limits) if isinstance(limits, tuple) else limits
    return {"input_size": size} | means


def read_points(steps: Pipeline, encoder: Section | None) -> Settings:
    if "LoadPointsFromFile" not in steps:
        reason = f"{steps.path} has no LoadPointsFromFile, which would say what columns and sweeps the model reads."
        raise Unreadable(Blocker(reason, {"points": {"columns": FILL_IN, "sweeps": FILL_IN}}))
    step = steps["LoadPointsFromFile"]
    step.defaults(coord_type="LIDAR", shift_height=False, use_color=False, norm_intensity=False, norm_elongation=False)
    loaded = step.get("load_dim", Annotated[int, Field(ge=3, le=MAX_COLUMNS)], 6)
    columns = _pick(step, [*LEADING, *range(len(LEADING), loaded)][:loaded], [0, 1, 2])
    points: Settings = {"sweeps": 0}
    if "LoadPointsFromMultiSweeps" in steps:
        step = steps["LoadPointsFromMultiSweeps"]
        points = {
            "sweeps": step.get("sweeps_num", int, 10),
            "drop_close": step.get("remove_close", bool, False),
            "pad_lone_scan": step.get("pad_empty_sweeps", bool, False),
        }
        columns = _pick(step, ["age" if n == AGE_COLUMN else name for n, name in enumerate(columns)], [0, 1, 2, 4])
    if encoder and "in_channels" in encoder and not encoder.reading.states("points.columns"):
        encoder.agree("in_channels", [encoder.get("in_channels", int)], step.name("use_dim"), [len(columns)])
    return points | {"columns": columns}


def _pick(step: Section, columns: list[str | int], default: list[int]) -> list[str | int]:
    if step.get("reduce_beams", int, ALL_BEAMS) < ALL_BEAMS:
        step.refuse("reduce_beams", "all the beams")
    if step.get("load_augmented", str | bool, False):
        step.refuse("load_augmented", "plain points")
    step.ignore("load_dim", "test_mode")
    used = step.get("use_dim", Columns, default)
    used = range(used) if isinstance(used, int) else used
    if any(index >= len(columns) for index in used):
        reason = f"{step.name('use_dim')} takes columns that are not among the {len(columns)} loaded."
        raise Unreadable(Blocker(reason, {"points": {"columns": FILL_IN, "sweeps": FILL_IN}}))
    return [columns[index] for index in used]


def check_steps(steps: Pipeline, settings: Settings) -> None:
    """Refuses any setting that has not been read, in the steps that make an input of this model."""
    for name, step in steps.items():
        if name.endswith("LoadMultiViewImageFromFiles"):
            step.ignore("to_float32", "color_type", "num_views", "set_default_scale", "test_mode")
        if ("points" if name in POINT_STEPS else "images") in settings:
            step.refuse_unread()
