"""The bias audit: scores for each group and each intersection of groups, by class, and the worst among them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.intervals import gap_interval, mean_interval
from dist_train.scores.metrics import RowNumbers, measures
from dist_train.scores.outcomes import Column, Outcomes, partition
from dist_train.scores.types import Breakdown, Estimate, Gap, GroupScores, Measures, WorstCell
from shards.errors import InputError

MAX_LABELS, MAX_GROUPS = 4, 2_000
LEAST_COMMON = 0.8  # The share of the images that the classes common to all groups must have, to stand for all.
MOST_NAMED = 8
JOIN = " × "


def audit(outcomes: Outcomes) -> dict[str, Breakdown]:
    """A breakdown by each label of the outcomes' groups, and by each intersection of them."""
    return {title: _breakdown(outcomes, labels) for title, labels in _intersections(outcomes).items()}


def group_codes(columns: dict[str, Column]) -> NDArray[np.int64]:
    """A number for each row's intersection, or -1 if any of its parts is unknown. Refuses too many."""
    if len(columns) > MAX_LABELS:
        raise InputError(f"--by takes up to {MAX_LABELS} labels, and got {len(columns)}.")
    codes = np.stack([column.codes for column in columns.values()])
    shape = [max(1, len(column.names)) for column in columns.values()]
    is_known = (codes >= 0).all(axis=0)
    joined = np.where(is_known, np.ravel_multi_index(tuple(codes.clip(0)), shape), -1)
    count = len(np.unique(joined))
    if count > MAX_GROUPS:
        raise InputError(f"--by {' '.join(columns)} makes {count:,} groups, and the limit is {MAX_GROUPS:,}.")
    return joined


def uneven_loss(title: str, lost: Mapping[str, int], totals: Mapping[str, int]) -> str | None:
    """A note on each group's share of images that got no score, since a gap between groups can hide among those."""
    shares = sorted(((lost.get(name, 0) / total, name) for name, total in totals.items() if total), reverse=True)
    if not any(share for share, _ in shares):
        return None
    if len(shares) > MOST_NAMED:
        shares = [*shares[: MOST_NAMED - 1], shares[-1]]
    return f"{title}: {', '.join(f'{name} {share:.1%}' for share, name in shares)}. The scores leave these out."


def _intersections(outcomes: Outcomes) -> dict[str, tuple[str, ...]]:
    names = list(outcomes.groups)
    subsets = (subset for size in range(1, len(names) + 1) for subset in combinations(names, size))
    return {JOIN.join(subset): subset for subset in subsets}


def _rows_by_group(outcomes: Outcomes, labels: Sequence[str]) -> dict[str, RowNumbers]:
    columns = {name: outcomes.groups[name] for name in labels}

    def group_of(row: int) -> str:
        return JOIN.join(column.names[column.codes[row]] for column in columns.values())

    return {group_of(rows[0]): rows for code, rows in partition(group_codes(columns)).items() if code >= 0}


def _breakdown(outcomes: Outcomes, labels: Sequence[str]) -> Breakdown:
    rows_by_group = _rows_by_group(outcomes, labels)
    mix = _class_mix(outcomes.truth, list(rows_by_group.values()))
    groups = {name: _group_scores(outcomes, rows, mix) for name, rows in rows_by_group.items()}
    breakdown = Breakdown(
        groups=groups,
        unknown=len(outcomes.truth) - sum(map(len, rows_by_group.values())),
        class_mix={outcomes.classes[code]: share for code, share in enumerate(mix.tolist()) if share},
        classes_left_out=[outcomes.classes[code] for code in np.unique(outcomes.truth) if not mix[code]],
        worst_class_gap=_worst_class_gap(groups),
        worst_gap=_worst_gap(groups, "accuracy"),
        worst_standardised_gap=_worst_gap(groups, "standardised_accuracy"),
    )
    worst = worst_cells(outcomes, {JOIN.join(labels): groups})
    if worst:
        breakdown.worst_group, breakdown.surest_worst_group = worst
    return breakdown


def _group_scores(outcomes: Outcomes, rows: RowNumbers, mix: NDArray[np.float64]) -> GroupScores:
    cells = partition(outcomes.truth[rows])
    standardised = _standardised_accuracy(outcomes, rows, mix)
    return GroupScores(
        **measures(outcomes, rows).as_dict(),
        standardised_accuracy=standardised.value if standardised else None,
        standardised_accuracy_interval=standardised.interval if standardised else None,
        per_class={outcomes.classes[code]: measures(outcomes, rows[members]) for code, members in cells.items()},
    )


