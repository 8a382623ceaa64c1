"""RGB as cameras' drivers give it, written from the formats' definitions."""

import numpy as np

TO_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]) / 255


def encoded(image, name):
    name = {"yuv422": "uyvy", "yuv422_yuy2": "yuyv"}.get(name, name)
    planes = dict(zip("rgb", np.moveaxis(image, 2, 0), strict=True), a=np.full(image.shape[:2], 255, np.uint8))
    if name.startswith("bayer"):
        mosaic = np.empty(image.shape[:2], np.uint8)
        for index, colour in enumerate(name[6:10]):
            mosaic[index // 2 :: 2, index % 2 :: 2] = planes[colour][index // 2 :: 2, index % 2 :: 2]
        return mosaic
    if name.endswith("8"):
        return planes["g"].copy() if name == "mono8" else np.stack([planes[each] for each in name[:-1]], axis=2)
    y, u, v = np.moveaxis((image @ TO_YUV.T + (16, 128, 128)).round().astype(np.uint8), 2, 0)
    chroma = np.stack([v, u] if name == "nv21" else [u, v], axis=2)[:, ::2].reshape(y.shape)
    if name.startswith("nv"):
        return np.concatenate([y, chroma[::2]])
    return np.stack([y, chroma] if name == "yuyv" else [chroma, y], axis=2)
