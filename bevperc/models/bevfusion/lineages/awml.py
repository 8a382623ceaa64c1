"""TIER IV's AWML, which Autoware ships. It grew out of mmdetection3d's one change at a time.

So each difference is decided from its own key or setting.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from bevperc.config.fields import Settings, SomeNames
from bevperc.config.section import Section
from bevperc.models.bevfusion.lineages import mmdet3d
from bevperc.models.bevfusion.lineages.base import Lineage, renamed
from bevperc.models.bevfusion.training_parts import BOOKKEEPING, STEPS
from bevperc.models.bevfusion.training_parts.pipeline import check_steps

if TYPE_CHECKING:
    from bevperc.models.bevfusion.config import BevFusionConfig

HEAD = "BEVFusionHead"
ENCODING = {
    r"\.encoding\.low$": ".aug_features_min_values",
    r"\.encoding\.high$": ".aug_features_max_values",
    r"\.encoding\.exponents$": ".exponents",
}
WIDE_DEPTH_NET = {r"^view_transform\.(dtransform|depthnet|downsample)\.": r"view_transform.\1.net."}


def has_wide_depth_net(keys: Collection[str]) -> bool:
    return any(key.startswith("view_transform.depthnet.net.") for key in keys)


def claims_weights(keys: Collection[str]) -> bool:
    return "pts_middle_encoder.aug_features_min_values" in keys or has_wide_depth_net(keys)


def checkpoint_key(config: "BevFusionConfig", key: str) -> str:
    key = renamed(mmdet3d.checkpoint_key(config, key), ENCODING)
    return renamed(key, WIDE_DEPTH_NET) if config.camera and config.camera.wide_depth_net else key


def claims_config(model: Section) -> bool:
    return "voxelize_cfg" in model or ("bbox_head" in model and model.section("bbox_head").class_name() == HEAD)


def read_config(model: Section, dataset: Section) -> Settings:
    parts, steps = mmdet3d.find_parts(model, dataset), dataset.pipeline((*STEPS, mmdet3d.IMAGE_LOADER), BOOKKEEPING)
    head = parts.detection
    if head and "class_names" in head:
        parts = parts._replace(classes=(head, "class_names"))
    settings: Settings = mmdet3d.read_with_colours(model, parts._replace(head_type=HEAD), steps) | {"lineage": "awml"}
    if dataset.class_name() == "T4Dataset":
        settings["reference"] = {}  # Its clouds are in `base_link`.
        if "points" in settings:  # Its converter always lists the sweeps, if only as none, so no scan is padded.
            settings["points"]["pad_lone_scan"] = False
    if parts.lidar and "lidar" in settings:
        settings["lidar"]["encoding"] = _encoding(parts.lidar[2])
    if parts.camera and "camera" in settings:
        parts.camera[2].defaults(lidar_depth_image_last_stride=2)
        settings["camera"]["wide_depth_net"] = "voxelize_cfg" in model  # It came a month before that moved.
        _read_rig(steps, settings)
    if parts.fuser and "kernel_size" in parts.fuser:
        settings["fuser_kernel"] = parts.fuser.get("kernel_size", int)
        parts.fuser.stated(padding=settings["fuser_kernel"] // 2)
    if head and "detection" in settings:
        settings["detection"] |= _head(head, settings["classes"])
    check_steps(steps, settings)
    return settings


def _encoding(encoder: Section) -> Settings | None:
    low, high = (encoder.get(f"aug_features_{end}_values", list[float], []) for end in ("min", "max"))
    octaves = encoder.get("num_aug_features", int, 0)
    return {"octaves": octaves, "low": low, "high": high} if octaves else None


def _read_rig(steps: dict[str, Section], settings: Settings) -> None:
    if (loader := steps.get(mmdet3d.IMAGE_LOADER)) and "camera_order" in loader:
        settings["cameras"] = loader.get("camera_order", SomeNames)
    if (step := steps.get("ImageAug3D")) and isinstance(step.get("resize_lim", Any, None), int | float):
        settings["images"] |= {"scale": None, "fit_inside": True}  # A single number is only training's jitter.


def _head(head: Section, classes: list[str]) -> Settings:
    # Before the head named its classes, every one had the peak test. Since, only those that are listed have.
    tested = head.get("dense_heatmap_pooling_classes", list[str], [] if "class_names" in head else classes)
    settings: Settings = {"no_peak_test": [name for name in classes if name not in tested]}
    test = head.section("test_cfg")
    test.ignore("dataset")
    if (nms := test.get("nms_type", str, None)) == "circle":
        clusters = enumerate(test.get("nms_clusters", list[Any]))
        sections = [Section(values, test.name(f"nms_clusters[{index}]"), head.reading) for index, values in clusters]
        settings["nms_clusters"] = [
            {"classes": each.get("class_names", list[str]), "squared_distance": each.get("nms_threshold", float)}
            for each in sections
        ]
    else:
        test.ignore("nms_clusters")
        if nms is not None:
            test.refuse("nms_type", "None or 'circle'")
    return settings


LINEAGE = Lineage(mmdet3d.BOX_CONVENTION, claims_config, read_config, claims_weights, checkpoint_key)
