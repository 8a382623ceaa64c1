"""The settings of the two LiDAR encoders. Lengths are in metres."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from bevperc.config.fields import Positive, Range, Strict, Width, require, steps

MAX_INDEX = 2**31 - 2  # Voxel keys and frustum points are numbered in int32.
# Sites after each strided layer, as multiples of `max_voxels`. A real ten-sweep cloud of 160,000 voxels would need
# about 1.1, 0.5 and 0.2. A single sweep's voxels multiply by 1.7, 1.2 and 0.6.
SITE_CAPACITY = (2.0, 1.25, 0.75)

Triple = tuple[int, int, int]
Padding = tuple[Literal[0, 1], Literal[0, 1], Literal[0, 1]]
Side = Annotated[float, Field(ge=1e-4)]
Stages = Field(min_length=1, max_length=8)


class _Voxels(Strict):
    voxel_size: tuple[Side, Side, Side]
    max_voxels: int = Field(ge=1, le=1_000_000)
    points_per_voxel: int = Field(default=10, ge=1, le=100)
    resample: bool = False


class FourierConfig(Strict):
    """Each voxel's mean is scaled from `low`..`high` to 0..1, and replaced by cosines and sines of that."""

    octaves: Annotated[int, Field(ge=1, le=12)]
    low: tuple[float, ...]
    high: tuple[float, ...]


class SparseEncoderConfig(_Voxels):
    type: Literal["sparse"] = "sparse"
    layers: Width | None = None  # Of the sparse grid. By default, one more than the voxels fill.
    widths: Annotated[tuple[Width, ...], Stages] = (16, 32, 64, 128)
    blocks: tuple[Annotated[int, Field(ge=0, le=32)], ...] | None = None  # In each stage. By default, two.
    output_width: Width | None = None  # By default, the last stage's.
    paddings: tuple[Padding, ...] | None = None  # Of the strided layer after each stage but the last.
    site_capacity: tuple[Annotated[float, Field(gt=0, le=8)], ...] | None = None
    encoding: FourierConfig | None = None

    @property
    def stage_blocks(self) -> tuple[int, ...]:
        return self.blocks or (2,) * len(self.widths)

    @property
    def stage_paddings(self) -> tuple[Triple, ...]:
        published = [(1, 1, 0) if index == 2 else (1, 1, 1) for index in range(len(self.widths) - 1)]
        return tuple(published) if self.paddings is None else self.paddings

    @property
    def growths(self) -> tuple[float, ...]:
        """The capacity after each strided layer. The last of those only shortens the grid, which adds few sites."""
        usual = [SITE_CAPACITY[min(index, 2)] for index in range(len(self.widths) - 1)]
        return self.site_capacity or (*usual, usual[-1] if usual else SITE_CAPACITY[0])

    @property
    def stride(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def cells(self, bounds: Range) -> Triple:
        pairs = zip(bounds.spans, self.voxel_size, strict=True)
        x, y, z = (steps(span, size, "range and lidar.voxel_size") for span, size in pairs)
        return x, y, z

    def grids(self, bounds: Range) -> list[Triple]:
        """The shape of the voxels' sparse grid, and then after each strided layer."""
        x, y, z = self.cells(bounds)
        return self._grids_from((x, y, self.layers or z + 1))

    def bev_shape(self, bounds: Range) -> tuple[int, int]:
        return self.grids(bounds)[-1][:2]

    def bev_width(self, bounds: Range) -> int:
        return (self.output_width or self.widths[-1]) * self.grids(bounds)[-1][2]

    def check(self, bounds: Range) -> None:
        (x, y, z), (_, _, layers) = self.cells(bounds), self.grids(bounds)[0]
        gives = f"range and lidar.voxel_size give {x} x {y} x {z} voxels"
        # With fewer layers, the encoder's last window would find nothing to stand on.
        least = next(n for n in range(z, z + 2**10) if self._grids_from((x, y, n))[-1][2] > 0)
        require(layers >= least, f"{gives}, so lidar.layers must be at least {least}")
        require(min(self.bev_shape(bounds)) > 0, f"{gives}, which is too few")
        require((x + 2) * (y + 2) * (layers + 2) < MAX_INDEX, f"{gives}, which is too many")
        values = self.max_voxels * max(1, *self.growths) * max(*self.widths, self.output_width or 0)
        require(values < MAX_INDEX / 2, "lidar.max_voxels, site_capacity and widths give too large a tensor")

    def _grids_from(self, shape: Triple) -> list[Triple]:
        grids = [shape]
        for padding in self.stage_paddings:
            x, y, z = ((side + 2 * pad - 3) // 2 + 1 for side, pad in zip(grids[-1], padding, strict=True))
            grids.append((x, y, z))
        x, y, z = grids[-1]
        return [*grids, (x, y, (z - 3) // 2 + 1)]

    @model_validator(mode="after")
    def _one_for_each_stage(self) -> "SparseEncoderConfig":
        stages = len(self.widths)
        require(len(self.stage_blocks) == len(self.growths) == stages, f"blocks and site_capacity need {stages} values")
        require(len(self.stage_paddings) == stages - 1, f"paddings needs {stages - 1} values")
        return self


class PillarConfig(_Voxels):
    type: Literal["pillars"]
    points_per_voxel: int = Field(ge=1, le=100)  # It has no default, since the padding changes answers.
    widths: Annotated[tuple[Width, ...], Stages] = (64,)
    with_distance: bool = False
    norm_eps: Positive = 1e-3

    @property
    def stride(self) -> int:
        return 1

    def cells(self, bounds: Range) -> Triple:
        """The range need not be a whole number of pillars."""
        x, y, z = (round((high - low) / size) for (low, high), size in zip(bounds.spans, self.voxel_size, strict=True))
        return x, y, z

    def bev_shape(self, bounds: Range) -> tuple[int, int]:
        return self.cells(bounds)[:2]

    def bev_width(self, bounds: Range) -> int:
        return self.widths[-1]

    def check(self, bounds: Range) -> None:
        x, y, z = self.cells(bounds)
        require(
            min(x, y) > 0 and z == 1, f"range and lidar.voxel_size give {x} x {y} x {z} cells; pillars are one high"
        )
        require(all(width > 1 for width in self.widths), "lidar.widths must be at least 2")
        values = self.max_voxels * self.points_per_voxel * max(self.widths)
        require(values < MAX_INDEX / 2, "lidar.max_voxels, points_per_voxel and widths give too large a tensor")
