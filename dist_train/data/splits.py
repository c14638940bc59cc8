"""Which rows a run trains on, validates on and is tested on."""

from collections.abc import Sequence
from functools import cached_property

from dist_train.data.carving import carve
from dist_train.data.index import FaceIndex, Rows
from shards.errors import InputError, unknown

HOLDOUT = "holdout"  # The name of the carved validation rows. A dataset's own `val` is a test set to us.
TRAIN_NAMES = ("train", "training", "all")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "dev")


class Splits:
    def __init__(
        self,
        index: FaceIndex,
        train_splits: Sequence[str] = (),
        test_split: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
    ) -> None:
        self.index = index
        self._fractions = val_fraction, test_fraction
        present = list(index.data.splits)
        others = [name for name in present if name != test_split]
        usual = [name for name in TRAIN_NAMES if name in others][:1]
        rest = [name for name in others if name not in TEST_NAMES] if test_split or len(others) == 1 else []
        self.train_splits = sorted(set(train_splits or usual or rest))
        free = [name for name in TEST_NAMES if name in present and name not in self.train_splits]
        self.test_split = test_split or next(iter(free), None)
        self.test_is_carved = (
            self.train_splits == ["all"] and "test" not in present and self.test_split in (None, "test")
        )
        if self.test_is_carved:
            self.test_split = "test"
        elif test_split and test_split not in present:
            raise unknown(f"split in {index.data.name} called", test_split, present)
        if self.test_split in self.train_splits:
            raise InputError(f"{self.test_split!r} cannot be both a training split and the test split.")

    @cached_property
    def _carved(self) -> tuple[Rows, Rows, Rows]:
        index, (val_fraction, test_fraction) = self.index, self._fractions
        if not self.train_splits:
            raise InputError(f"Say which splits to train on with --train-splits: {', '.join(index.data.splits)}.")
        rows = index.labelled(index.rows_in(self.train_splits))
        if not len(rows):
            raise InputError(f"No face in {', '.join(self.train_splits)} has the label {index.label!r}.")
        groups = index.column("leak_group")
        held = carve(groups[rows], index.codes[rows], test_fraction if self.test_is_carved else 0, "test")
        rows, test = rows[~held], rows[held]
        held = carve(groups[rows], index.codes[rows], val_fraction, "validation")
        return rows[~held], rows[held], test

    @property
    def train(self) -> Rows:
        return self._carved[0]

    @property
    def holdout(self) -> Rows:
        return self._carved[1]

    def rows(self, name: str) -> Rows:
        """All rows, labelled or not, of one of the dataset's splits; or the rows of one that is carved."""
        if name == HOLDOUT and name not in self.index.data.splits:
            return self.holdout
        if name == "test" and self.test_is_carved:
            return self._carved[2]
        return self.index.rows_in([name])
