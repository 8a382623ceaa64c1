"""Pillow's 8-bit bicubic resize and a crop, bit for bit, on any device.

The filter is part of a trained model: any other one costs accuracy.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bevperc_plugins.dispatch import implementation_for
from bevperc_plugins.resize.reference import bicubic_taps, resample

Size = tuple[int, int]  # height, width


class Resize(nn.Module):
    """Resizes `source` images to `resized`, then keeps `size` pixels from `corner` (top, left) on.

    Pixels past the resized image are black. Only the source rows in `rows` reach the result, so `forward`
    takes just those: uint8 `[images, rows, source width, 3]`.
    """

    row_starts: Tensor
    row_weights: Tensor
    column_starts: Tensor
    column_weights: Tensor

    def __init__(self, source: Size, resized: Size, corner: Size, size: Size) -> None:
        super().__init__()
        self.source, self.resized, self.corner, self.size = source, resized, corner, size
        row_starts, row_weights = bicubic_taps(source[0], resized[0], corner[0], size[0])
        column_starts, column_weights = bicubic_taps(source[1], resized[1], corner[1], size[1])
        self.rows = slice(int(row_starts[0]), int(row_starts[-1]) + row_weights.shape[1])
        self.register_buffer("row_starts", row_starts - self.rows.start)
        self.register_buffer("row_weights", row_weights)
        self.register_buffer("column_starts", column_starts)
        self.register_buffer("column_weights", column_weights)

    def forward(self, images: Tensor) -> Tensor:
        match implementation_for(images.device):
            case "cpu":
                with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                    return torch.from_numpy(np.stack(list(pool.map(self._with_pillow, images.numpy()))))
            case "reference":
                one_pass = resample
            case "kernel":
                from bevperc_plugins.resize.kernel import resample as one_pass  # The CPU path needs no Triton.

        count, rows, columns, _ = images.shape
        narrowed = one_pass(images.reshape(count * rows, columns, 3), self.column_starts, self.column_weights)
        return one_pass(narrowed.view(count, rows, -1), self.row_starts, self.row_weights).view(count, *self.size, 3)

    def _with_pillow(self, rows: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self.corner, self.size
        narrowed = Image.fromarray(rows).resize((self.resized[1], len(rows)), Image.Resampling.BICUBIC)
        # The vertical filter depends on the full height, so the missing rows come back as padding.
        padded = narrowed.crop((left, -self.rows.start, left + width, self.source[0] - self.rows.start))
        resized = padded.resize((width, self.resized[0]), Image.Resampling.BICUBIC)
        return np.asarray(resized.crop((0, top, width, top + height)))
