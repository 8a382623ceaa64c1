"""`rig.yaml`: a vehicle's sensors and their calibration."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from bevperc.config.fields import Names, require
from bevperc.config.text import parse_yaml, read_small
from bevperc.errors import DatasetError
from bevperc.sources.records import OpenRecord

FORMAT_VERSION = 1
PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")

Matrix = list[list[float]]


class RigCamera(OpenRecord):
    intrinsics: Matrix
    extrinsics: Matrix
    distortion: list[float] | None = None
    image_width: int | None = None
    image_height: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_ros_calibration(cls, camera: Any) -> Any:
        """The file that ROS's camera_calibration writes. Its matrices are flat lists, row by row."""
        if not isinstance(camera, dict) or "camera_matrix" not in camera:
            return camera
        require(not {"intrinsics", "distortion"} & camera.keys(), "give camera_matrix or intrinsics, not both")
        camera = dict(camera)
        matrix, lens = (_data(camera.pop(key, [])) for key in ("camera_matrix", "distortion_coefficients"))
        model = camera.pop("distortion_model", "")
        require(model in PINHOLE_MODELS, f"distortion_model is {model!r}. Rectify such images beforehand")
        return camera | {"intrinsics": [matrix[:3], matrix[3:6], matrix[6:]], "distortion": lens or None}


def _data(matrix: Any) -> list[Any]:
    data = matrix.get("data") if isinstance(matrix, dict) else matrix
    require(isinstance(data, list), "camera_matrix and distortion_coefficients need a list of numbers as their `data`")
    return list(data or ())


class RigLidar(OpenRecord):
    columns: Annotated[Names, Field(min_length=3)]
    extrinsics: Matrix | None = None


class Rig(OpenRecord):
    format_version: int
    cameras: dict[str, RigCamera] = Field(default_factory=dict)
    lidar: RigLidar | None = None


def read_rig(file: Path) -> Rig:
    settings = parse_yaml(read_small(file))
    if isinstance(version := settings.get("format_version"), int) and version > FORMAT_VERSION:
        raise DatasetError(f"It has format {version}, and this bevperc reads up to {FORMAT_VERSION}. Upgrade.")
    return Rig.model_validate(settings)
