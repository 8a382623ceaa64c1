"""From a camera's picture to a network's input, and where its pixels end up."""

import numpy as np
import torch
from torch import Tensor, nn

from bevperc.config import ImageConfig
from bevperc.frame import Array, Camera
from bevperc.models.base import Stage
from bevperc.tensors import TensorSpec
from bevperc_plugins import Resize


class ResizeImages(Stage):
    """The test-time resize and crop. It takes only the source rows that survive the crop."""

    inputs = ("source_rows",)
    outputs = ("images",)

    def __init__(self, config: ImageConfig) -> None:
        super().__init__()
        (source_height, source_width), (height, width) = config.source_size, config.input_size
        scale = config.scale or max(height / source_height, width / source_width)
        # Truncated, even where rounding error leaves it a pixel short: training did the same.
        resized = int(source_height * scale), int(source_width * scale)
        top, left = resized[0] - height, max(resized[1] - width, 0) // 2
        self.resize = Resize(config.source_size, resized, (top, left), config.input_size)
        self.scale, self.top, self.left = scale, top, left
        self.source_to_input = np.array([[scale, 0, -left], [0, scale, -top], [0, 0, 1]])

    def source_spec(self, cameras: int) -> TensorSpec:
        rows = self.resize.rows
        return TensorSpec("uint8", (cameras, rows.stop - rows.start, self.resize.source[1], 3))

    def source_rows(self, camera: Camera) -> Array:
        return camera.image[self.resize.rows]

    def projection(self, camera: Camera) -> np.ndarray:
        """3x4, float64: from the frame's reference axes to the network's input pixels."""
        reference_to_camera = np.linalg.inv(np.asarray(camera.extrinsics))
        return self.source_to_input @ np.asarray(camera.intrinsics) @ reference_to_camera[:3]

    def forward(self, source_rows: Tensor) -> tuple[Tensor]:
        return (self.resize(source_rows),)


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
        return (images.float().permute(0, 3, 1, 2) - self.mean) / self.std
