"""From a camera's picture to a network's input, and where its pixels end up."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.config import ImageConfig, View
from bevperc.config.model import ModelConfig
from bevperc.frame import Array, Camera
from bevperc.models.base import Preparation
from bevperc.sensors.geometry import inverse
from bevperc.tensors import TensorSpec
from bevperc_plugins import Resize


class ResizeImages(Preparation):
    """The test-time resize and crop. Each run of cameras with one view is one input, of the rows that survive."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.images
        views, size = config.views, config.images.input_size
        runs = [(view, list(names)) for view, names in groupby(views, views.__getitem__)]
        resizes = [Resize(view.padded_size, view.scaled_size, view.crop, size) for view, _ in runs]
        self.resizes = nn.ModuleList(resizes)
        inputs = {}
        self._sources: dict[str, tuple[list[str], slice]] = {}
        for index, ((view, names), resize) in enumerate(zip(runs, resizes, strict=True)):
            key, rows = f"source_rows_{index}", resize.rows.stop - resize.rows.start
            inputs[key] = TensorSpec("uint8", (len(names), rows, view.padded_size[1], 3))
            self._sources[key] = names, resize.rows
        self.declare(inputs, {"images": TensorSpec("uint8", (len(views), *size, 3))})

    def feed(self, cameras: Mapping[str, Camera | None]) -> dict[str, list[Array | None]]:
        return {
            key: [camera.image[rows] if (camera := cameras[name]) else None for name in names]
            for key, (names, rows) in self._sources.items()
        }

    def forward(self, **source_rows: Tensor) -> dict[str, Tensor]:
        images = [resize(source_rows[name]) for resize, name in zip(self.resizes, self.inputs, strict=True)]
        return {"images": torch.cat(images) if len(images) > 1 else images[0]}


def projection(view: View, camera: Camera) -> np.ndarray:
    """3x4, float64: from the frame's reference axes to the network's input pixels."""
    top, left = view.crop
    source_to_input = np.array([[view.scale, 0, -left], [0, view.scale, -top], [0, 0, 1]])
    return source_to_input @ np.asarray(camera.intrinsics) @ inverse(camera.extrinsics)[:3]


class Normalize(nn.Module):
    """uint8 `[n, height, width, 3]` to float `[n, 3, height, width]`, still channels-last in memory."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ImageConfig) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(config.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(config.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # TensorRT accepts nothing but a cast on uint8, so that comes first.
        return (images.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) / self.std
