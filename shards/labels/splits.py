"""Recognising splits in a table's cells, and in the names of folders and files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from shards.sources import SPLIT
from shards.tables import cell_value
from shards.tables.column import Column

NO_SPLIT = "all"
SPLIT_NAME = r"\w[\w -]{0,63}"  # It becomes a folder's name.
_USUAL_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_OTHER_WORDS = {"eval": "val", "evaluation": "val", "holdout": "test", "heldout": "test"}  # In the names of files.
_IN_FILE_NAME = re.compile(
    r"(?<![a-z])(train(?:ing)?|val(?:id|idation)?|dev|test(?:ing)?|eval(?:uation)?|h[oe]ldout|fold[-_ ]?\d+)"
    r"(?:set|list|labels?|data|images)?(?![a-z])"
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
    """Return the split that each folder's path names, in the part by which it differs from the others.

    Names such as `train_images` count only if no folder is plainly a split, most folders have such a name, and they
    tell two splits apart. A person may be called Val.
    """
    depth = len(shared_start(folders))
    paths = [folder.split("/")[depth:] for folder in folders]
    splits = list(map(_first_split, paths))
    if any(splits):
        return splits
    split_of_name = {name: split_of_file(name) for name in {name for path in paths for name in path}}
    mentioned = [next(filter(None, map(split_of_name.get, path)), None) for path in paths]
    kinds = Counter(usual_name(split) for split in mentioned if split)
    return mentioned if len(kinds) > 1 and 2 * kinds.total() > len(paths) else splits


def split_above(folders: Sequence[str]) -> str | None:
    """Return the split that a folder is named for in which all of `folders` lie, unless any of those names its own."""
    return None if any(splits_of_folders(folders)) else _first_split(shared_start(folders)[::-1])


def shared_start(folders: Sequence[str]) -> list[str]:
    """Return the names with which all the folders' paths begin."""
    paths = [folder.split("/") for folder in folders]
    return list(os.path.commonprefix(paths))  # noqa: RUF071


def split_of_file(path: str) -> str | None:
    """Return the split that a name such as `faces-train-000.tar` mentions. `train_test.csv` mentions none."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", os.path.basename(path)).lower()
    mentioned = [re.sub("[-_ ]", "", word) for word in _IN_FILE_NAME.findall(words)]
    mentioned = [word for word in mentioned if word not in _OTHER_WORDS] or [_OTHER_WORDS[word] for word in mentioned]
    kinds = [split for split in mentioned if not split.startswith("fold")]
    if len(set(map(usual_name, kinds))) > 1:
        return None
    return next(iter([*kinds, *mentioned]), None)


def split_columns(columns: Mapping[str, Column]) -> list[str]:
    """Return the column that gives the split, by its name or else by its values, or those that flag each split."""
    for name in sorted(columns, key=lambda name: name != "split"):
        if _SPLIT_COLUMN.fullmatch(name):
            return [name]
    few_valued = {name: _lowered(column).names for name, column in columns.items() if 0 < len(column.texts) < 20}
    for name, values in few_valued.items():
        splits = {usual_name(value) for value in values if SPLIT.fullmatch(value)}
        are_all_splits = all(SPLIT.search(value) for value in values)
        if splits & {"train", "test"} and (are_all_splits or len(splits) > 1):
            return [name]
    return [name for name, values in few_valued.items() if _FLAG_COLUMN.fullmatch(name) and _are_flags(values)]


def fold_column(columns: Collection[str]) -> str | None:
    """Return the column that numbers the folds of a cross-validation."""
    return next((name for name in columns if _FOLD_COLUMN.fullmatch(name)), None)


def read_splits(columns: Mapping[str, Column]) -> Column:
    """Return the splits that one column gives, or several that each flag one."""
    cells = {name: _lowered(column) for name, column in columns.items()}
    if all(_FLAG_COLUMN.fullmatch(name) and _are_flags(column.names) for name, column in cells.items()):
        return _flagged_splits(cells)
    ((name, column),) = cells.items()
    if _FOLD_COLUMN.fullmatch(name):
        return column.mapped(lambda cell: None if cell == "-1" else f"fold{cell}" if cell.isdecimal() else cell)
    if "partition" in name and set(column.names) <= _PARTITIONS.keys():
        return column.mapped(_PARTITIONS)
    return column


def _are_flags(values: Sequence[str]) -> bool:
    return bool(values) and set(values) <= _TRUTH.keys()


def _flagged_splits(columns: Mapping[str, Column]) -> Column:
    """A row with no flag set is in `train` or else `test`, whichever has no flag. One with two is in none."""
    names = [_FLAG_COLUMN.sub(r"\1", name) for name in columns]
    flags = np.array([column.spread([_TRUTH[cell] for cell in column.names], False) for column in columns.values()])
    rest = next((split for split in ("train", "test") if split not in names), None)
    is_answered = np.any([column.known for column in columns.values()], axis=0)
    codes = np.where(flags.any(axis=0), flags.argmax(axis=0), len(names))
    return Column.of([*names, rest]).take(codes).where(is_answered & (flags.sum(axis=0) < 2))


def _lowered(column: Column) -> Column:
    return column.mapped(cell_value).mapped(str.lower)


def _first_split(folders: Sequence[str]) -> str | None:
    """`all` holds no particular split, and may have those inside it."""
    splits = (folder.lower() for folder in folders if SPLIT.fullmatch(folder))
    return next((split for split in splits if split != NO_SPLIT), None)
