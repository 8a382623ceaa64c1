"""From a camera's image as its driver gives it to the RGB of a pinhole, on the engine's device."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from bevperc.errors import DatasetError, FrameError
from bevperc.frame import Array, Camera, Frame
from bevperc.sensors import values
from bevperc.sensors.arrays import borrow, describe, is_uint8, to_device
from bevperc.sensors.compressed import COMPRESSED, decode_image
from bevperc.sensors.lens import lens_coefficients, rectified
from bevperc_plugins import ENCODINGS, convert_pixels

CPU = torch.device("cpu")


def with_checked_image(field: str, camera: Camera, size: tuple[int, int] | None) -> Camera:
    """The camera with its image as an array, which must have the height and width of `size` if that is given."""
    if camera.encoding in COMPRESSED:
        camera = _decoded(field, camera)
    if (encoding := ENCODINGS.get(camera.encoding)) is None:
        raise FrameError(f"{field}.encoding is {camera.encoding!r}; expected {', '.join([*ENCODINGS, *COMPRESSED])}.")
    image = borrow(f"{field}.image", camera.image)
    height, width = size or encoding.size(image.shape)
    if image.shape != (shape := encoding.shape(height, width)) or not is_uint8(image):
        given, kind = None if camera.image is None else describe(image), camera.encoding.replace("rgb8", "RGB")
        raise FrameError(
            f"{field}.image is {given}; expected {kind} uint8{list(shape)}, the size that it was exported for."
        )
    if encoding.needs_even_size and (width % 2 or (height % 2 and encoding.layout == "yuv420")):
        raise FrameError(f"{field}.image is {width}x{height}, and {camera.encoding} has no odd sizes.")
    return camera if image is camera.image else replace(camera, image=image)


def pinhole_rgb(field: str, camera: Camera, intrinsics: np.ndarray, device: torch.device) -> Array:
    """A checked camera's image as rectified RGB. On a GPU, the work is left under way on the current stream."""
    coefficients = lens_coefficients(f"{field}.distortion", camera)
    if camera.encoding == "rgb8" and coefficients is None:
        return camera.image
    with nullcontext() if device == CPU else torch.cuda.device(device):  # Triton launches on the current one.
        pixels = convert_pixels(to_device(camera.image, device), camera.encoding)
        if coefficients:
            pixels = rectified(pixels, intrinsics, coefficients)
    return pixels.numpy() if device == CPU else pixels


def as_pinhole(frame: Frame) -> Frame:
    """The frame with every image as rectified RGB in host memory, for drawing."""

    def convert(name: str, camera: Camera) -> Camera:
        intrinsics = values.intrinsics(f"{name}.intrinsics", camera.intrinsics)
        image = pinhole_rgb(name, with_checked_image(name, camera, None), intrinsics, CPU)
        return Camera(values.on_host(image), intrinsics, camera.extrinsics)

    return replace(frame, cameras={name: camera and convert(name, camera) for name, camera in frame.cameras.items()})


def _decoded(field: str, camera: Camera) -> Camera:
    content = values.file_bytes(f"{field}.image", camera.image)
    try:
        return replace(camera, image=decode_image(content, field), encoding="rgb8")
    except DatasetError as error:
        raise FrameError(f"{error}.") from error
