"""The bias audit: scores for each group and each intersection of groups, by class, and the worst among them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.intervals import gap_interval, mean_interval
from dist_train.scores.outcomes import Column, Outcomes, partition
from shards.errors import InputError

MAX_LABELS, MAX_GROUPS = 4, 2_000
LEAST_COMMON = 0.8  # of the images
LEAST_FOR_SIGNED_ERROR = 5  # identities; its interval has only their own spread to go by
JOIN = " × "


def measures(outcomes: Outcomes, rows: NDArray[np.intp]) -> dict[str, Any]:
    """The scores that any set of images has."""
    identities, reach = outcomes.identities[rows], outcomes.largest_error
    columns: dict[str, NDArray[Any]] = {"accuracy": outcomes.right[rows]}
    if (error := outcomes.error) is not None:
        columns |= {"one_off_accuracy": np.abs(error[rows]) <= 1, "signed_error": error[rows]}
    found: dict[str, Any] = {"n": len(rows), "identities": len(np.unique(identities))}
    for name, values in columns.items():
        found |= {name: float(values.mean()), f"{name}_interval": mean_interval(values, identities, reach=reach)}
    if "signed_error" in found and found["identities"] < LEAST_FOR_SIGNED_ERROR:
        found["signed_error_interval"] = None
    return found


def group_codes(columns: dict[str, Column]) -> NDArray[np.int64]:
    """A number for each row's intersection, or -1 if any of its parts is unknown. Refuses too many."""
    if len(columns) > MAX_LABELS:
        raise InputError(f"--by takes up to {MAX_LABELS} labels, and got {len(columns)}.")
    codes = np.stack([column.codes for column in columns.values()])
    shape = [max(1, len(column.names)) for column in columns.values()]
    joined = np.where((codes >= 0).all(axis=0), np.ravel_multi_index(tuple(codes.clip(0)), shape), -1)
    if (count := len(np.unique(joined))) > MAX_GROUPS:
        raise InputError(f"--by {' '.join(columns)} makes {count:,} groups, and the limit is {MAX_GROUPS:,}.")
    return joined


def uneven_loss(title: str, lost: Mapping[str, int], totals: Mapping[str, int]) -> str | None:
    """Images in which no face was found have no score, so a gap between groups can hide among them."""
    shares = sorted(((lost.get(name, 0) / total, name) for name, total in totals.items() if total), reverse=True)
    if not shares or not shares[0][0]:
        return None
    shown = shares if len(shares) <= 8 else [*shares[:7], shares[-1]]
    return f"{title}: {', '.join(f'{name} {share:.1%}' for share, name in shown)}. The scores leave these out."


def audit(outcomes: Outcomes) -> dict[str, Any]:
    return {title: _breakdown(outcomes, labels) for title, labels in _subsets(outcomes).items()}


def _subsets(outcomes: Outcomes) -> dict[str, tuple[str, ...]]:
    names = list(outcomes.groups)
    return {JOIN.join(subset): subset for count in range(len(names)) for subset in combinations(names, count + 1)}


def _members(outcomes: Outcomes, labels: Sequence[str]) -> dict[str, NDArray[np.intp]]:
    """The rows of each group."""
    columns = {name: outcomes.groups[name] for name in labels}
    return {
        JOIN.join(names[codes[rows[0]]] for names, codes in columns.values()): rows
        for code, rows in partition(group_codes(columns)).items()
        if code >= 0
    }


def _by_class(outcomes: Outcomes, rows: NDArray[np.intp]) -> dict[str, dict[str, Any]]:
    cells = partition(outcomes.truth[rows])
    return {outcomes.classes[code]: measures(outcomes, rows[places]) for code, places in cells.items()}


