"""One pass of the resize in plain integer arithmetic, and the filter taps that a pass reads."""

import math

import torch
from torch import Tensor

FRACTION_BITS = 22  # Pillow's fixed point.


def bicubic_taps(source: int, resized: int, first: int, count: int) -> tuple[Tensor, Tensor]:
    """For resized pixels `first` to `first + count`: the first source pixel each reads, and its weights.

    Shapes are `[count]` and `[count, taps]`, int32. Every tap lies inside the source.
    """
    scale = source / resized
    stretch = max(scale, 1.0)  # Shrinking widens the filter, which is what antialiases.
    taps = min(2 * math.ceil(2 * stretch) + 1, source)
    pixels = torch.arange(first, first + count)[:, None]
    centers = (pixels.double() + 0.5) * scale
    starts = (centers - 2 * stretch + 0.5).long().clamp(0, source - taps)

    distance = ((starts + torch.arange(taps) - centers + 0.5) * (1 / stretch)).abs()
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    weights = torch.where(distance < 1, near, torch.where(distance < 2, far, 0.0))
    weights = torch.where((pixels >= 0) & (pixels < resized), weights / weights.sum(1, keepdim=True), 0.0)
    return starts[:, 0].int(), (weights * 2**FRACTION_BITS + 0.5 * weights.sign()).int()


def resample(pixels: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    """Filters the middle axis of uint8 `[outer, length, inner]`."""
    total = torch.full((), 2 ** (FRACTION_BITS - 1), dtype=torch.int32, device=pixels.device)
    for tap, weight in enumerate(weights.T):
        total = total + pixels[:, starts + tap] * weight[:, None]
    return (total >> FRACTION_BITS).clamp(0, 255).byte()
