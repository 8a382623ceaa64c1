"""The pixel formats, by their names in ROS."""

from typing import Literal, NamedTuple


class Encoding(NamedTuple):
    """What the three `places` are depends on the layout.

    interleaved   of red, green and blue among a pixel's bytes
    yuv422        of the first Y, of U and of V among the four bytes of two pixels
    yuv420        0, then of U and of V in the pairs of bytes that follow the plane of Y
    bayer         the row and the column of red in each square of four, then 0
    """

    layout: Literal["interleaved", "yuv422", "yuv420", "bayer"]
    channels: int
    places: tuple[int, int, int]
    opencv_name: str

    @property
    def needs_even_size(self) -> bool:
        return self.layout in ("yuv422", "yuv420")

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        """That of the array which holds a picture of this size."""
        rows = height * 3 // 2 if self.layout == "yuv420" else height
        return (rows, width) if self.channels == 1 else (rows, width, self.channels)

    def size(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return shape[0] * 2 // 3 if self.layout == "yuv420" else shape[0], shape[1]


ENCODINGS = {
    "rgb8": Encoding("interleaved", 3, (0, 1, 2), ""),
    "bgr8": Encoding("interleaved", 3, (2, 1, 0), "BGR2RGB"),
    "rgba8": Encoding("interleaved", 4, (0, 1, 2), "RGBA2RGB"),
    "bgra8": Encoding("interleaved", 4, (2, 1, 0), "BGRA2RGB"),
    "mono8": Encoding("interleaved", 1, (0, 0, 0), "GRAY2RGB"),
    "yuyv": Encoding("yuv422", 2, (0, 1, 3), "YUV2RGB_YUYV"),
    "uyvy": Encoding("yuv422", 2, (1, 0, 2), "YUV2RGB_UYVY"),
    "nv12": Encoding("yuv420", 1, (0, 0, 1), "YUV2RGB_NV12"),
    "nv21": Encoding("yuv420", 1, (0, 1, 0), "YUV2RGB_NV21"),
    "bayer_rggb8": Encoding("bayer", 1, (0, 0, 0), "BayerRGGB2RGB"),
    "bayer_grbg8": Encoding("bayer", 1, (0, 1, 0), "BayerGRBG2RGB"),
    "bayer_gbrg8": Encoding("bayer", 1, (1, 0, 0), "BayerGBRG2RGB"),
    "bayer_bggr8": Encoding("bayer", 1, (1, 1, 0), "BayerBGGR2RGB"),
}
ENCODINGS |= {"yuv422": ENCODINGS["uyvy"], "yuv422_yuy2": ENCODINGS["yuyv"]}  # ROS's older names.
