"""LiDAR scans, from their files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bevperc.errors import DatasetError
from bevperc.frame import MOST_POINTS

MOST_SCAN_BYTES = 2**30
FURTHEST_POINT = 1e7  # Metres. Bytes that are not float32 rows of the stated columns soon read as more.


def read_scan(file: Path, columns: Sequence[str]) -> np.ndarray:
    """float32 `[n, columns]`."""
    try:
        if (reader := READERS.get(file.suffix.lower())) is None:
            raise ValueError(f"its name must end in {', '.join(READERS)}")
        if file.stat().st_size > MOST_SCAN_BYTES:
            raise ValueError("it is over 1 GB")
        if len(scan := reader(file, columns)) > MOST_POINTS:
            raise ValueError(f"it has over {MOST_POINTS} points")
        return scan.astype(np.float32, copy=False)
    except DatasetError:
        raise
    except Exception as error:  # A damaged file can fail in any way.
        raise DatasetError(f"Cannot read the scan {file}: {error}") from error


def _read_bin(file: Path, columns: Sequence[str]) -> np.ndarray:
    mismatch = f"it is not whole float32 rows of {', '.join(columns)}"
    if file.stat().st_size % (4 * len(columns)):
        raise ValueError(mismatch)
    scan = np.fromfile(file, "<f4").reshape(-1, len(columns))
    distances = np.abs(scan[:1000, :3])
    if np.count_nonzero((distances > FURTHEST_POINT) & (distances < 1e38)) > distances.size / 20:
        raise ValueError(mismatch)
    return scan


def _read_npy(file: Path, columns: Sequence[str]) -> np.ndarray:
    scan = np.load(file)
    if scan.dtype.names:
        return _fields(scan, columns)
    if scan.ndim != 2 or scan.shape[1] != len(columns):
        raise ValueError(f"its shape is {list(scan.shape)}, not [n, {len(columns)}] for {', '.join(columns)}")
    return scan


def _read_pcd(file: Path, columns: Sequence[str]) -> np.ndarray:
    try:
        from pypcd4 import PointCloud
    except ImportError as error:
        raise DatasetError(f"Reading {file} needs pypcd4. Install bevperc's `pcd` extra.") from error
    cloud = PointCloud.from_path(file)
    if cloud.pc_data.size != cloud.metadata.points:
        raise ValueError(f"it has {cloud.pc_data.size} points, and its header says {cloud.metadata.points}")
    return _fields(cloud.pc_data, columns)


def _fields(records: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    names = records.dtype.names or ()
    if missing := [name for name in columns if name not in names]:
        raise ValueError(f"it has no field {missing[0]}, only {', '.join(names)}")
    return np.column_stack([records[name].ravel() for name in columns])


READERS = {".bin": _read_bin, ".npy": _read_npy, ".pcd": _read_pcd}
