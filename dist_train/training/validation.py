"""Scoring the held-out rows between steps, in a time that stays small beside the training's."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from dist_train.config.training import RunSettings
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.labels import Labels
from dist_train.data.strata import Strata
from dist_train.models.metadata import Calibration
from dist_train.runtime.ranks import Ranks
from dist_train.scores.audit import group_codes
from dist_train.scores.held_out import HeldOutAccuracy, HeldOutError
from dist_train.tasks.calibration import calibrate
from dist_train.tasks.groups import groups_of
from dist_train.tasks.inference import computed_for
from dist_train.tasks.target import split_outputs
from dist_train.tasks.task import Task
from dist_train.training.sources import BatchSource

MOST_DESCRIBED = 5  # labels in a line of the log


def sample_of(strata: Strata, rows: Rows, most: int) -> Rows:
    """At most `most` of the ascending `rows` (0: all), and always the same ones. Small classes stay whole.

    A class's rows lie in the order of their hashed names, so evenly spaced ones are a random sample of its people.
    """
    if not 0 < most < len(rows):
        return rows
    counts = strata.counts(rows)
    codes = strata.codes[rows]
    smallest_first = [code for code in np.argsort(counts, kind="stable").tolist() if counts[code]]
    samples = []
    room = most
    for classes_done, code in enumerate(smallest_first):
        fair_share = max(1, room // (len(smallest_first) - classes_done))
        taken = min(int(counts[code]), fair_share)
        samples.append(rows[codes == code][np.arange(taken) * counts[code] // taken])
        room -= taken
    return np.sort(np.concatenate(samples))


class Validated(NamedTuple):
    """What one validation has found."""

    scores: dict[str, float]  # For metrics.jsonl: the first label's, and with several, `score` and `<metric>/<label>`.
    merit: float  # What chooses the model. Higher is better.
    description: str
    calibrations: list[Calibration]  # For each label, or none. The scores are those of the model with these.


class Validation:
    """The held-out rows of a run, or a fixed sample of them, and each label's metric on those that have it."""

    def __init__(self, faces: FaceSet, labels: Labels, holdout: Rows, settings: RunSettings) -> None:
        strata = labels.strata
        self._settings = settings
        self._names = labels.names
        self._rows = sample_of(strata, holdout, settings.val_images)
        stands_for = strata.counts(holdout) / strata.counts(self._rows).clip(min=1)
        self._weights = stands_for[strata.codes[self._rows]]
        self._truth = labels.truth(self._rows).T
        self._is_known = ~np.isnan(self._truth)

        by = settings.balance_by or (settings.by if settings.select_by == "worst_group" else None)
        groups = groups_of(faces, by, self._rows) if by and self.has_rows else None

        self._metrics: dict[int, HeldOutAccuracy | HeldOutError] = {}  # By the position of each label that has rows.
        for head in np.flatnonzero(self._is_known.any(axis=1)).tolist():
            column = labels.columns[head]
            truth, weights = self._truth[head, self._is_known[head]], self._weights[self._is_known[head]]
            own_groups = None
            if groups:
                others = {name: group for name, group in groups.items() if name != column.name}
                own_groups = group_codes(others)[self._is_known[head]] if others else np.zeros(len(truth), int)
            if labels.are_numbers[head]:
                self._metrics[head] = HeldOutError(truth, weights, own_groups)
            else:
                counts = column.counts(column.known(holdout))
                ignore_tiny = settings.sampling == "capped"
                self._metrics[head] = HeldOutAccuracy(
                    truth.astype(int), weights, counts, own_groups, ignore_tiny=ignore_tiny
                )

    @property
    def has_rows(self) -> bool:
        return len(self._rows) > 0

    def run(self, task: Task, source: BatchSource, ranks: Ranks) -> Validated:
        """Run the task on the rows, on all ranks together."""
        shape = task.model.view_count, sum(head.width for head in task.heads)
        logits = torch.from_numpy(computed_for(self._rows, source.once(self._rows), task.logits_by_view, shape, ranks))
        calibrations = self._calibrate(task, logits)
        outputs = split_outputs(task.targets, torch.cat(task.read(logits, calibrations), dim=1).numpy())
        by_head = {
            head: metric.scores(task.targets[head].decode(outputs[head][self._is_known[head]]))
            for head, metric in self._metrics.items()
        }
        merits = [self._metrics[head].merit(scores, self._settings.select_by) for head, scores in by_head.items()]
        merit = statistics.fmean(merits)
        scores = dict(by_head.get(0, {}))
        if len(self._names) > 1:
            scores["score"] = merit
            for head, of_head in by_head.items():
                scores |= {f"{metric}/{self._names[head]}": value for metric, value in of_head.items()}
        return Validated(scores, merit, self._describe(by_head, merit), calibrations)

    def _describe(self, by_head: Mapping[int, Mapping[str, float]], merit: float) -> str:
        described = {self._names[head]: self._metrics[head].describe(scores) for head, scores in by_head.items()}
        if len(self._names) == 1:
            return described[self._names[0]]
        parts = [f"score {merit:.2%} over {len(described)} label(s)"]
        if len(described) <= MOST_DESCRIBED:
            parts += [f"{name}: {text}" for name, text in described.items()]
        return "; ".join(parts)

    def _calibrate(self, task: Task, logits: torch.Tensor) -> list[Calibration]:
        if not self._settings.calibrate:
            return []
        columns = zip(task.heads, task.by_head(logits), self._truth, self._is_known, strict=True)
        return [
            calibrate(head, own_logits[torch.from_numpy(is_known)], truth[is_known], self._weights[is_known])
            for head, own_logits, truth, is_known in columns
        ]

    def beats_guessing(self, scores: Mapping[str, float]) -> bool | None:
        """For the first label. None if there are no scores to tell by."""
        return self._metrics[0].beats_guessing(scores) if scores and 0 in self._metrics else None
