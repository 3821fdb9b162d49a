"""The data modules, and the items and batches that they give a task."""

from .base import BankData, Batch, Item, Items, Split, collate
from .corpus import FileData
from .folder import AudioFolder
from .labelled import LabelledFolder
from .synthetic import SyntheticEvents

__all__ = [
    "AudioFolder", "BankData", "Batch", "FileData", "Item", "Items", "LabelledFolder", "Split", "SyntheticEvents",
    "collate",
]  # fmt: skip
