"""PointCloud2, in any driver's layout."""

from collections.abc import Sequence

import numpy as np

from bevperc.config import PointConfig
from bevperc.config.points import INTENSITY_NAMES, LEADING
from bevperc.errors import DamagedFileError, DatasetError
from bevperc.frame import MAX_POINTS
from bevperc.ros.messages import Message

DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), start=1))


def read_cloud(message: Message, fields: Sequence[str] | None, cloud: PointConfig) -> np.ndarray:
    """float32 `[n, columns]`: x, y, z, intensity and further columns, as far as the model reads them."""
    count, columns = message.height * message.width, 1 + max(column or 0 for column in cloud.scan_columns)
    if count > MAX_POINTS:
        raise DamagedFileError(f"A cloud has {count} points; expected at most {MAX_POINTS}")
    points = np.empty((message.height, message.width, columns), np.float32)
    known = {field.name: field for field in message.fields}
    for index, name in enumerate(_columns(list(known), fields, columns, cloud) if count else ()):
        try:
            dtype = (">" if message.is_bigendian else "<") + DATATYPES[known[name].datatype]
            strides = max(message.row_step, message.width * message.point_step), message.point_step
            points[..., index] = np.ndarray(points.shape[:2], dtype, message.data, known[name].offset, strides)
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFileError(f"A cloud's data does not fit its field {name} ({error!r})") from error
    return points.reshape(count, columns)


def _columns(present: Sequence[str], stated: Sequence[str] | None, count: int, cloud: PointConfig) -> Sequence[str]:
    names = stated or [*LEADING[:3], *[name for name in INTENSITY_NAMES if name in present][:1]]
    if len(names) < count or not set(names[:count]) <= set(present):
        raise DatasetError(
            f"Its fields are {', '.join(present)}, and the model reads {cloud.layout}. "
            f"In a --rig file, give this LiDAR's `fields`: {count} of those, starting with x, y, z"
        )
    return names[:count]
