"""`rig.yaml`: a vehicle's sensors and their calibration."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from bevperc.config.fields import Names
from bevperc.config.open_record import OpenRecord
from bevperc.config.text import parse_yaml, read_small
from bevperc.errors import DatasetError
from bevperc.frame import Axes
from bevperc.sensors.calibration import Calibration, Matrix

FORMAT_VERSION = 1


class RigCamera(Calibration):
    intrinsics: Matrix
    extrinsics: Matrix


class RigLidar(OpenRecord):
    columns: Annotated[Names, Field(min_length=3)]
    extrinsics: Matrix | None = None


class Rig(OpenRecord):
    format_version: int
    axes: Axes = "model"
    cameras: dict[str, RigCamera] = Field(default_factory=dict)
    lidar: RigLidar | None = None


def read_rig(file: Path) -> Rig:
    settings = parse_yaml(read_small(file))
    if isinstance(version := settings.get("format_version"), int) and version > FORMAT_VERSION:
        raise DatasetError(f"It has format {version}, and this bevperc reads up to {FORMAT_VERSION}. Upgrade.")
    return Rig.model_validate(settings)
