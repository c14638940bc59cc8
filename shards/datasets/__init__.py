"""Dataset readers, one module a format.

To add a format, add a module of its name with a subclass of `DatasetReader`, and end it with `READER = ThatClass`.
`utkface.py` is the smallest example. The modules whose names begin with an underscore hold what the readers share.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path

from shards.datasets._label_files import LabelFiles
from shards.datasets._parsing import FILE_COLUMN, box_in
from shards.datasets._reader import Annotation, DatasetInput, DatasetReader
from shards.errors import InputError, unknown_name
from shards.settings import FORMATS, BuildSettings

__all__ = ["FILE_COLUMN", "Annotation", "DatasetInput", "DatasetReader", "box_in", "open_dataset"]


def open_dataset(settings: BuildSettings, sources: Sequence[Path], labels: Sequence[Path]) -> DatasetReader:
    """Return the reader for `settings.format`, once it has read its label files."""
    if settings.format not in FORMATS:
        raise unknown_name("format", settings.format, FORMATS)
    for path in (*sources, *labels):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    files = LabelFiles(labels, sources)
    module = importlib.import_module(f"{__name__}.{settings.format}")
    reader: DatasetReader = module.READER(files, settings)
    files.check_all_used(settings.format)
    return reader
