"""PCL's point cloud files. The libraries that read them refuse the padding fields that PCL itself writes."""

import struct
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bevperc.errors import DatasetError
from bevperc.frame import MAX_POINTS

MAX_HEADER_LINES, MAX_LINE_BYTES = 64, 4096
PADDING = "_"  # The name of any field that holds nothing.


def read_pcd(file: Path) -> np.ndarray:
    """One record for each point."""
    with file.open("rb") as content:
        header = _read_header(content)
        points = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        if points > MAX_POINTS:
            raise DatasetError(f"it has over {MAX_POINTS} points.")
        counts = header.get("COUNT", ["1"] * len(header["FIELDS"]))
        fields = [
            (
                f"{name}{index}" if name == PADDING else name,
                f"<{kind.lower()}{size}",
                () if count == "1" else (int(count),),
            )
            for index, (name, kind, size, count) in enumerate(
                zip(header["FIELDS"], header["TYPE"], header["SIZE"], counts, strict=True)
            )
            if count != "0"
        ]
        records = _READERS[header["DATA"][0]](content, np.dtype(fields), points) if points else np.empty(0, fields)
    if len(records) != points:
        raise ValueError(f"it has {len(records)} points, and its header says {points}")
    return records


def _read_header(content: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(MAX_HEADER_LINES):
        key, *values = content.readline(MAX_LINE_BYTES).decode("utf-8-sig", "replace").split() or [""]
        header[key] = values
        if key == "DATA":
            return header
    raise ValueError("it has no PCD header that ends in a DATA line")


def _read_ascii(content: BinaryIO, dtype: np.dtype, points: int) -> np.ndarray:
    named = [(name, np.float64, dtype[name].shape) for name in _without_padding(dtype)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That it holds no data, which our own error says better.
        return np.loadtxt(content, np.dtype(named), ndmin=1)


def _read_binary(content: BinaryIO, dtype: np.dtype, points: int) -> np.ndarray:
    data = content.read()
    return np.frombuffer(data, dtype, min(points, len(data) // dtype.itemsize))


def _read_compressed(content: BinaryIO, dtype: np.dtype, points: int) -> np.ndarray:
    """It holds one field after another."""
    try:
        import lzf
    except ImportError as error:
        raise DatasetError(f"it is compressed ({error}). Install bevperc's `pcd` extra.") from error
    packed_bytes, plain_bytes = struct.unpack("<II", content.read(8))
    names = list(dtype.names or ()) if plain_bytes == points * dtype.itemsize else _without_padding(dtype)
    if plain_bytes != points * sum(dtype[name].itemsize for name in names):
        raise ValueError("its compressed data is not of the size that its header gives")
    data, records, start = lzf.decompress(content.read(packed_bytes), plain_bytes), np.zeros(points, dtype), 0
    for name in names:
        records[name] = np.frombuffer(data, dtype[name], points, start)
        start += points * dtype[name].itemsize
    return records


def _without_padding(dtype: np.dtype) -> list[str]:
    """PCL leaves the padding out of its text and its compressed data."""
    return [name for name in dtype.names or () if name.rstrip("0123456789") != PADDING]


_READERS = {"ascii": _read_ascii, "binary": _read_binary, "binary_compressed": _read_compressed}
