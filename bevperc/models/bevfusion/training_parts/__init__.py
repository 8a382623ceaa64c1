"""Reading the parts that every lineage's config has, wherever it keeps them."""

from typing import NamedTuple

from bevperc.config.fields import Settings, Width, look_up
from bevperc.config.reading import Reading
from bevperc.config.section import Pipeline, Section
from bevperc.models.bevfusion.training_parts.encoders import read_camera, read_decoder, read_lidar
from bevperc.models.bevfusion.training_parts.grid import Box, Grid, as_range
from bevperc.models.bevfusion.training_parts.heads import read_detection, read_map
from bevperc.models.bevfusion.training_parts.pipeline import read_images, read_points

STEPS = ("LoadPointsFromFile", "LoadPointsFromMultiSweeps", "PointsRangeFilter", "ImageAug3D")
BOOKKEEPING = (
    *("LoadAnnotations3D", "LoadBEVSegmentation", "ObjectRangeFilter", "ObjectNameFilter", "GTDepth"),
    *("LoadRadarPointsMultiSweeps", "DefaultFormatBundle3D", "Collect3D", "Pack3DDetInputs"),
)


class Parts(NamedTuple):
    camera: tuple[Section, Section, Section] | None  # The backbone, the neck and the lift.
    lidar: tuple[Section, Section, Section] | None  # Whatever holds `voxelize_reduce`, the voxels and the encoder.
    fuser: Section | None
    decoder: tuple[Section, Section] | None  # The backbone and the neck.
    detection: Section | None
    classes: tuple[Section, str]  # The section and key that name them.
    map: Section | None
    head_type: str = "TransFusionHead"


def read_parts(parts: Parts, steps: Pipeline, reading: Reading) -> Settings:
    settings: Settings = {}
    grid = _read_encoders(parts, steps, reading, settings)
    if parts.fuser:
        with reading.part("fuser_width", parts.fuser):
            parts.fuser.type("ConvFuser")
            settings["fuser_width"] = parts.fuser.get("out_channels", int)
    if parts.decoder is None:
        settings["decoder"] = None
    else:
        with reading.part("decoder", *parts.decoder):
            settings["decoder"], stride = read_decoder(*parts.decoder)
            grid = grid and grid.coarser(stride)
    if "decoder" not in settings or reading.states("decoder"):
        grid = None  # Its cells are no longer known, so the heads cannot be held to them.
    if parts.detection:
        settings["classes"] = _read_classes(parts, reading)
        with reading.part("detection.type", parts.detection):
            settings["detection"] = read_detection(parts.detection, parts.head_type, grid, settings["classes"])
    if parts.map:
        with reading.part("map", parts.map):
            settings["map"] = read_map(parts.map, grid)
    return settings


def _read_classes(parts: Parts, reading: Reading) -> list[str]:
    """The user's names come first, so that the head's other settings go by them."""
    (owner, key), head, classes = parts.classes, parts.detection, None
    with reading.part("classes"):
        classes = owner.get(key, list[str], ours="classes")
    if classes is not None:
        return list(map(str, own)) if isinstance(own := reading.own.get("classes"), list) else classes
    # Without names there is no export, but the head can still be read for its other blockers.
    assert head
    in_tasks = sum(map(len, head.get("tasks", list[list[str]], [])))
    return list(map(str, range(head.get("num_classes", Width, in_tasks))))


def _read_encoders(parts: Parts, steps: Pipeline, reading: Reading, settings: Settings) -> Grid | None:
    """Adds to `settings`, and returns the BEV map that the decoder reads."""
    lidar_grid = camera_grid = None
    if not (parts.camera or parts.lidar):
        reading.block("The model has neither a camera nor a LiDAR branch.")
    if parts.lidar:
        with reading.part("lidar.type", *parts.lidar):
            settings["lidar"], lidar_grid = read_lidar(*parts.lidar)
    if parts.camera:
        with reading.part("camera.lift", *parts.camera):
            settings["camera"], camera_grid = read_camera(*parts.camera)
        with reading.part("images.input_size", steps.get("ImageAug3D")):
            settings["images"] = read_images(steps, parts.camera[2], settings.get("camera"))
    if lidar_grid and camera_grid:
        lidar_grid.check_corners(camera_grid.source, camera_grid.low, camera_grid.high)
        if lidar_grid.shape != camera_grid.shape and not reading.states("lidar.resample"):
            reading.block(
                f"{camera_grid.source} gives a BEV map of {camera_grid.shape}, but {lidar_grid.source} gives "
                f"{lidar_grid.shape}. Set lidar.resample only if training resized the LiDAR's map bilinearly.",
                {"lidar": {"resample": True}},
            )
    if grid := lidar_grid or camera_grid:
        settings["range"] = as_range(grid.box)
    lifts_points = look_up(settings, "camera.lift") == "depth-lss"
    if parts.lidar or lifts_points:
        with reading.part("points.columns"):
            settings["points"] = read_points(steps, parts.lidar[2] if parts.lidar else None)
        if grid and (lifts_points or "PointsRangeFilter" in steps):
            with reading.part("range"):
                box = (step := steps["PointsRangeFilter"]).get("point_cloud_range", Box)
                expected = grid.box if lidar_grid else (*grid.low, box[2], *grid.high, box[5])
                if not reading.states("range"):
                    step.agree("point_cloud_range", box, grid.source, expected)
                settings["range"] = as_range(box)
    return camera_grid or lidar_grid
