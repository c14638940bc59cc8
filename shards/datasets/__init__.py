"""Dataset readers, one module a format. To add a format, add a module with a `Reader`; see `folder.py`."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from shards.datasets._base import Dataset, Entry, Item, LabelFiles
from shards.errors import InputError, unknown
from shards.settings import FORMATS, BuildSettings

__all__ = ["Dataset", "Entry", "Item", "open_dataset"]


def open_dataset(settings: BuildSettings, sources: Sequence[Path], labels: Sequence[Path]) -> Dataset:
    if settings.format not in FORMATS:
        raise unknown("format", settings.format, FORMATS)
    for path in (*sources, *labels):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    files = LabelFiles(labels, sources)
    dataset: Dataset = importlib.import_module(f"{__name__}.{settings.format}").Reader(files, settings)
    files.check_all_used(settings.format)
    return dataset
