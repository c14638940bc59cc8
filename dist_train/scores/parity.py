"""Equalised odds and demographic parity: how far the groups' rates lie apart."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dist_train.scores.contrasts import gap_interval, ratio_interval
from dist_train.scores.types import Estimate, GroupScores, Parity, as_fields
from shards.tables import name_key

CRITERIA = {"equalised_odds": ("recall", "false_positive_rate"), "demographic_parity": ("selection_rate",)}
_POSITIVE_NAMES = ("yes", "1", "true", "positive")
_NEGATIVE = re.compile(r"(no|not|non|none|without|false|negative|absent|0)([-_].*)?")


class _Family(NamedTuple):
    """One rate of one class, in each group that has it."""

    values: list[float]
    intervals: list[list[float]]


def positive_class(classes: Sequence[str]) -> str | None:
    """Of two classes, the one that is named like `yes`, or whose other is named like `no hat`; or else the second."""
    if len(classes) != 2:
        return None
    first, second = classes
    return first if name_key(first) in _POSITIVE_NAMES or _NEGATIVE.fullmatch(name_key(second)) else second


def parity_fields(groups: Mapping[str, GroupScores], classes: Sequence[str]) -> dict[str, Any]:
    """The fields of a breakdown: the gaps and ratios of each class, and those that stand for the whole label."""
    if len(groups) < 2:
        return {}
    positive = positive_class(classes)
    fields: dict[str, Any] = _gaps_and_ratios(groups, [positive] if positive else classes)
    fields["parity"] = {name: Parity(**_gaps_and_ratios(groups, [name])) for name in classes}
    if positive:
        fields["positive_class"] = positive
    return fields


def _gaps_and_ratios(groups: Mapping[str, GroupScores], classes: Sequence[str]) -> dict[str, Any]:
    """The widest gap and the lowest ratio of any of the `classes`."""
    estimates = {}
    for criterion, rates in CRITERIA.items():
        families = [_family(groups, name, rate) for name in classes for rate in rates]
        families = [family for family in families if len(family.values) > 1]
        estimates[f"{criterion}_gap"] = _widest_gap(families)
        estimates[f"{criterion}_ratio"] = _lowest_ratio([family for family in families if max(family.values)])
    return as_fields(estimates)


def _family(groups: Mapping[str, GroupScores], class_name: str, rate: str) -> _Family:
    found = list(filter(None, (group.rates[class_name].estimate(rate) for group in groups.values())))
    return _Family([one.value for one in found], [one.interval or [] for one in found])


def _widest_gap(families: Sequence[_Family]) -> Estimate | None:
    if not families:
        return None
    lows, highs = zip(*(gap_interval(*family, len(families)) for family in families), strict=True)
    return Estimate(max(max(family.values) - min(family.values) for family in families), [max(lows), max(highs)])


def _lowest_ratio(families: Sequence[_Family]) -> Estimate | None:
    if not families:
        return None
    lows, highs = zip(*(ratio_interval(*family, len(families)) for family in families), strict=True)
    return Estimate(min(min(family.values) / max(family.values) for family in families), [min(lows), min(highs)])
