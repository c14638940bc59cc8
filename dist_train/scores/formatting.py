"""Scores as numbers, names and rows of text, the same on the terminal, in a report and on a model card."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dist_train.scores.audit import JOIN
from dist_train.scores.metrics import METRICS
from dist_train.scores.types import Breakdown, ErrorRates, Estimate, GroupScores, Measures, Rates, Scores, WorstCell

LEARNED_NOTHING = (
    "The model may have learned nothing beyond the class shares: "
    "its balanced accuracy is not clearly better than guessing."
)
NO_BETTER_THAN_CONSTANT = "The model may have learned nothing: its error is not clearly below that of a constant guess."
SMALL_NUMBER = 0.1
RATE_TITLES = {
    "recall": "recall",
    "false_positive_rate": "false-positive rate",
    "precision": "precision",
    "selection_rate": "selection rate",
    "f1": "F1",
    "auc": "AUC",
}


class ShownScore(NamedTuple):
    """A number as it is shown, and its 95% interval. A page sets the two apart, and plain text joins them."""

    value: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def fitted(number_format: str, values: Sequence[float]) -> str:
    """A format of two decimals gets more, if it would show all the values as about zero."""
    largest = max(map(abs, values))
    if not number_format.endswith(".2f") or not 0 < largest < SMALL_NUMBER:
        return number_format
    return number_format.replace(".2f", f".{min(9, 1 - math.floor(math.log10(largest)))}f")


def show(estimate: Estimate | None, number_format: str = ".1%") -> ShownScore:
    if not estimate:
        return ShownScore("-")
    number_format = fitted(number_format, [estimate.value, *(estimate.interval or ())])
    ends = [format(end, number_format) for end in estimate.interval or ()]
    return ShownScore(format(estimate.value, number_format), " to ".join(ends))


def show_metric(scores: Measures, metric: str) -> ShownScore:
    return show(scores.estimate(metric), METRICS[metric].number_format)


def show_metrics(scores: Measures) -> dict[str, ShownScore]:
    """Each metric that the images have, by its title."""
    return {metric.title: show_metric(scores, name) for name, metric in METRICS.items() if scores.estimate(name)}


class ScoreTable(NamedTuple):
    """The scores of several classes or groups."""

    header: list[str]
    rows: dict[str, list[ShownScore]]


def table(members: Mapping[str, Measures]) -> ScoreTable:
    """A row for each class or group, with the columns that any of them has."""
    metrics = [name for name in METRICS if any(scores.estimate(name) for scores in members.values())]
    metrics = [name for name in metrics if name != "constant_mae"]  # It is in the headline, and in metrics.json.
    shows_identities = any(scores.identities not in (None, scores.n) for scores in members.values())
    header = ["images", "identities"] if shows_identities else ["images"]
    rows = {}
    for name, scores in members.items():
        counts = [scores.n, scores.identities] if shows_identities else [scores.n]
        shown_counts = [ShownScore(f"{count:,}") for count in counts]
        rows[name] = shown_counts + [show_metric(scores, metric) for metric in metrics]
    return ScoreTable(header + [METRICS[name].title for name in metrics], rows)


def _listed(shown: Mapping[str, ShownScore]) -> str:
    return ", ".join(f"{title} {score}" for title, score in shown.items())


def headline_scores(scores: Scores) -> dict[str, ShownScore]:
    """The scores of all the images, by their titles."""
    shown = show_metrics(scores)
    if scores.error_mean is not None:
        shown["error per class"] = ShownScore(f"{scores.error_mean:.1%} ± {scores.error_std:.1%}")
    if scores.range_width is not None:
        shown["mean width of a range"] = ShownScore(f"{scores.range_width:.3g}")
    if scores.calibration_error is not None:
        shown["calibration error"] = ShownScore(f"{scores.calibration_error:.1%}")
    return shown


def headline(scores: Scores) -> str:
    """The same in one line."""
    return f"{scores.label} on {scores.split}, {scores.n:,} images: {_listed(headline_scores(scores))}"


def class_word(scores: Scores) -> str:
    """What the rows of `per_class` are."""
    return "class" if scores.mae is None else "true value"


def small_print(scores: Scores) -> list[str]:
    """How the intervals were made, and the notes."""
    if scores.identities is None:  # Scores of format 1 have no intervals.
        return scores.notes
    if scores.identities == scores.n:
        basis = "which takes each image to show a different person"
    elif scores.has_identities is False:
        basis = "which takes each photo, with its copies, to show a different person"
    else:
        basis = f"from resampling the {scores.identities:,} identities"
    return [f"Beside each score is its 95% interval, {basis}.", *scores.notes]


def group_name(by: str, group: str) -> str:
    """Such as `male = yes, young = no`."""
    labels, values = by.split(JOIN), group.split(JOIN)
    pairs = zip(labels, values, strict=True) if len(labels) == len(values) else [(by, group)]
    return ", ".join(f"{label} = {value}" for label, value in pairs)


def cell_score(cell: WorstCell) -> ShownScore:
    if cell.accuracy is not None:
        return show(Estimate(cell.accuracy, cell.interval))
    return show(Estimate(cell.mae or 0, cell.interval), METRICS["mae"].number_format)


def in_points(estimate: Estimate) -> str:
    low, high = estimate.interval or (estimate.value, estimate.value)
    return f"{100 * estimate.value:.1f} points ({100 * low:.1f} to {100 * high:.1f})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def other_readings(scores: Scores) -> Iterator[str]:
    """The headline scores with the images that the model has seen, and without the people."""
    readings = {
        "On the whole split, seen images included, as papers report it": scores.with_seen,
        "On people whom the model has not seen": scores.without_seen_identities,
    }
    for title, reading in readings.items():
        if reading:
            yield f"{title}: {reading.n:,} images, {_listed(show_metrics(reading))}."


def cells(title: str, breakdown: Breakdown) -> dict[str, Measures]:
    """Each class within each group, the worst first."""
    named = [
        (f"{name}, {group_name(title, group)}", cell)
        for group, scores in breakdown.groups.items()
        for name, cell in scores.per_class.items()
    ]
    return dict(sorted(named, key=lambda item: (item[1].accuracy or 0, -(item[1].mae or 0), -item[1].n)))


def named_groups(title: str, breakdown: Breakdown) -> dict[str, GroupScores]:
    return {group_name(title, group): scores for group, scores in breakdown.groups.items()}


def rates_table(rates: Mapping[str, Rates]) -> ScoreTable:
    """A row for each of some classes, or for one class in each of some groups."""
    names = [name for name in RATE_TITLES if any(own.estimate(name) for own in rates.values())]
    rows = {
        row: [show(own.estimate(name), ".3f" if name in ("f1", "auc") else ".1%") for name in names]
        for row, own in rates.items()
    }
    return ScoreTable([RATE_TITLES[name] for name in names], rows)


def rates_by_class(title: str, breakdown: Breakdown) -> dict[str, ScoreTable]:
    """A table of the groups for each class. Of two classes, one says it all."""
    groups = named_groups(title, breakdown)
    classes = [breakdown.positive_class] if breakdown.positive_class else list(breakdown.parity)
    return {name: rates_table({group: own.rates[name] for group, own in groups.items()}) for name in classes}


def threshold_tables(members: Mapping[str, ErrorRates]) -> dict[str, ScoreTable]:
    """A table of some groups for each threshold, by its title."""
    tables = {}
    for key, errors in next(iter(members.values()), ErrorRates()).thresholds.items():
        limit, cut = f"{errors.limit:g}", f"{errors.cut:g}"
        header = [
            f"under {limit}",
            f"of those, taken for {cut} or over",
            f"{limit} or over",
            f"of those, taken for under {cut}",
        ]
        rows = {
            name: [
                ShownScore(f"{own.n_under:,}"),
                show(own.estimate("under_taken_for_over")),
                ShownScore(f"{own.n_over:,}"),
                show(own.estimate("over_taken_for_under")),
            ]
            for name, own in ((name, scores.thresholds[key]) for name, scores in members.items())
        }
        tables[f"at {key}"] = ScoreTable(header, rows)
    return tables
