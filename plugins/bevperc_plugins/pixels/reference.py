"""The CPU path, which is OpenCV."""

import cv2
import torch
from torch import Tensor

from bevperc_plugins.pixels.encodings import Encoding


def convert(image: Tensor, encoding: Encoding) -> Tensor:
    converted = cv2.cvtColor(image.cpu().numpy(), getattr(cv2, f"COLOR_{encoding.opencv_name}"))
    return torch.from_numpy(converted).to(image.device)


def remap(image: Tensor, corners: Tensor, fractions: Tensor) -> Tensor:
    maps = corners.cpu().numpy(), fractions.cpu().numpy().view("uint16")
    return torch.from_numpy(cv2.remap(image.cpu().numpy(), *maps, cv2.INTER_LINEAR)).to(image.device)
