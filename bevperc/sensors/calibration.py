"""A camera's lens as a rig file gives it, in our words or in those of ROS's camera_calibration."""

from typing import Any

from pydantic import model_validator

from bevperc.config.fields import require
from bevperc.config.open_record import OpenRecord

PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
FISHEYE_MODELS = ("equidistant", "fisheye")

Matrix = list[list[float]]


def is_fisheye(distortion_model: str) -> bool:
    known = (*PINHOLE_MODELS[:-1], *FISHEYE_MODELS)
    require(
        distortion_model in (*known, ""),
        f"the lens model {distortion_model!r} is none of {', '.join(known)}. Rectify such images beforehand",
    )
    return distortion_model in FISHEYE_MODELS


class Calibration(OpenRecord):
    distortion: list[float] | None = None
    distortion_model: str = ""
    image_width: int | None = None
    image_height: int | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        """The height and width that it was calibrated at, if the rig says."""
        return (self.image_height, self.image_width) if self.image_height and self.image_width else None

    @model_validator(mode="before")
    @classmethod
    def _from_ros_calibration(cls, camera: Any) -> Any:
        """Its matrices are flat lists, row by row."""
        if not isinstance(camera, dict) or "camera_matrix" not in camera:
            return camera
        require(not {"intrinsics", "distortion"} & camera.keys(), "give camera_matrix or intrinsics, not both")
        camera = dict(camera)
        matrix, lens = (_data(camera.pop(key, [])) for key in ("camera_matrix", "distortion_coefficients"))
        return camera | {"intrinsics": [matrix[:3], matrix[3:6], matrix[6:]], "distortion": lens or None}

    @model_validator(mode="after")
    def _lens_model_is_known(self) -> "Calibration":
        is_fisheye(self.distortion_model)
        return self


def _data(matrix: Any) -> list[Any]:
    data = matrix.get("data") if isinstance(matrix, dict) else matrix
    require(isinstance(data, list), "camera_matrix and distortion_coefficients need a list of numbers as their `data`")
    return list(data or ())
