"""Checkpoints that are written whole, carry a format version, and load without unpickling."""

import io
import zipfile
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..core.files import PathLike, atomic, check_version, existing_file

# Version 1 has no "method", and was always trained by gradient; nor has its classifier a "spectrum". Before version 3,
# parameters had no start. The modules convert those as they load, and the Newton method finds its state.
VERSION = 3
KEY = "filterbank"


def check_checkpoint(checkpoint: Any, path: PathLike) -> None:
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(KEY), dict):
        raise ValueError(f"{path} is not a filterbank checkpoint; give a run's checkpoints/last.ckpt or best.ckpt")
    check_version(path, checkpoint[KEY].get("format_version"), VERSION)


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    existing_file(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it writes.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged archive can fail in the zip reader or the unpickler, in any number of ways.
        raise ValueError(
            f"{path} is damaged, is not a checkpoint, or holds objects that are unsafe to load; use another checkpoint"
        ) from None
    check_checkpoint(checkpoint, path)
    return checkpoint


class SafeCheckpoints(TorchCheckpointIO):
    """Lightning's own writer drafts in the system's temporary folder, from where a move need not be atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        with atomic(path) as draft:
            draft.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
