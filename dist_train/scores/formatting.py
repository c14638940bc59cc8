"""Scores in words and rows of text, the same on the terminal, in a report and on a model card."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dist_train.scores.metrics import METRICS
from dist_train.scores.types import Breakdown, Estimate, Gap, Measures, Scores, WorstCell
from shards.common.text import format_table

LEARNED_NOTHING = (
    "The model may have learned nothing beyond the class shares: "
    "its balanced accuracy is not clearly better than guessing."
)
NO_BETTER_THAN_CONSTANT = "The model may have learned nothing: its error is not clearly below that of a constant guess."
SMALL_NUMBER = 0.1
MAX_ROWS, MAX_CELLS = 60, 24  # On the terminal.
_GAP_TITLES = {
    "accuracy": (
        "Worst gap within a class",
        "Worst gap at one class mix",
        "Worst gap over all classes, which also depends on each group's mix of them",
    ),
    "mae": (
        "Worst gap within a band of true values",
        "Worst gap at one mix of true values",
        "Worst gap over all images, which also depends on each group's true values",
    ),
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


def _listed(scores: Measures) -> str:
    return ", ".join(f"{title} {shown}" for title, shown in show_metrics(scores).items())


def headline(scores: Scores) -> str:
    """The scores of all the images, in one line."""
    parts = [_listed(scores)]
    if scores.error_mean is not None:
        parts.append(f"error per class {scores.error_mean:.1%} ± {scores.error_std:.1%}")
    if scores.range_width is not None:
        parts.append(f"mean width of a range {scores.range_width:.3g}")
    if scores.calibration_error is not None:
        parts.append(f"calibration error {scores.calibration_error:.1%}")
    return f"{scores.label} on {scores.split}, {scores.n:,} images: {', '.join(parts)}"


def class_word(scores: Scores) -> str:
    """What the rows of `per_class` are."""
    return "class" if scores.mae is None else "true value"


def small_print(scores: Scores) -> list[str]:
    """How the intervals were made, and the notes."""
    if scores.identities is None:  # Scores of format 1 have no intervals.
        return scores.notes
    if scores.identities < scores.n:
        basis = f"from resampling the {scores.identities:,} identities"
    else:
        basis = "which takes each image to show a different person"
    return [f"Beside each score is its 95% interval, {basis}.", *scores.notes]


def findings(scores: Scores) -> Iterator[str]:
    """What a reader must not miss. It stands before any table."""
    if scores.worst_group:
        yield f"Worst group: {describe_cell(scores.worst_group)}."
    if scores.surest_worst_group and scores.surest_worst_group != scores.worst_group:
        yield f"Worst group with enough images to be surer of: {describe_cell(scores.surest_worst_group)}."
    if scores.beats_guessing is False:
        yield LEARNED_NOTHING if scores.mae is None else NO_BETTER_THAN_CONSTANT
    readings = {
        "On the whole split, seen images included, as papers report it": scores.with_seen,
        "On people whom the model has not seen": scores.without_seen_identities,
    }
    for title, reading in readings.items():
        if reading:
            yield f"{title}: {reading.n:,} images, {_listed(reading)}."


def describe_cell(cell: WorstCell) -> str:
    if cell.accuracy is not None:
        part, score = "class", f"accuracy {show(Estimate(cell.accuracy, cell.interval))}"
    else:
        part, score = "true value", f"MAE {show(Estimate(cell.mae or 0, cell.interval), METRICS['mae'].number_format)}"
    return f"{part} {cell.class_name} where {cell.by} is {cell.group}, {score} on {cell.n:,} image(s)"


def cells(breakdown: Breakdown) -> dict[str, Measures]:
    """Each class within each group, the worst first."""
    named = [
        (f"{name} × {group}", cell)
        for group, scores in breakdown.groups.items()
        for name, cell in scores.per_class.items()
    ]
    return dict(sorted(named, key=lambda item: (item[1].accuracy or 0, -(item[1].mae or 0), -item[1].n)))


def gaps(breakdown: Breakdown) -> Iterator[str]:
    """A sentence for each gap between the groups, and for what limits the comparison."""
    prefix = f"{breakdown.worst_group.by} = " if breakdown.worst_group else ""
    metric = next((group.main_metric for group in breakdown.groups.values()), "accuracy")
    titles = _GAP_TITLES[metric]
    found = breakdown.worst_class_gap, breakdown.worst_standardised_gap, breakdown.worst_gap
    for title, gap in zip(titles, found, strict=True):
        if gap and gap.interval[0]:
            yield f"{title}: {_describe_gap(gap, prefix, metric)}."
        elif gap:
            yield f"{title}: none is shown. Chance could explain {_describe_gap(gap, prefix, metric)}."
    if breakdown.classes_left_out:
        yield f"The one mix leaves out {', '.join(breakdown.classes_left_out[:8])}, which some groups lack."
    lacking = sum(not group.estimate(f"standardised_{metric}") for group in breakdown.groups.values())
    if lacking and breakdown.worst_standardised_gap:
        yield f"The {METRICS[metric].title} at that mix is not known for {lacking:,} of the groups, which lack a class."
    if breakdown.unknown:
        yield f"{breakdown.unknown:,} images are in none of these groups, for lack of a label."


def _describe_gap(gap: Gap, prefix: str, metric: str) -> str:
    low, high = gap.interval
    if metric == "mae":
        where = f" where the truth is {gap.class_name}" if gap.class_name else ""
        size = str(show(Estimate(gap.gap, gap.interval), METRICS[metric].number_format))
        return f"an MAE that is {size} higher for {prefix}{gap.worst} than for {prefix}{gap.best}{where}"
    size = f"{100 * gap.gap:.1f} points ({100 * low:.1f} to {100 * high:.1f})"
    within = f" in the class {gap.class_name}" if gap.class_name else ""
    return f"{size}, {prefix}{gap.worst} below {prefix}{gap.best}{within}"


def _text_table(title: str, members: Mapping[str, Measures], most: int = MAX_ROWS) -> str:
    header, rows = table(members)
    lines = [[f"  {name}", *map(str, row)] for name, row in rows.items()]
    text = format_table([[f"  {title}", *header], *lines[:most]])
    if len(lines) > most:
        text += f"\n  and {len(lines) - most:,} more, in metrics.json"
    return text


def as_lines(scores: Scores, *, groups: bool) -> list[str]:
    """One label's scores for a terminal, with or without the tables of the audit, and without the small print."""
    word = class_word(scores)
    lines = [headline(scores), *findings(scores), _text_table(word, scores.per_class)]
    if groups and scores.by:
        for title, breakdown in scores.by.items():
            lines += ["", _text_table(f"{word} × {title}", cells(breakdown), MAX_CELLS)]
            lines += [_text_table(title, breakdown.groups), *gaps(breakdown)]
        lines.append("")
    return lines
