"""Which of a shard set's splits a run trains, validates and is tested on."""

from collections.abc import Sequence
from typing import NamedTuple

from dist_train.config.sections import AUTO_SPLIT, NO_SPLIT, SplitSettings
from shards.errors import InputError, unknown_name
from shards.format import ShardSet

HOLDOUT = "holdout"  # The name of the validation rows, whether they are held out or a split of the dataset's.
TRAIN_NAMES = ("train", "training", "all")
VAL_NAMES = ("val", "valid", "validation", "dev")
TEST_NAMES = ("test", "testing", *VAL_NAMES)


class SplitNames(NamedTuple):
    """The role of each split, with the defaults filled in."""

    train: list[str]  # Empty if the user has to say.
    validation: str  # NO_SPLIT if validation rows are held out from the training splits.
    test: str | None
    test_is_held_out: bool  # Whether the test rows are taken from a lone `all` split.


def choose_splits(data: ShardSet, labels: Sequence[str], settings: SplitSettings) -> SplitNames:
    """Fill in what the settings leave open, and refuse roles that clash."""
    present = list(data.splits)
    given_val = None if settings.val_split == AUTO_SPLIT else settings.val_split
    named_val = None if given_val == NO_SPLIT else given_val
    unnamed = [name for name in present if name not in (settings.test_split, named_val)]

    train = sorted(set(settings.train_splits or _default_train_splits(present, unnamed, settings.test_split)))
    spare = [name for name in TEST_NAMES if name in unnamed and name not in train]
    test = settings.test_split or next(iter(spare), None)
    test_is_held_out = train == ["all"] and "test" not in present and test in (None, "test")
    if test_is_held_out:
        test = "test"
    elif settings.test_split:
        _require_split(data, settings.test_split)
    if named_val:
        _require_split(data, named_val)

    def has_all_labels(split: str) -> bool:
        return all(data.has_label(split, label) for label in labels)

    usable_for_val = (name for name in VAL_NAMES if name in spare and name != test and has_all_labels(name))
    validation = given_val or next(usable_for_val, NO_SPLIT)
    if test in train:
        raise InputError(f"{test!r} cannot be both a training split and the test split.")
    if named_val and named_val in (*train, test):
        raise InputError(f"{named_val!r} cannot be the validation split, since it is trained or tested on.")
    return SplitNames(train, validation, test, test_is_held_out)


def _default_train_splits(present: list[str], unnamed: list[str], test_split: str | None) -> list[str]:
    for name in TRAIN_NAMES:
        if name in present and name != test_split:
            return [name]
    if test_split or len(unnamed) == 1:  # Such as the other folds, or the only split.
        return [name for name in unnamed if name not in TEST_NAMES]
    return []


def _require_split(data: ShardSet, name: str) -> None:
    if name not in data.splits:
        raise unknown_name(f"split in {data.name} called", name, data.splits)
