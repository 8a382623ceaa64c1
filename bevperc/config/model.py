"""The settings that every model has, and what the rest of bevperc may ask of any family's config."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, ValidationError, model_validator

from bevperc.config.fields import MapGrid, Names, Range, Settings, Strict, flattened, require
from bevperc.config.images import ImageConfig, View
from bevperc.config.points import PointConfig

MAX_CAMERAS = 32
DEFAULT_EXTENT = 50.0  # Metres.

Check = Literal["camera_upright", "camera_distance", "principal_point", "points_in_range", "sweeps"]
Degrees = Annotated[float, Field(ge=-360, le=360)]
Tilt = Annotated[float, Field(ge=-10, le=10)]  # Boxes stay upright, so the axes must be nearly level.


class Reference(Strict):
    """Where the model's own axes sit in vehicle axes, which are x forward, y left and z up from the road."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    yaw: Degrees = 0.0  # Anticlockwise.
    pitch: Tilt = 0.0  # As in ROS: the roll about x comes first, then the pitch about y, then the yaw.
    roll: Tilt = 0.0


class ModelConfig(Strict):
    model: str
    # These two are not stored in a bundle, which has the weights themselves. A link can hold a secret.
    checkpoint: str | None = Field(default=None, exclude=True)
    rename_weights: dict[Annotated[str, Field(min_length=1)], str | None] = Field(default_factory=dict, exclude=True)
    cameras: Names = ()
    images: ImageConfig | None = None
    classes: Names = ()
    reference: Reference | None = None
    skip_checks: tuple[Check, ...] = ()

    @property
    def views(self) -> dict[str, View]:
        return self.images.views(self.cameras) if self.images else {}

    @property
    def cloud(self) -> PointConfig | None:
        """The points that the model reads, if it reads any."""
        return None

    @property
    def cloud_range(self) -> Range | None:
        """Where those points count, if not everywhere."""
        return None

    @property
    def map_grid(self) -> MapGrid | None:
        return None

    @property
    def tracks(self) -> bool:
        """Whether the model's own boxes have track ids."""
        return False

    @property
    def extent(self) -> float:
        """How many metres from the origin a top view must reach to show the results."""
        return DEFAULT_EXTENT

    def consequences(self) -> list[str]:
        """Sentences about what follows from the settings, for `bevperc inspect`."""
        return [f"It reads {self.cloud.layout}, from {1 + self.cloud.sweeps} scans."] if self.cloud else []

    @classmethod
    def implied_by(cls, base: Settings, changes: Settings) -> Settings:
        """What else must change with `changes`, for the network to see what it saw in training."""
        images = changes.get("images")
        if not isinstance(images, dict) or "source_size" not in images or "scale" in images:
            return {}
        with suppress(ValidationError):  # If `base` states no size, there is nothing to follow.
            before = ImageConfig.model_validate(base.get("images"))
            after = ImageConfig.model_validate(before.model_dump() | {"source_size": images["source_size"]})
            return {"images": before.following(after.source_size)}
        return {}

    def answer_settings(self) -> Settings:
        """The settings that change answers, by dotted name. Two ways of saying the same thing come out equal."""
        settings = self.model_dump(mode="json", exclude={"cameras", "images", "reference", "skip_checks"})
        if self.images:
            settings["images"] = self.images.model_dump(mode="json", include={"input_size", "mean", "std"})
            for key in ("padded_size", "scale", "crop"):
                settings["images"][key] = sorted({getattr(view, key) for view in self.views.values()})
        return flattened(settings)

    @model_validator(mode="after")
    def _each_camera_has_a_view(self) -> "ModelConfig":
        require(len(self.cameras) <= MAX_CAMERAS, f"cameras has {len(self.cameras)} names; the most is {MAX_CAMERAS}")
        require(bool(self.cameras) == bool(self.images), "images and cameras go together")
        if self.images:
            self.images.views(self.cameras)  # It raises if a crop misses its picture.
        return self
