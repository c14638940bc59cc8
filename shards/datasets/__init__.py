"""Dataset readers, one module a format. To add a format, add a module with a `Reader`; see `folder.py`."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from shards.datasets._base import FILE_COLUMN, Dataset, Entry, Item, LabelFiles, box_in
from shards.errors import InputError, unknown_name
from shards.settings import FORMATS, BuildSettings

__all__ = ["FILE_COLUMN", "Dataset", "Entry", "Item", "box_in", "open_dataset"]


def open_dataset(settings: BuildSettings, sources: Sequence[Path], labels: Sequence[Path]) -> Dataset:
    if settings.format not in FORMATS:
        raise unknown_name("format", settings.format, FORMATS)
    for path in (*sources, *labels):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    files = LabelFiles(labels, sources)
    dataset: Dataset = importlib.import_module(f"{__name__}.{settings.format}").Reader(files, settings)
    files.check_all_used(settings.format)
    return dataset
