"""Scoring the held-out rows between steps, in a time that stays small beside the training's."""

from collections.abc import Mapping

import numpy as np

from dist_train.data.index import Rows
from dist_train.data.labels import LabelColumn
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.inference import probabilities
from dist_train.tasks.target import Target
from dist_train.tasks.task import Task
from dist_train.training.sources import BatchSource


def sample_of(label: LabelColumn, rows: Rows, most: int) -> Rows:
    """At most `most` of the ascending `rows` (0: all), and always the same ones. Small classes stay whole.

    A class's rows lie in the order of their hashed names, so evenly spaced ones are a random sample of its people.
    """
    if not 0 < most < len(rows):
        return rows
    counts = label.counts(rows)
    codes = label.codes[rows]
    smallest_first = [code for code in np.argsort(counts, kind="stable").tolist() if counts[code]]
    samples = []
    room = most
    for classes_done, code in enumerate(smallest_first):
        fair_share = max(1, room // (len(smallest_first) - classes_done))
        taken = min(int(counts[code]), fair_share)
        samples.append(rows[codes == code][np.arange(taken) * counts[code] // taken])
        room -= taken
    return np.sort(np.concatenate(samples))


class Validation:
    """The held-out rows of a run, or a fixed sample of them, and the target's metric on those."""

    def __init__(
        self, target: Target, label: LabelColumn, holdout: Rows, most: int, select_by: str, *, ignore_tiny: bool
    ) -> None:
        self.select_by = select_by
        self._rows = sample_of(label, holdout, most)
        self._metric = target.validation_metric(label.codes[self._rows], label.counts(holdout), ignore_tiny=ignore_tiny)

    @property
    def has_rows(self) -> bool:
        return len(self._rows) > 0

    def scores(self, task: Task, source: BatchSource, ranks: Ranks) -> dict[str, float]:
        """Run the task on the rows, on all ranks together."""
        outputs = probabilities(task, source.once(self._rows), self._rows, ranks)
        return self._metric.scores(task.target.decode(outputs))

    def describe(self, scores: Mapping[str, float]) -> str:
        return self._metric.describe(scores)

    def beats_guessing(self, scores: Mapping[str, float]) -> bool | None:
        """None if there are no scores to tell by."""
        return self._metric.beats_guessing(scores) if scores else None
