"""The `--rig` file: which topics are a model's sensors. What it leaves out is found from the topics' names."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from bevperc.config import Strict, describe
from bevperc.config.fields import Names, Positive
from bevperc.config.text import parse_yaml, read_small
from bevperc.errors import ConfigError
from bevperc.sensors.assembler import MAX_SKEW, VEHICLE
from bevperc.sensors.calibration import Calibration, Matrix

Seconds = Annotated[float, Field(gt=0, le=60)]


class Sensor(Strict):
    topic: str | None = None
    frame: str | None = None  # By default, that of its messages; or the vehicle's, if `extrinsics` is given.
    extrinsics: Matrix | None = None  # From its own axes to `frame`.
    time_offset: float = 0.0  # Seconds to add to its stamps.


class RosCamera(Sensor, Calibration):
    model_config = Calibration.model_config

    info: str | None = None  # Its CameraInfo topic. `intrinsics` stands in for that.
    intrinsics: Matrix | None = None
    rectified: bool | None = None  # By default, if its topic's name says so.


class RosLidar(Sensor):
    topic: str
    fields: Annotated[Names, Field(min_length=3)] | None = None  # Those for x, y, z, intensity and further columns.
    intensity_scale: Positive | None = None


def _from_topic(sensor: Any) -> Any:
    return {"topic": sensor} if isinstance(sensor, str) else sensor


class RosRig(Strict):
    cameras: dict[str, Annotated[RosCamera, BeforeValidator(_from_topic)]] = Field(default_factory=dict)
    lidars: list[Annotated[RosLidar, BeforeValidator(_from_topic)]] | None = None
    vehicle: str = VEHICLE
    world: str | None = None
    odometry: str | None = None
    labels: str | None = None
    patience: Seconds | None = None
    max_skew: Seconds = MAX_SKEW


def read_ros_rig(file: Path | None) -> RosRig:
    try:
        return RosRig.model_validate(parse_yaml(read_small(file))) if file else RosRig()
    except ValidationError as error:
        raise ConfigError(f"{file}: {describe(error)}") from error
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from error
