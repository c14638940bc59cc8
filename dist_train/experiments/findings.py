"""The few sentences with which a study opens: how far its scores range, and whom its models fail."""

from collections.abc import Iterator, Sequence

from dist_train.experiments.cells import OF_AUDIT
from dist_train.experiments.folder import PREDICTED
from dist_train.experiments.table import Line, StudyTable
from dist_train.scores.findings import weakest_spot


def summary(table: StudyTable) -> list[str]:
    """Empty until some run has finished."""
    runs = [line for line in table.lines if line.scores]
    means = [line for line in table.lines if line.cells and not line.scores]
    if not runs:
        return []
    lines = means if len(means) > 1 else runs
    first_label = runs[0].labels.get(PREDICTED)  # One label's accuracy says nothing of another's.
    alike = [line for line in lines if line.labels.get(PREDICTED) == first_label]
    opening = [f"For {first_label}, {sentence}" if first_label else sentence for sentence in _ranges(alike or lines)]
    return [*opening, *_weakest(runs)]


def _ranges(lines: Sequence[Line]) -> Iterator[str]:
    """Of the first column, and of the first that holds a worst group."""
    cells = lines[0].cells
    of_groups = [name for name, cell in cells.items() if cell.panel.endswith(OF_AUDIT["worst_group"])]
    for name in dict.fromkeys([*list(cells)[:1], *of_groups[:1]]):
        ranked = sorted((line for line in lines if name in line.cells), key=lambda line: line.cells[name].numbers[0])
        low, high = (f"{line.cells[name].shown}{_which(line, lines)}" for line in (ranked[0], ranked[-1]))
        yield f"“{name}” is {low}." if len(ranked) == 1 else f"“{name}” ranges from {low} to {high}."


def _weakest(runs: Sequence[Line]) -> Iterator[str]:
    """Only the runs that are scored as the first is are searched, since an accuracy cannot be set against an error."""
    spots = [(spot, line) for line in runs if line.scores and (spot := weakest_spot(line.scores))]
    alike = [(spot, line) for spot, line in spots if spot.metric == spots[0][0].metric]
    if alike:
        spot, line = max(alike, key=lambda pair: pair[0].badness)
        yield f"The clearest weakness is that of the model{_which(line, runs)}: {spot.text}."


def _which(line: Line, among: Sequence[Line]) -> str:
    """Such as ` with seed = 1`: the line's values on the axes that tell it from the others."""
    axes = [axis for axis, value in line.labels.items() if any(other.labels.get(axis) != value for other in among)]
    values = ", ".join(f"{axis.replace('_', ' ')} = {line.labels[axis]}" for axis in axes)
    return f" with {values}" if values else ""
