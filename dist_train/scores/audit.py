"""The bias audit: scores for each group and each intersection of groups, by class, and the worst among them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.contrasts import gap_interval, surest_pair
from dist_train.scores.metrics import METRICS, RowNumbers, estimate, measures
from dist_train.scores.outcomes import Column, Outcomes, partition
from dist_train.scores.parity import parity_fields
from dist_train.scores.rates import has_rates, rates_of
from dist_train.scores.thresholds import threshold_fields
from dist_train.scores.types import Breakdown, Estimate, Gap, GroupScores, Measures, WorstCell
from shards.errors import InputError
from shards.groups import Ints

MAX_LABELS, MAX_GROUPS = 4, 2_000
LEAST_COMMON = 0.8  # The share of the images that the classes common to all groups must have, to stand for all.
MOST_NAMED = 8
LEAST_LOSS = 0.0005  # A smaller share would be shown as none.
JOIN = " × "


def audit(outcomes: Outcomes) -> dict[str, Breakdown]:
    """A breakdown by each label of the outcomes' groups, and by each intersection of them."""
    return {title: _breakdown(outcomes, labels) for title, labels in intersections(outcomes).items()}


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


def is_nested(one: Ints, other: Ints) -> bool:
    """Whether one label's codes say the same as the other's, or only cut it finer, as races do ethnicities."""
    pairs = one.astype(np.int64) << 32 | (other.astype(np.int64) + 1)
    return len(np.unique(pairs)) == max(len(np.unique(one)), len(np.unique(other)))


def unlike_groups(outcomes: Outcomes, label: str) -> dict[str, Column]:
    """The groups that suit one of several labels: not itself, one that says the same, or one that its rows lack."""
    codes = np.unique(outcomes.amounts.truth, return_inverse=True)[1] if outcomes.amounts else outcomes.truth
    unlike = {}
    for name, column in outcomes.groups.items():
        own, other = codes[column.codes >= 0], column.codes[column.codes >= 0]
        if name == label or not len(own):
            continue
        both_recur = all(1 < len(np.unique(values)) <= len(values) / 2 for values in (own, other))
        if not (both_recur and is_nested(own, other)):
            unlike[name] = column
    return unlike


def uneven_loss(title: str, lost: Mapping[str, int], totals: Mapping[str, int]) -> str | None:
    """A note on each group's share of images that got no score, since a gap between groups can hide among those."""
    shares = sorted(((lost.get(name, 0) / total, name) for name, total in totals.items() if total), reverse=True)
    if all(share < LEAST_LOSS for share, _ in shares):
        return None
    if len(shares) > MOST_NAMED:
        shares = [*shares[: MOST_NAMED - 1], shares[-1]]
    return f"{title}: {', '.join(f'{name} {share:.1%}' for share, name in shares)}. The scores leave these out."


def intersections(outcomes: Outcomes) -> dict[str, tuple[str, ...]]:
    """The labels of each part of an audit, by its title."""
    names = list(outcomes.groups)
    subsets = (subset for size in range(1, len(names) + 1) for subset in combinations(names, size))
    return {JOIN.join(subset): subset for subset in subsets}


def rows_of_groups(outcomes: Outcomes, labels: Sequence[str]) -> dict[str, RowNumbers]:
    """The rows of each group that the `labels` make together, by its name."""
    columns = {name: outcomes.groups[name] for name in labels}

    def group_of(row: int) -> str:
        return JOIN.join(column.names[int(column.codes[row])] for column in columns.values())

    return {group_of(int(rows[0])): rows for code, rows in partition(group_codes(columns)).items() if code >= 0}


def _breakdown(outcomes: Outcomes, labels: Sequence[str]) -> Breakdown:
    rows_by_group = rows_of_groups(outcomes, labels)
    mix = _class_mix(outcomes.truth, list(rows_by_group.values()))
    is_rated = has_rates(outcomes, len(rows_by_group))
    groups = {name: _group_scores(outcomes, rows, mix, is_rated=is_rated) for name, rows in rows_by_group.items()}
    metric = outcomes.main_metric
    breakdown = Breakdown(
        groups=groups,
        unknown=len(outcomes.truth) - sum(map(len, rows_by_group.values())),
        class_mix={outcomes.classes[code]: share for code, share in enumerate(mix.tolist()) if share},
        classes_left_out=[outcomes.classes[code] for code in np.unique(outcomes.truth).tolist() if not mix[code]],
        worst_class_gap=surest_gap({JOIN.join(labels): groups}, metric),
        worst_gap=_worst_gap(groups, metric),
        worst_standardised_gap=_worst_gap(groups, f"standardised_{metric}"),
        **(parity_fields(groups, outcomes.classes) if is_rated else {}),
    )
    worst = worst_cells(outcomes, {JOIN.join(labels): groups})
    if worst:
        breakdown.worst_group, breakdown.surest_worst_group = worst
    return breakdown


