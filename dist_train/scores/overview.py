"""The scores of all of a model's labels at a glance, and the whole of some scores as text."""

from collections.abc import Iterator

from dist_train.scores import formatting
from dist_train.scores.formatting import ScoreTable, ShownScore, show, show_metric
from dist_train.scores.metrics import METRICS
from dist_train.scores.types import Estimate, Scores
from shards.common.text import format_table

FEW_LABELS = 4  # Of more, only the overview is shown at first.
MOST_NAMED = 8


def commonest_share(scores: Scores) -> float:
    """The accuracy of always answering the commonest class."""
    return max(of_class.n for of_class in scores.per_class.values()) / scores.n


def _columns(scores: Scores) -> dict[str, ShownScore]:
    columns = {"images": ShownScore(f"{scores.n:,}")}
    if scores.mae is not None:
        metrics = ["mae", "constant_mae", "within_5", "range_coverage"]
        return columns | {METRICS[name].title: show_metric(scores, name) for name in metrics}
    columns["accuracy"] = show_metric(scores, "accuracy")
    columns["commonest class"] = ShownScore(f"{commonest_share(scores):.1%}")
    columns["balanced accuracy"] = show_metric(scores, "balanced_accuracy")
    if scores.calibration_error is not None:
        columns["calibration error"] = ShownScore(f"{scores.calibration_error:.1%}")
    return columns


def tables(scores: Scores) -> list[ScoreTable]:
    """A row for each label: one table for those of classes, and one for numbers."""
    found = []
    for metric in dict.fromkeys(of_label.main_metric for of_label in scores.labels.values()):
        columns = {name: _columns(own) for name, own in scores.labels.items() if own.main_metric == metric}
        header = list(dict.fromkeys(title for own in columns.values() for title in own))
        rows = {name: [own.get(title, ShownScore("-")) for title in header] for name, own in columns.items()}
        found.append(ScoreTable(header, rows))
    return found


def means(scores: Scores) -> dict[str, ShownScore]:
    """Over the labels that have classes, by title. Empty unless there are several."""
    if scores.mean_accuracy is None or scores.mean_balanced_accuracy is None:
        return {}
    shares = [commonest_share(own) for own in scores.labels.values() if own.mae is None]
    balanced = Estimate(scores.mean_balanced_accuracy, scores.mean_balanced_accuracy_interval)
    return {
        "mean accuracy": show(Estimate(scores.mean_accuracy, scores.mean_accuracy_interval)),
        "always answering the commonest class": ShownScore(f"{sum(shares) / len(shares):.1%}"),
        "mean balanced accuracy": show(balanced),
    }


def headline(scores: Scores) -> str:
    listed = ", ".join(f"{title} {shown}" for title, shown in means(scores).items())
    subject = f"{len(scores.labels)} labels" if len(scores.labels) > 1 else scores.label
    return f"{subject} on {scores.split}: {listed}" if listed else f"{subject} on {scores.split}"


def findings(scores: Scores) -> Iterator[str]:
    """What a reader must not miss, over all the labels."""
    cells = {name: own.surest_worst_group for name, own in scores.labels.items() if own.surest_worst_group}
    worst_first = sorted(cells, key=lambda name: (cells[name].accuracy is not None, cells[name].interval[1]))
    for name in worst_first[:FEW_LABELS]:
        yield f"Worst group for {name}: {formatting.describe_cell(cells[name])}."
    guessed = [name for name, own in scores.labels.items() if own.beats_guessing is False]
    if guessed:
        yield f"Not clearly better than guessing: {', '.join(guessed)}."
    for name, reason in scores.labels_not_scored.items():
        yield f"{name} was not scored. {reason}"


def small_print(scores: Scores) -> list[str]:
    """Each note once. One that holds for only some of the labels names them, unless such notes are many."""
    labels_of_note: dict[str, list[str]] = {}
    for name, own in scores.labels.items():
        for note in formatting.small_print(own):
            labels_of_note.setdefault(note, []).append(name)
    shared = [note for note, names in labels_of_note.items() if len(names) == len(scores.labels)]
    others = [f"For {', '.join(names)}: {note}" for note, names in labels_of_note.items() if note not in shared]
    if len(others) > MOST_NAMED:
        others = ["Some labels have further notes, in metrics.json."]
    return [*shared, *others]


def as_text(scores: Scores, *, groups: bool = True) -> str:
    """The scores for a terminal, with or without the tables of the audit."""
    if not scores.labels:
        return "\n".join([*formatting.as_lines(scores, groups=groups), *formatting.small_print(scores)])
    lines = []
    if len(scores.labels) <= FEW_LABELS:
        for own in scores.labels.values():
            lines += [*formatting.as_lines(own, groups=groups), ""]
    lines.append(headline(scores))
    for header, rows in tables(scores):
        lines.append(
            format_table([["  label", *header], *([f"  {name}", *map(str, row)] for name, row in rows.items())])
        )
    return "\n".join([*lines, *findings(scores), *small_print(scores)])
