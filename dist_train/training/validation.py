"""Scoring the held-out rows between steps, in a time that stays small beside the training's."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.prefetch import Batch
from dist_train.evaluation.inference import probabilities
from dist_train.models.classifier import Classifier
from dist_train.runtime.ranks import Ranks

ALWAYS_AFFORDABLE = 10_000  # images
TINY_BELOW = 5  # held-out images of a class
TRAINED_FOR_EACH = 30  # Images between two validations, for each that is scored. One may cost three forward passes.


def affordable_images(trained_between: int) -> int:
    """What `--val-images auto` means."""
    return max(ALWAYS_AFFORDABLE, trained_between // TRAINED_FOR_EACH)


def counted_classes(held_out: Rows, ignore_tiny: bool) -> NDArray[np.bool_]:
    """Those that the balanced accuracy is the mean over. A stray image or two must not choose the model."""
    is_large = held_out >= TINY_BELOW
    return is_large if ignore_tiny and is_large.sum() >= 2 else held_out > 0


def sample_of(index: FaceIndex, rows: Rows, most: int) -> Rows:
    """At most `most` of the ascending `rows` (0: all), and always the same ones. Small classes stay whole.

    A class's rows lie in the order of their hashed names, so evenly spaced ones are a random sample of its people.
    """
    if not 0 < most < len(rows):
        return rows
    counts, codes = index.counts(rows), index.codes[rows]
    smallest_first = [code for code in np.argsort(counts, kind="stable").tolist() if counts[code]]
    chosen: list[Rows] = []
    for place, code in enumerate(smallest_first):
        fair_share = max(1, (most - sum(map(len, chosen))) // (len(smallest_first) - place))
        taken = min(int(counts[code]), fair_share)
        chosen.append(rows[codes == code][np.arange(taken) * counts[code] // taken])
    return np.sort(np.concatenate(chosen))


class Validation:
    """The held-out rows of a run, or a fixed sample of them."""

    def __init__(
        self,
        index: FaceIndex,
        holdout: Rows,
        most: int,
        batches: Callable[[Rows], Iterable[Batch]],
        ranks: Ranks,
        ignore_tiny: bool = False,
    ) -> None:
        """`batches` gives this rank's part of a pass through some rows."""
        self.rows = sample_of(index, holdout, most)
        self._index, self._batches, self._ranks = index, batches, ranks
        self._held_out = index.counts(holdout)
        self._is_balanced_over = counted_classes(self._held_out, ignore_tiny)

    def scores(self, model: Classifier) -> dict[str, float]:
        """Each class weighs in the accuracy as it does among all held-out rows, however many of it were scored."""
        classes, truth = len(self._index.classes), self._index.codes[self.rows]
        found = probabilities(model, classes, self._batches(self.rows), self.rows, self._ranks)
        present = self._held_out > 0
        scored = np.bincount(truth, minlength=classes)[present]
        right = np.bincount(truth[found.argmax(axis=1) == truth], minlength=classes)[present]
        weights = self._held_out[present] / scored
        return {
            "accuracy": float((right * weights).sum() / self._held_out.sum()),
            "balanced_accuracy": float((right / scored)[self._is_balanced_over[present]].mean()),
        }

    def beats_guessing(self, lines: Iterable[Mapping[str, Any]], step: int) -> bool | None:
        """Whether the logged balanced accuracy of `step` is two standard errors above chance; None if unknown."""
        sizes = self._index.counts(self.rows)[self._is_balanced_over]
        logged = [line["val_balanced_accuracy"] for line in lines if line["step"] == step and "val_accuracy" in line]
        if len(sizes) < 2 or not logged:
            return None
        chance = 1 / len(sizes)
        return bool(logged[-1] > chance + 2 * chance * np.sqrt((chance * (1 - chance) / sizes).sum()))
