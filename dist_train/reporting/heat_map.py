"""Class × group as a picture: a table of scores, each shaded by how bad it is."""

from collections.abc import Mapping
from typing import NamedTuple

from dist_train.scores.findings import FEW_IMAGES
from dist_train.scores.formatting import ShownScore, fitted, named_groups, show_metric
from dist_train.scores.overview import lone_titles
from dist_train.scores.types import Measures, Scores

MOST_ROWS, MOST_COLUMNS = 30, 16
SURE_ENOUGH = 0.2  # An accuracy whose interval is no wider says something, however few its images.


class Patch(NamedTuple):
    """One class within one group."""

    text: str
    score: ShownScore  # In full, with its interval.
    n: int
    heat: float  # From 0 for no error to 1 for the worst.
    is_thin: bool  # Whether it has too few images to say much.


class HeatMap(NamedTuple):
    """A row for everyone, and one for each group. A patch is None where there is no image."""

    columns: list[str]
    rows: dict[str, list[Patch | None]]


def heat_map(scores: Scores, title: str | None = None) -> HeatMap | None:
    """Of one part of the audit, or else of all that are by a single label. None if it is too large to take in."""
    titles = [title] if title else lone_titles(scores)
    rows: dict[str, Mapping[str, Measures]] = {"everyone": scores.per_class}
    for name in titles:
        rows |= {group: own.per_class for group, own in named_groups(name, scores.by[name]).items()}
    columns = [name for name, own in scores.per_class.items() if own.n]
    if not 1 < len(rows) <= MOST_ROWS or len(columns) > MOST_COLUMNS:
        return None
    errors = [cell.mae or 0 for row in rows.values() for cell in row.values() if cell.n >= FEW_IMAGES]
    largest_error = max([*errors, scores.constant_mae or 0]) or 1  # So a small error is pale, even if none is larger.
    patches = {group: [_patch(row.get(name), largest_error) for name in columns] for group, row in rows.items()}
    return HeatMap(columns, patches)


def _patch(cell: Measures | None, largest_error: float) -> Patch | None:
    if not cell:
        return None
    if cell.mae is None:
        heat = 1 - (cell.accuracy or 0)
        text = f"{cell.accuracy:.1%}" if 0 < heat <= 0.005 else f"{cell.accuracy:.0%}"  # 100% must mean no mistake.
    else:
        text, heat = format(cell.mae, fitted(".2f", [largest_error])), min(1.0, cell.mae / largest_error)
    low, high = cell.accuracy_interval or (0, 1)
    is_thin = cell.n < FEW_IMAGES and high - low > SURE_ENOUGH
    return Patch(text, show_metric(cell, cell.main_metric), cell.n, heat, is_thin)
