"""LiDAR scans, from their files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bevperc.errors import DamagedFileError, DatasetError
from bevperc.frame import MAX_POINTS
from bevperc.sources.pcd import read_pcd

MAX_SCAN_BYTES = 2**30
FURTHEST_POINT = 1e7  # Metres. Bytes that are not float32 rows of the stated columns soon read as more.
SAMPLED_VALUES, MIN_SAMPLED_VALUES = 2048, 400
ROW_LENGTHS = range(3, 13)


def read_scan(file: Path, columns: Sequence[str]) -> np.ndarray:
    """float32 `[n, columns]`. A file that is damaged raises `DamagedFileError`, and one of the wrong kind does not."""
    try:
        if (reader := READERS.get(file.suffix.lower())) is None:
            raise DatasetError(f"its name must end in {', '.join(READERS)}.")
        if file.stat().st_size > MAX_SCAN_BYTES:
            raise DatasetError("it is over 1 GB.")
        if len(scan := reader(file, columns)) > MAX_POINTS:
            raise DatasetError(f"it has over {MAX_POINTS} points.")
        return scan.astype(np.float32, copy=False)
    except DatasetError as error:
        raise DatasetError(f"Cannot read the scan {file}: {error}") from error
    except Exception as error:  # A damaged file can fail in any way.
        raise DamagedFileError(f"Cannot read the scan {file}: {error}") from error


def select_fields(records: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    names = records.dtype.names or ()
    if missing := [name for name in columns if name not in names]:
        raise DatasetError(f"it has no field {missing[0]}, only {', '.join(names)}.")
    return np.column_stack([records[name].ravel() for name in columns])


def _read_bin(file: Path, columns: Sequence[str]) -> np.ndarray:
    mismatch, values = f"it is not whole float32 rows of {', '.join(columns)}", np.fromfile(file, "<f4")
    if length := _other_row_length(values, len(columns)):
        raise DatasetError(f"{mismatch}: its values come in rows of {length}. Correct the rig's columns.")
    if file.stat().st_size % (4 * len(columns)):
        raise ValueError(mismatch)
    scan = values.reshape(-1, len(columns))
    distances = np.abs(scan[:1000, :3])
    if np.count_nonzero((distances > FURTHEST_POINT) & (distances < 1e38)) > distances.size / 20:
        raise DatasetError(f"{mismatch}.")
    return scan


def _other_row_length(values: np.ndarray, stated: int) -> int | None:
    """A length that plainly sorts the values into columns of different sizes, where the stated one does not.

    A multiple of the stated length is never taken, since a LiDAR's rings make rows repeat in groups.
    """
    sizes = np.log1p(np.abs(np.nan_to_num(values[:SAMPLED_VALUES], posinf=0, neginf=0)))
    if len(sizes) < MIN_SAMPLED_VALUES or not (spread := sizes.var()):
        return None

    def explained(length: int) -> float:
        return sizes[: len(sizes) // length * length].reshape(-1, length).mean(0).var() / spread

    bar = 0.1 + 2 * explained(stated)
    shares = {length: explained(length) for length in ROW_LENGTHS if length % stated and len(values) % length == 0}
    best = max(shares.values(), default=0)
    return next((length for length, share in shares.items() if share > max(bar, 0.9 * best)), None)


def _read_npy(file: Path, columns: Sequence[str]) -> np.ndarray:
    scan = np.load(file)
    if scan.dtype.names:
        return select_fields(scan, columns)
    if scan.ndim != 2 or scan.shape[1] != len(columns):
        raise DatasetError(f"its shape is {list(scan.shape)}, not [n, {len(columns)}] for {', '.join(columns)}.")
    return scan


READERS = {".bin": _read_bin, ".npy": _read_npy, ".pcd": lambda file, columns: select_fields(read_pcd(file), columns)}
