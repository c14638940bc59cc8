"""Dataset readers, one module a format.

To add a format, add a module of its name with a subclass of `NameReader`, if its labels follow from its files' names,
or of `DatasetReader`, if tables list its files. End it with `READER = ThatClass`. `utkface.py` and `fairface.py` are
the smallest examples. The modules whose names begin with an underscore hold what the readers share.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path

from shards.datasets._inputs import LABEL_SEPARATOR, DatasetInput, packed_rows
from shards.datasets._reader import DatasetReader
from shards.errors import InputError, unknown_name
from shards.settings import FORMATS, BuildSettings

__all__ = ["LABEL_SEPARATOR", "DatasetInput", "DatasetReader", "open_dataset", "packed_rows"]


def open_dataset(settings: BuildSettings, sources: Sequence[Path], labels: Sequence[Path], out: Path) -> DatasetReader:
    """Return the reader for `settings.format`, once it has read its label files. The folder `out` is no input."""
    if settings.format not in FORMATS:
        raise unknown_name("format", settings.format, FORMATS)
    for path in (*sources, *labels):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    module = importlib.import_module(f"{__name__}.{settings.format.replace('-', '_')}")
    reader: DatasetReader = module.READER(sources, labels, out, settings)
    reader.open()
    return reader
