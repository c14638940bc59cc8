"""Scoring the held-out rows between steps, in a time that stays small beside the training's."""

from collections.abc import Callable, Iterable

import numpy as np

from dist_train.data.feed import Batch
from dist_train.data.index import FaceIndex, Rows
from dist_train.evaluation.inference import probabilities
from dist_train.models.classifier import Classifier
from dist_train.ranks import Ranks

ALWAYS_AFFORDABLE = 10_000  # images
TRAINED_FOR_EACH = 30  # Images between two validations, for each that is scored. One may cost three forward passes.


def affordable_images(trained_between: int) -> int:
    """What `--val-images auto` means."""
    return max(ALWAYS_AFFORDABLE, trained_between // TRAINED_FOR_EACH)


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
        self, index: FaceIndex, holdout: Rows, most: int, batches: Callable[[Rows], Iterable[Batch]], ranks: Ranks
    ) -> None:
        """`batches` gives this rank's part of a pass through some rows."""
        self.rows = sample_of(index, holdout, most)
        self._index, self._batches, self._ranks = index, batches, ranks
        self._held_out = index.counts(holdout)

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
            "balanced_accuracy": float((right / scored).mean()),
        }
