"""How much better one model's predictions are than another's, on the same images."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.formatting import fitted
from dist_train.scores.intervals import mean_interval
from dist_train.scores.metrics import METRICS, RowNumbers, values_of
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.scores.overview import FEW_LABELS
from dist_train.scores.types import Difference, PairedBreakdown, Record
from shards.common.text import format_table
from shards.groups import Ints

Pair = tuple[Outcomes, Outcomes]  # Of the same images, in the same order, and with the same identities.
BY_GROUP = {  # The title of each score of a `PairedBreakdown`, and the metric in whose format it is shown.
    "worst_group_accuracy": ("worst group's accuracy", "accuracy"),
    "equalised_odds_gap": ("equalised-odds gap", "accuracy"),
    "demographic_parity_gap": ("demographic-parity gap", "accuracy"),
    "worst_group_mae": ("worst group's MAE", "mae"),
    "mae_gap": ("gap in MAE", "mae"),
}


def _row(scores: Difference, name: str, metric: str) -> list[str]:
    """An error is shown as it is, and a share in points."""
    number_format = fitted(METRICS[metric].number_format, [scores.first, scores.second])
    scale, change_format = (1, f"+{number_format}") if METRICS[metric].is_size else (100, "+.1f")
    difference, low, high = (format(scale * value, change_format) for value in (scores.difference, *scores.interval))
    first, second = (format(value, number_format) for value in (scores.first, scores.second))
    return [name, first, second, f"{difference} ({low} to {high})"]


class PairedScores(Record):
    """Two models' scores on the images that both have. With several labels, the top is the first's."""

    first: str
    second: str
    n: int
    identities: int
    unpaired: list[int]  # The images of each that the other lacks.
    only_first_right: int | None = None  # This and the next three are for classes.
    only_second_right: int | None = None
    accuracy: Difference | None = None
    balanced_accuracy: Difference | None = None
    mae: Difference | None = None  # This and the next are for a number.
    within_5: Difference | None = None
    per_class: dict[str, Difference]  # The accuracy of each class, or the MAE in each band of true values.
    by: dict[str, PairedBreakdown] = {}
    mean_accuracy: Difference | None = None  # Over several labels of classes.
    labels: dict[str, "PairedScores"] = {}

    def heading(self) -> str:
        return f"{self.first} against {self.second}, on {self.n:,} images of {self.identities:,} identities"

    def table(self, names: Sequence[str] = ("first", "second"), *, with_classes: bool = False) -> list[list[str]]:
        """A header, and a row for each score. Of many labels, only the first score is given, unless `with_classes`."""
        has_numbers = any(scores.mae for scores in (self, *self.labels.values()))
        unit = "difference, in points for shares" if has_numbers else "difference in points"
        rows = [["", *names, f"{unit} (95% interval)"]]
        if not self.labels:
            return [*rows, *self._rows(""), *self._audit_rows("")]
        if self.mean_accuracy:
            rows.append(_row(self.mean_accuracy, "mean accuracy", "accuracy"))
        for name, scores in self.labels.items():
            own = list(scores._rows(f"{name}: "))
            rows += own if with_classes or len(self.labels) <= FEW_LABELS else own[:1]
            rows += scores._audit_rows(f"{name}: ")
        return rows

    def _rows(self, prefix: str) -> Iterator[list[str]]:
        metrics = ["mae", "within_5"] if self.mae else ["accuracy", "balanced_accuracy"]
        for metric in metrics:
            yield _row(getattr(self, metric), prefix + METRICS[metric].title, metric)
        for name, difference in self.per_class.items():
            yield _row(difference, f"  MAE at {name}" if self.mae else f"  {name}", metrics[0])

    def _audit_rows(self, prefix: str) -> Iterator[list[str]]:
        for by, breakdown in self.by.items():
            for field, (title, metric) in BY_GROUP.items():
                if scores := getattr(breakdown, field):
                    yield _row(scores, f"{prefix}{title}, by {by}", metric)

    def _verdicts(self) -> Iterator[str]:
        """Whether each gap in the errors has really changed."""
        for by, breakdown in self.by.items():
            field = "mae_gap" if self.mae else "equalised_odds_gap"
            low, high = getattr(breakdown, field).interval
            verdict = "has shrunk" if high < 0 else "has grown" if low > 0 else "has not been shown to change"
            yield f"By {by}, the {BY_GROUP[field][0]} {verdict}."

    def notes(self) -> list[str]:
        notes = [] if self.labels else list(self._verdicts())
        if self.accuracy and not self.labels:
            of_first, of_second = self.only_first_right, self.only_second_right
            notes.append(f"The first alone is right on {of_first:,}, the second alone on {of_second:,}.")
        for name, scores in (self.labels or {"": self}).items():
            if any(scores.unpaired):
                of_first, of_second = scores.unpaired
                notes.append(
                    f"Left out{name and f' of {name}'}, as the other lacks them: {of_first:,} images of the first and "
                    f"{of_second:,} of the second."
                )
        notes = notes[: FEW_LABELS + 1] if self.labels else notes
        return [*notes, "The intervals cover the choice of test images, not that of a training seed."]

    def as_text(self) -> str:
        return "\n".join([self.heading(), format_table(self.table()), *self.notes()])


def paired_scores(pair: Pair, names: Sequence[str], unpaired: Sequence[int] = (0, 0)) -> PairedScores:
    """`names` are those of the two models."""
    first, second = pair
    everything = np.arange(len(first.truth))
    rows_by_class = partition(first.truth)

    def difference(metric: str, parts: Sequence[RowNumbers]) -> Difference:
        before, after = (values_of(metric, outcomes, everything) for outcomes in pair)
        assert before is not None and after is not None
        return _difference(before, after, first.identities, parts)

    fields: dict[str, Any]
    if first.amounts:
        fields = {metric: difference(metric, [everything]) for metric in ("mae", "within_5")}
    else:
        fields = {
            "only_first_right": int((first.right & ~second.right).sum()),
            "only_second_right": int((second.right & ~first.right).sum()),
            "accuracy": difference("accuracy", [everything]),
            "balanced_accuracy": difference("accuracy", list(rows_by_class.values())),
        }
    return PairedScores(
        first=names[0],
        second=names[1],
        n=len(everything),
        identities=len(np.unique(first.identities)),
        unpaired=list(unpaired),
        **fields,
        per_class={first.classes[code]: difference(first.main_metric, [rows]) for code, rows in rows_by_class.items()},
    )


def together(each: Mapping[str, PairedScores], pairs: Sequence[Pair]) -> PairedScores:
    """The scores of several labels as one. A person must have the same identity in all the `pairs`."""
    scores = next(iter(each.values())).model_copy()
    if len(each) == 1:
        return scores
    of_classes = [pair for pair in pairs if not pair[0].amounts]
    if len(of_classes) > 1:
        before, after = (np.concatenate([pair[side].right for pair in of_classes]) for side in (0, 1))
        identities = np.concatenate([first.identities for first, _ in of_classes])
        ends = np.cumsum([len(first.truth) for first, _ in of_classes])
        scores.mean_accuracy = _difference(before, after, identities, np.split(np.arange(ends[-1]), ends[:-1]))
    scores.labels = dict(each)
    return scores


def _difference(before: NDArray[Any], after: NDArray[Any], identities: Ints, parts: Sequence[RowNumbers]) -> Difference:
    """Of the mean of the parts' means."""
    rows = np.concatenate(parts)
    part_of_row = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    first, second = (float(np.mean([values[part].mean() for part in parts])) for values in (before, after))
    changes = after.astype(np.float64) - before
    reach = float(np.abs(changes).max() or before.max()) or 1
    interval = mean_interval(changes[rows], identities[rows], part_of_row, reach=reach)
    return Difference(first=first, second=second, difference=second - first, interval=interval)
