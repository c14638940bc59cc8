"""Recognising splits in a table's cells, and in the names of folders and files."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from shards.sources import SPLIT
from shards.tables import cell_value
from shards.tables.column import Column

NO_SPLIT = "all"
SPLIT_NAME = r"\w[\w -]{0,63}"  # It becomes a folder's name.
_USUAL_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_IN_FILE_NAME = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|dev|test(?:ing)?|fold\d+)(?:set|list|labels?|data)?(?![a-z])"
)
_SPLIT_COLUMN = re.compile(r"(data(set)?_?|eval_?)?(split|partition)(_name)?|train_?test(_split)?")
_FOLD_COLUMN = re.compile(r"(k|cv)?_?fold(_?(id|no|number))?")
_FLAG_COLUMN = re.compile(r"(?:is_?)?(train|val|test)(?:ing|id|idation)?(?:_image|_set)?")
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}  # As CelebA numbers them.
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def usual_name(split: str) -> str:
    """Return `val` for `validation`, and so on."""
    return _USUAL_NAMES.get(split, split)


def with_one_name_each(splits: Column) -> Column:
    """Where a split goes by two names, such as `val` and `validation`, give it the usual one."""
    splits = splits.compacted()
    spellings = Counter(map(usual_name, splits.names))
    return splits.mapped(lambda split: usual_name(split) if spellings[usual_name(split)] > 1 else split)


def split_in(name: str) -> str | None:
    """Return the first folder in a file's path that is named like a split, in lower case."""
    return _first_split(name.split("/")[:-1])


def splits_of_folders(folders: Sequence[str]) -> list[str | None]:
    """Return the split that each folder's path names, in the part by which it differs from the others."""
    depth = len(_shared_start(folders))
    return [_first_split(folder.split("/")[depth:]) for folder in folders]


def split_above(folders: Sequence[str]) -> str | None:
    """Return the split that a folder is named for in which all of `folders` lie, unless any of those names its own."""
    return None if any(splits_of_folders(folders)) else _first_split(_shared_start(folders)[::-1])


def _shared_start(folders: Sequence[str]) -> list[str]:
    paths = [folder.split("/") for folder in folders]
    return list(os.path.commonprefix(paths))  # noqa: RUF071


def split_of_file(path: str) -> str | None:
    """Return the split that a name such as `faces-train-000.tar` mentions. `train_test.csv` mentions none."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", os.path.basename(path)).lower()
    mentioned: list[str] = _IN_FILE_NAME.findall(words)
    kinds = {usual_name(split) for split in mentioned if not split.startswith("fold")}
    return mentioned[0] if mentioned and len(kinds) < 2 else None


def split_column(columns: dict[str, Column]) -> str | None:
    """Return the column that gives the split, by its name or else by its values."""
    for name in sorted(columns, key=lambda name: name != "split"):
        if _SPLIT_COLUMN.fullmatch(name):
            return name
    few_valued = {name: _lowered(column).names for name, column in columns.items() if 0 < len(column.texts) < 20}
    for name, values in few_valued.items():
        is_flag = _FLAG_COLUMN.fullmatch(name) and values and set(values) <= _TRUTH.keys()
        has_training = "train" in map(usual_name, values)
        mostly_splits = all(re.search(SPLIT.pattern, value) for value in values)
        if is_flag or (mostly_splits and (has_training or "test" in values)):
            return name
    return next((name for name in columns if _FOLD_COLUMN.fullmatch(name)), None)


def read_splits(name: str, column: Column) -> Column:
    """Return the splits that the column `name` gives."""
    cells = _lowered(column)
    flag = _FLAG_COLUMN.fullmatch(name)
    if flag and set(cells.names) <= _TRUTH.keys():
        other = "test" if flag[1] == "train" else "train"
        return cells.mapped(lambda cell: flag[1] if _TRUTH[cell] else other)
    if _FOLD_COLUMN.fullmatch(name):
        return cells.mapped(lambda cell: f"fold{cell}" if cell.isdecimal() else cell)
    if "partition" in name and set(cells.names) <= _PARTITIONS.keys():
        return cells.mapped(_PARTITIONS)
    return cells


def _lowered(column: Column) -> Column:
    return column.mapped(cell_value).mapped(str.lower)


def _first_split(folders: Sequence[str]) -> str | None:
    """`all` holds no particular split, and may have those inside it."""
    splits = (folder.lower() for folder in folders if SPLIT.fullmatch(folder))
    return next((split for split in splits if split != NO_SPLIT), None)