def _group_scores(outcomes: Outcomes, rows: RowNumbers, mix: NDArray[np.float64], *, is_rated: bool) -> GroupScores:
    cells = partition(outcomes.truth[rows])
    name = f"standardised_{outcomes.main_metric}"
    standardised = zip((name, f"{name}_interval"), _standardised(outcomes, rows, mix) or (None, None), strict=True)
    return GroupScores(
        **measures(outcomes, rows).as_dict() | dict(standardised),
        per_class={outcomes.classes[code]: measures(outcomes, rows[members]) for code, members in cells.items()},
        **(rates_of(outcomes, rows) if is_rated else {}),
        **threshold_fields(outcomes, rows),
    )


def _class_mix(truth: Ints, groups: list[RowNumbers]) -> NDArray[np.float64]:
    """The classes' shares of all scored images, less any rare ones that some group lacks."""
    mix = np.bincount(truth) / len(truth)
    common = mix
    for rows in groups:
        has_class = np.bincount(truth[rows], minlength=len(mix)) > 0
        common = np.where(has_class, common, 0)
    return common / common.sum() if common.sum() >= LEAST_COMMON else mix


def _standardised(outcomes: Outcomes, rows: RowNumbers, mix: NDArray[np.float64]) -> Estimate | None:
    """The accuracy or the MAE that a group would have with that mix of classes; None if it lacks one of them."""
    rows = rows[mix[outcomes.truth[rows]] > 0]
    if len(np.unique(outcomes.truth[rows])) < np.count_nonzero(mix):
        return None
    return estimate(outcomes.main_metric, outcomes, rows, mix)


class _Cell(NamedTuple):
    by: str
    group: str
    class_name: str
    n: int
    merit: float  # The accuracy, or the MAE negated.
    most_merit: float  # The better end of its interval, likewise.


def worst_cells(
    outcomes: Outcomes, groups_by_title: Mapping[str, Mapping[str, GroupScores]]
) -> tuple[WorstCell, WorstCell] | None:
    """Of all cells of class × group: the worst, which may be tiny, and the one that is most surely bad."""
    metric = outcomes.main_metric
    sign = -1 if METRICS[metric].is_size else 1
    cells = [
        _Cell(title, group, name, cell.n, sign * found.value, max(sign * end for end in found.interval))
        for title, groups in groups_by_title.items()
        for group, scores in groups.items()
        for name, cell in scores.per_class.items()
        if (found := cell.estimate(metric)) and found.interval
    ]
    if not cells:
        return None

    def described(cell: _Cell) -> WorstCell:
        rows = rows_of_groups(outcomes, intersections(outcomes)[cell.by])[cell.group]
        rows = rows[outcomes.truth[rows] == outcomes.classes.index(cell.class_name)]
        found = estimate(metric, outcomes, rows, worst_of=len(cells))
        assert found
        place = {"class": cell.class_name, "group": cell.group, "by": cell.by, "n": cell.n}
        return WorstCell.model_validate(place | {metric: found.value, "interval": found.interval})

    worst = min(cells, key=lambda cell: (cell.merit, -cell.n))
    most_surely_bad = min(cells, key=lambda cell: cell.most_merit)
    return described(worst), described(most_surely_bad)


def _worst_gap(groups: Mapping[str, Measures], metric: str, largest_of: int = 1, *, surest: bool = False) -> Gap | None:
    """How far the best group's score is from the worst's. None unless two groups have one.

    With `surest`, a gap that is shown is given for the two groups that show it, and not for a tiny one beyond them.
    """
    values, intervals = {}, []
    for name, scores in groups.items():
        found = scores.estimate(metric)
        if found and found.interval:
            values[name] = found.value
            intervals.append(found.interval)
    if len(values) < 2:
        return None
    is_size = METRICS[metric].is_size
    worst, *_, best = sorted(values, key=values.__getitem__, reverse=is_size)
    interval = gap_interval(list(values.values()), intervals, largest_of, np.inf if is_size else 1.0)
    if surest and interval[0]:
        higher, lower, interval = surest_pair(list(values.values()), intervals, largest_of)
        best, worst = (list(values)[at] for at in ((lower, higher) if is_size else (higher, lower)))
    return Gap(gap=abs(values[best] - values[worst]), interval=interval, best=best, worst=worst)


def surest_gap(groups_by_title: Mapping[str, Mapping[str, GroupScores]], metric: str) -> Gap | None:
    """The gap between groups within one class: the one that is most surely large, else the largest."""
    families: dict[tuple[str, str], dict[str, Measures]] = {}
    for title, groups in groups_by_title.items():
        for group, scores in groups.items():
            for name, cell in scores.per_class.items():
                families.setdefault((title, name), {})[group] = cell
    gaps = []
    for (title, name), cells in families.items():
        gap = _worst_gap(cells, metric, largest_of=len(families), surest=True)
        if gap:
            gap.by, gap.class_name = title, name
            gaps.append(gap)
    return max(gaps, key=lambda gap: (gap.interval[0], gap.gap), default=None)