def worst_cells(outcomes: Outcomes, breakdowns: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Of all cells of class × group: the lowest, and the one that is most surely low. The first may be tiny."""
    cells = [
        {"by": title, "class": name, "group": group, **cell}
        for title, breakdown in breakdowns.items()
        for group, about in breakdown["groups"].items()
        for name, cell in about["per_class"].items()
    ]
    if not cells:
        return {}

    def described(cell: dict[str, Any]) -> dict[str, Any]:
        rows = _members(outcomes, _subsets(outcomes)[cell["by"]])[cell["group"]]
        rows = rows[outcomes.truth[rows] == outcomes.classes.index(cell["class"])]
        interval = mean_interval(outcomes.right[rows], outcomes.identities[rows], lowest_of=len(cells))
        return {key: cell[key] for key in ("class", "group", "by", "n", "accuracy")} | {"interval": interval}

    return {
        "worst_group": described(min(cells, key=lambda cell: (cell["accuracy"], -cell["n"]))),
        "surest_worst_group": described(min(cells, key=lambda cell: cell["accuracy_interval"][1])),
    }


def _breakdown(outcomes: Outcomes, labels: Sequence[str]) -> dict[str, Any]:
    members = _members(outcomes, labels)
    unknown = len(outcomes.truth) - sum(map(len, members.values()))
    mix = _class_mix(outcomes.truth, list(members.values()))
    groups = {
        name: measures(outcomes, rows) | _standardised(outcomes, rows, mix) | {"per_class": _by_class(outcomes, rows)}
        for name, rows in members.items()
    }
    return {
        **worst_cells(outcomes, {JOIN.join(labels): {"groups": groups}}),
        "worst_class_gap": _worst_class_gap(groups),
        "groups": groups,
        "unknown": unknown,
        "class_mix": {outcomes.classes[code]: share for code, share in enumerate(mix.tolist()) if share},
        "classes_left_out": [outcomes.classes[code] for code in np.unique(outcomes.truth) if not mix[code]],
        "worst_gap": _worst_gap(groups, "accuracy"),
        "worst_standardised_gap": _worst_gap(groups, "standardised_accuracy"),
    }


def _class_mix(truth: NDArray[np.integer[Any]], groups: list[NDArray[np.intp]]) -> NDArray[np.float64]:
    """That of all scored images, less any rare classes that some group lacks, so that every group can be compared."""
    mix = common = np.bincount(truth) / len(truth)
    for rows in groups:
        common = common * (np.bincount(truth[rows], minlength=len(mix)) > 0)
    return common / common.sum() if common.sum() >= LEAST_COMMON else mix


def _standardised(outcomes: Outcomes, rows: NDArray[np.intp], mix: NDArray[np.float64]) -> dict[str, Any]:
    """The accuracy that a group would have with that mix of classes; None if it lacks one of them."""
    used = mix > 0
    rows = rows[used[outcomes.truth[rows]]]
    truth, right = outcomes.truth[rows], outcomes.right[rows]
    sizes, hits = (np.bincount(truth, weights, len(mix))[used] for weights in (None, right))
    if not sizes.all():
        return {"standardised_accuracy": None, "standardised_accuracy_interval": None}
    return {
        "standardised_accuracy": float(hits / sizes @ mix[used]),
        "standardised_accuracy_interval": mean_interval(right, outcomes.identities[rows], truth, mix),
    }


def _worst_gap(groups: dict[str, dict[str, Any]], key: str, largest_of: int = 1) -> dict[str, Any] | None:
    values = {name: group[key] for name, group in groups.items() if group[key] is not None}
    if len(values) < 2:
        return None
    worst, *_, best = sorted(values, key=values.__getitem__)
    interval = gap_interval(list(values.values()), [groups[name][f"{key}_interval"] for name in values], largest_of)
    return {"gap": values[best] - values[worst], "interval": interval, "best": best, "worst": worst}


def _worst_class_gap(groups: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
    """The gap between groups within one class: the one that is most surely large, else the largest."""
    cells: dict[str, dict[str, dict[str, Any]]] = {}
    for group, about in groups.items():
        for name, cell in about["per_class"].items():
            cells.setdefault(name, {})[group] = cell
    gaps = {name: _worst_gap(of_class, "accuracy", len(cells)) for name, of_class in cells.items()}
    found = [{"class": name, **gap} for name, gap in gaps.items() if gap]
    return max(found, key=lambda gap: (gap["interval"][0], gap["gap"]), default=None)