def _class_mix(truth: NDArray[np.integer[Any]], groups: list[RowNumbers]) -> NDArray[np.float64]:
    """The classes' shares of all scored images, less any rare ones that some group lacks."""
    mix = np.bincount(truth) / len(truth)
    common = mix
    for rows in groups:
        has_class = np.bincount(truth[rows], minlength=len(mix)) > 0
        common = np.where(has_class, common, 0)
    return common / common.sum() if common.sum() >= LEAST_COMMON else mix


def _standardised_accuracy(outcomes: Outcomes, rows: RowNumbers, mix: NDArray[np.float64]) -> Estimate | None:
    """The accuracy that a group would have with that mix of classes; None if it lacks one of them."""
    is_in_mix = mix > 0
    rows = rows[is_in_mix[outcomes.truth[rows]]]
    truth = outcomes.truth[rows]
    right = outcomes.right[rows]
    sizes = np.bincount(truth, minlength=len(mix))[is_in_mix]
    hits = np.bincount(truth, right, len(mix))[is_in_mix]
    if not sizes.all():
        return None
    return Estimate(float(hits / sizes @ mix[is_in_mix]), mean_interval(right, outcomes.identities[rows], truth, mix))


class _Cell(NamedTuple):
    by: str
    group: str
    class_name: str
    n: int
    accuracy: float
    upper_end: float


def worst_cells(
    outcomes: Outcomes, groups_by_title: Mapping[str, Mapping[str, GroupScores]]
) -> tuple[WorstCell, WorstCell] | None:
    """Of all cells of class × group: the lowest, which may be tiny, and the one that is most surely low."""
    cells = [
        _Cell(title, group, name, cell.n, cell.accuracy, cell.accuracy_interval[1])
        for title, groups in groups_by_title.items()
        for group, scores in groups.items()
        for name, cell in scores.per_class.items()
        if cell.accuracy is not None and cell.accuracy_interval
    ]
    if not cells:
        return None

    def described(cell: _Cell) -> WorstCell:
        rows = _rows_by_group(outcomes, _intersections(outcomes)[cell.by])[cell.group]
        rows = rows[outcomes.truth[rows] == outcomes.classes.index(cell.class_name)]
        interval = mean_interval(outcomes.right[rows], outcomes.identities[rows], lowest_of=len(cells))
        return WorstCell(
            class_name=cell.class_name,
            group=cell.group,
            by=cell.by,
            n=cell.n,
            accuracy=cell.accuracy,
            interval=interval,
        )

    lowest = min(cells, key=lambda cell: (cell.accuracy, -cell.n))
    most_surely_low = min(cells, key=lambda cell: cell.upper_end)
    return described(lowest), described(most_surely_low)


def _worst_gap(groups: Mapping[str, Measures], metric: str, largest_of: int = 1) -> Gap | None:
    """The best group's score less the worst's. None unless two groups have one."""
    values, intervals = {}, []
    for name, scores in groups.items():
        estimate = scores.estimate(metric)
        if estimate and estimate.interval:
            values[name] = estimate.value
            intervals.append(estimate.interval)
    if len(values) < 2:
        return None
    worst, *_, best = sorted(values, key=values.__getitem__)
    interval = gap_interval(list(values.values()), intervals, largest_of)
    return Gap(gap=values[best] - values[worst], interval=interval, best=best, worst=worst)


def _worst_class_gap(groups: Mapping[str, GroupScores]) -> Gap | None:
    """The gap between groups within one class: the one that is most surely large, else the largest."""
    cells_by_class: dict[str, dict[str, Measures]] = {}
    for group, scores in groups.items():
        for name, cell in scores.per_class.items():
            cells_by_class.setdefault(name, {})[group] = cell
    gaps = []
    for name, cells in cells_by_class.items():
        gap = _worst_gap(cells, "accuracy", largest_of=len(cells_by_class))
        if gap:
            gap.class_name = name
            gaps.append(gap)
    return max(gaps, key=lambda gap: (gap.interval[0], gap.gap), default=None)
