"""How each camera's picture becomes the network's input. Sizes are (height, width)."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from bevperc.config.fields import Fraction, Positive, Settings, Strict, require

MAX_IMAGE_SIDE = 8192

Side = Annotated[int, Field(ge=32, le=MAX_IMAGE_SIDE)]
Size = tuple[Side, Side]
Scale = Annotated[float, Field(ge=0.01, le=4)]


class View(Strict):
    """One camera's source is padded with black at the bottom and right, scaled, and cropped."""

    source_size: Size
    padded_size: Size
    scale: Scale
    crop: tuple[int, int]  # The top and left of what is kept, in the scaled image.

    @property
    def scaled_size(self) -> tuple[int, int]:
        # Truncated, even where rounding error leaves it a pixel short: training did the same.
        return int(self.padded_size[0] * self.scale), int(self.padded_size[1] * self.scale)

    def kept_share(self, input_size: Size) -> float:
        """How much of the picture reaches the network."""
        share = 1.0
        for side, start, length in zip(self.source_size, self.crop, input_size, strict=True):
            share *= (min(start + length, side * self.scale) - max(start, 0)) / (side * self.scale)
        return share


class CameraImage(Strict):
    """Where one camera differs from the rest."""

    source_size: Size | None = None
    scale: Scale | None = None
    crop: tuple[int, int] | None = None


class ImageConfig(Strict):
    source_size: Size
    input_size: Size
    scale: Scale | None = None  # By default, just enough to cover the input.
    fit_inside: bool = False  # Whether the default scale instead fits the whole picture inside the input.
    bottom_margin: Fraction = 0.0
    pad_to_largest: bool = False
    per_camera: dict[str, CameraImage] = Field(default_factory=dict)
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[Positive, Positive, Positive] = (58.395, 57.12, 57.375)

    def views(self, cameras: Sequence[str]) -> dict[str, View]:
        unknown = [name for name in self.per_camera if name not in cameras]
        require(not unknown, f"images.per_camera names {', '.join(unknown)}, but the cameras are {', '.join(cameras)}")
        own = {name: self.per_camera.get(name, CameraImage()) for name in cameras}
        heights, widths = zip(*(camera.source_size or self.source_size for camera in own.values()), strict=True)
        return {name: self._view(name, camera, (max(heights), max(widths))) for name, camera in own.items()}

    def following(self, size: Size) -> Settings:
        """The settings that keep this field of view, and its place around the middle row, for pictures of `size`."""
        if size == self.source_size:
            return {}
        ratio, height = self.source_size[1] / size[1], self.input_size[0]
        changes: Settings = {"scale": round(self.scale * ratio, 12)} if self.scale else {}
        changes["per_camera"] = {
            name: {"scale": round(camera.scale * ratio, 12)}
            for name, camera in self.per_camera.items()
            if camera.scale and not camera.source_size
        }
        rows = int(self.source_size[0] * (self.scale or self._default_scale(self.source_size)))
        new_rows = int(size[0] * (changes.get("scale") or self._default_scale(size)))
        if abs(new_rows - rows) > 1:  # On a taller picture, a crop at the bottom would lose the horizon.
            bottom = max(int((1 - self.bottom_margin) * rows) + (new_rows - rows) // 2, height)
            changes["bottom_margin"] = max(1 - (bottom + 0.5) / new_rows, 0.0)
        return changes

    def _default_scale(self, size: Size) -> float:
        return (min if self.fit_inside else max)(self.input_size[0] / size[0], self.input_size[1] / size[1])

    def _view(self, name: str, camera: CameraImage, largest: Size) -> View:
        size = camera.source_size or self.source_size
        require(
            size == self.source_size or self.pad_to_largest or (camera.scale and camera.crop),
            f"images.per_camera.{name} has a source_size of its own, so it needs the `scale` and `crop` that it was "
            "trained with. For a model that mmdetection3d trained, set images.pad_to_largest instead",
        )
        padded, (height, width) = largest if self.pad_to_largest else size, self.input_size
        scale = camera.scale or self.scale or self._default_scale(padded)
        rows, columns = int(padded[0] * scale), int(padded[1] * scale)
        top, left = camera.crop or (int((1 - self.bottom_margin) * rows) - height, max(columns - width, 0) // 2)
        require(
            max(top, 0) < min(top + height, int(size[0] * scale)) and max(left, 0) < min(left + width, size[1] * scale),
            f"images: the crop of {name}, from {[top, left]}, misses its picture of {list(size)} scaled by {scale:g}",
        )
        return View(source_size=size, padded_size=padded, scale=scale, crop=(top, left))


def describe_views(views: dict[str, View], input_size: Size) -> Iterator[str]:
    """A line for each group of cameras that share a view."""
    for view in dict.fromkeys(views.values()):
        names, (height, width) = ", ".join(name for name, own in views.items() if own == view), view.source_size
        yield (
            f"{names}: {width}x{height} is scaled by {view.scale:.4g}, and the network sees "
            f"{view.kept_share(input_size):.0%} of the picture, from row {max(view.crop[0], 0) / view.scale:.0f} down"
        )
