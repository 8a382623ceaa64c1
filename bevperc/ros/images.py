"""Image, CompressedImage and CameraInfo, as a `Camera`."""

from typing import NamedTuple

import numpy as np

from bevperc.errors import DamagedFileError, DatasetError
from bevperc.frame import Array, Camera
from bevperc.ros.messages import COMPRESSED_IMAGE, Message
from bevperc.ros.rig import RosCamera
from bevperc.sensors import values
from bevperc.sensors.calibration import is_fisheye
from bevperc.sensors.compressed import image_size
from bevperc.sensors.lens import COEFFICIENT_COUNTS
from bevperc_plugins import ENCODINGS

VIDEO_CODECS = ("h264", "h265", "hevc", "av1", "vp9")


class Lens(NamedTuple):
    intrinsics: np.ndarray
    distortion: np.ndarray | None
    fisheye: bool
    size: tuple[int, int] | None  # Of the images that it is for.
    to_optical: np.ndarray  # 4x4. Rectifying a stereo pair turns each camera.

    @classmethod
    def of_rig(cls, camera: RosCamera) -> "Lens":
        distortion = None if camera.distortion is None else np.array(camera.distortion)
        intrinsics = values.intrinsics(f"The rig's intrinsics for {camera.topic}", camera.intrinsics or ())
        return cls(intrinsics, distortion, is_fisheye(camera.distortion_model), camera.size, np.eye(4))

    @classmethod
    def of_info(cls, info: Message, *, rectified: bool) -> "Lens":
        """Raw images go with K and D, and rectified ones with P."""
        k, d, r, p = (info.K, info.D, info.R, info.P) if hasattr(info, "K") else (info.k, info.d, info.r, info.p)
        intrinsics, distortion, fisheye, to_optical = np.array(k).reshape(3, 3), None, False, np.eye(4)
        if rectified and p[0]:
            intrinsics = np.array(p).reshape(3, 4)[:, :3]
            to_optical[:3, :3] = r.reshape(3, 3).T if r.any() else np.eye(3)
        elif not rectified and len(d):
            try:
                fisheye = is_fisheye(info.distortion_model)
            except ValueError as error:
                raise DatasetError(f"In its CameraInfo, {error}") from error
            # Drivers leave out trailing zeros, or pad a fisheye's four to five.
            count = 4 if fisheye and not d[4:].any() else next((n for n in COEFFICIENT_COUNTS if n >= len(d)), len(d))
            distortion = np.pad(d[:count], (0, max(count - len(d), 0)))
        if not intrinsics[0, 0]:
            raise DatasetError("Its CameraInfo is empty. Calibrate the camera, or give `intrinsics` in a --rig file")
        roi, binning = info.roi, np.array([[info.binning_x or 1], [info.binning_y or 1]])
        intrinsics[:2, 2] -= roi.x_offset, roi.y_offset
        intrinsics[:2] /= binning
        height, width = (roi.height or info.height) // binning.item(1), (roi.width or info.width) // binning.item(0)
        return cls(intrinsics, distortion, fisheye, (height, width) if height and width else None, to_optical)


def read_camera(message: Message, lens: Lens, extrinsics: np.ndarray) -> Camera:
    image, encoding, size = (_compressed if message.__msgtype__ == COMPRESSED_IMAGE else _raw)(message)
    if lens.size and size != lens.size:
        sizes = (f"{width}x{height}" for height, width in (size, lens.size))
        raise DatasetError("Its images are {}, but it was calibrated at {}".format(*sizes))
    return Camera(image, lens.intrinsics, extrinsics @ lens.to_optical, lens.distortion, encoding, lens.fisheye)


def _raw(message: Message) -> tuple[Array, str, tuple[int, int]]:
    name = {"8uc1": "mono8"}.get(message.encoding.lower(), message.encoding.lower())
    if (encoding := ENCODINGS.get(name)) is None:
        raise DatasetError(f"Its images are {message.encoding}; expected one of {', '.join(ENCODINGS)}")
    shape = encoding.shape(message.height, message.width)
    # Each row may be padded. For the planar formats, some drivers state the step of the whole buffer.
    step = min(message.step, len(message.data) // max(shape[0], 1))
    if step < max(message.width, 1) * encoding.channels or not message.height:
        raise DamagedFileError(f"An image of {message.width}x{message.height} has only {len(message.data)} bytes")
    image: np.ndarray = np.ndarray(shape, np.uint8, message.data, 0, (step, encoding.channels, 1)[: len(shape)])
    return image, name, (message.height, message.width)


def _compressed(message: Message) -> tuple[Array, str, tuple[int, int]]:
    """`format` is free text, such as "jpg" or "rgb8; jpeg compressed bgr8"."""
    text = message.format.lower()
    original = text.partition(";")[0].strip()
    if any(codec in text for codec in VIDEO_CODECS):
        raise DatasetError(f"It is video ({message.format}), which must be decoded to images first")
    if "compresseddepth" in text or "16" in original or "32" in original:
        raise DatasetError(f"Its images are {message.format}; expected 8 bits a channel")
    # OpenCV's encoder takes BGR. Where it was given RGB instead, the file has red and blue swapped.
    encoding = "bgr8" if "compressed rgb" in text else "jpeg"
    if original.startswith("bayer") and original in ENCODINGS and "compressed bgr" not in text:
        encoding = original
    content = message.data.tobytes()
    return content, encoding, image_size(content, "in a CompressedImage")
