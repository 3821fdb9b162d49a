"""Writing frames as they come, so that no recording has to fit in memory. Time is the slowest axis in the file."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from torch import Tensor


def write_npy(path: Path, parts: Iterable[Tensor]) -> None:
    """A float32 ``(..., C, frames)`` array. NumPy pads its header so that the last axis can grow."""

    def header(file: BinaryIO, shape: tuple[int, ...]) -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": shape})

    with path.open("wb") as file:
        _write(file, parts, header, "<f4")


def write_mat(path: Path, parts: Iterable[Tensor], name: str, others: dict[str, Any]) -> None:
    """A ``(C, frames)`` matrix and some small ones, in MATLAB's level 4 format, which is simple to write in parts.

    The values are float64, since Octave reads that format's float32 as zeros.
    """
    from scipy.io import savemat

    def header(file: BinaryIO, shape: tuple[int, ...]) -> None:  # The first number means little-endian float64.
        file.write(struct.pack("<5i", 0, *shape, 0, len(name) + 1) + name.encode() + b"\0")

    with path.open("wb") as file:
        savemat(file, others, format="4", oned_as="column")
        _write(file, parts, header, "<f8")


def _write(file: BinaryIO, parts: Iterable[Tensor], header: Any, dtype: str) -> None:
    start, count = file.tell(), 0
    for frames in parts:
        if file.tell() == start:
            header(file, tuple(frames.shape))
        file.write(frames.float().numpy().astype(dtype, copy=False).tobytes("F"))
        count += frames.size(-1)
    file.seek(start)
    header(file, (*frames.shape[:-1], count))
