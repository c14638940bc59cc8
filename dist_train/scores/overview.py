"""The scores of all of a model's labels at a glance."""

from dist_train.scores import formatting
from dist_train.scores.audit import JOIN
from dist_train.scores.formatting import ScoreTable, ShownScore, show, show_metric
from dist_train.scores.metrics import METRICS
from dist_train.scores.types import Estimate, Scores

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


def lone_titles(scores: Scores) -> list[str]:
    """The parts of the audit that are by one label, and not by an intersection."""
    return [title for title in scores.by if JOIN not in title]


def headline(scores: Scores) -> str:
    listed = ", ".join(f"{title} {shown}" for title, shown in means(scores).items())
    subject = f"{len(scores.labels)} labels" if len(scores.labels) > 1 else scores.label
    return f"{subject} on {scores.split}: {listed}" if listed else f"{subject} on {scores.split}"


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
