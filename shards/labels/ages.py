"""Classes that are ranges of years: their order, and which of them holds an age."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from shards.errors import InputError

Span = tuple[float, float]  # The lowest and the highest age, both included.
FAIRFACE_RANGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "70+"]
ADIENCE_RANGES = ["0-2", "4-6", "8-12", "15-20", "25-32", "38-43", "48-53", "60-100"]

_CLOSED = re.compile(r"[(\[]?(\d+)\s*(?:[-–—_,]|to)\s*(\d+)[)\]]?")
_ABOVE = re.compile(r"(?:more[ _]than|over|above|>=?)[ _]?(\d+)|(\d+)\s*[-+]")
_BELOW = re.compile(r"(?:less[ _]than|under|below|<)[ _]?(\d+)")
_LIFE_STAGES = (  # From youngest to oldest, each with its synonyms.
    ("baby", "infant"),
    ("toddler",),
    ("child", "kid"),
    ("teen", "teenager", "adolescent"),
    ("young", "youth", "youngadult"),
    ("adult",),
    ("middle", "mid", "middleaged"),
    ("old", "senior", "elderly"),
)
_STAGE_OF_WORD = {word: stage for stage, words in enumerate(_LIFE_STAGES) for word in words}


def span(name: str) -> Span | None:
    """Parse a name such as `20-29`, `70+` or `under 3`. Return None if it is not a range of years."""
    text = name.strip().lower()
    if closed := _CLOSED.fullmatch(text):
        return int(closed[1]), int(closed[2])
    if above := _ABOVE.fullmatch(text):  # FairFace's "more than 70" follows 60-69, so the bound is inside.
        return int(above[1] or above[2]), math.inf
    if below := _BELOW.fullmatch(text):
        return 0, int(below[1]) - 1
    return None


def spans(classes: Sequence[str]) -> list[Span] | None:
    """Return the range of each class, or None unless every class is a range."""
    ranges = []
    for name in classes:
        years = span(name)
        if years is None:
            return None
        ranges.append(years)
    return ranges


def same_range(name: str, classes: Sequence[str]) -> str | None:
    """Return the class that is the same range of years as `name`, however it is written."""
    years = span(name)
    return next((other for other in classes if span(other) == years), None) if years else None


def are_apart(classes: Sequence[str]) -> bool:
    """Tell whether the classes are all ranges, and no age is in two of them."""
    ranges = sorted(spans(classes) or [])
    return bool(ranges) and all(high < low for (_, high), (low, _) in pairwise(ranges))


def completed(classes: Sequence[str], years: Sequence[str] = ()) -> list[str]:
    """If the classes are some of FairFace's or of Adience's ranges, add those of the others that a table needs.

    Those are the ranges that hold any of `years`, and all that lie between the ones in use.
    """
    fitting = [
        ranges for ranges in (FAIRFACE_RANGES, ADIENCE_RANGES) if all(same_range(name, ranges) for name in classes)
    ]
    if len(fitting) != 1:
        return list(classes)
    ranges = [same_range(name, classes) or name for name in fitting[0]]
    holding = [range_holding(age, ranges) for age in years]
    in_use = [index for index, name in enumerate(ranges) if name in classes or index in holding]
    return ranges[in_use[0] : in_use[-1] + 1]


def nearest_range(years: str, classes: Sequence[str]) -> int:
    """Return the index of the class that holds an age, or else of the one that comes closest."""
    holding = range_holding(years, classes)
    if holding is not None:
        return holding
    distances = [max(low - float(years), float(years) - high) for low, high in spans(classes) or []]
    return distances.index(min(distances))


def is_years(name: str) -> bool:
    """Return whether a name is a single age, such as `34` or `2.5`."""
    return bool(re.fullmatch(r"\d{1,3}(\.\d+)?", name))


def range_holding(years: str, classes: Sequence[str]) -> int | None:
    """Return the index of the class that holds an age, or None if the age falls between or beyond them.

    A closed range such as `60-70` wins over an open one such as `70+`. An age in two closed ranges is refused.
    """
    age = int(float(years))
    ranges = spans(classes) or []
    holding = [index for index, (low, high) in enumerate(ranges) if low <= age <= high]
    closed = [index for index in holding if ranges[index][1] != math.inf]
    if len(closed) > 1:
        first, second = classes[closed[0]], classes[closed[1]]
        raise InputError(f"The age {years} is in both {first} and {second}. Say which with --class-map.")
    if closed:
        return closed[0]
    return holding[0] if holding else None


def class_order(classes: Sequence[str], ordinal: bool) -> list[int] | None:
    """Return each class's position from lowest to highest, or None if the classes have no order.

    Ranges go by age, however they are listed. Other classes go as listed if they are `ordinal`. Failing that, three or
    more different stages of life go by age too.
    """
    if ranges := spans(classes):
        return _sorted_positions(ranges)
    if ordinal:
        return list(range(len(classes)))
    stages = [_STAGE_OF_WORD.get(re.sub(r"[\W_]", "", name.casefold())) for name in classes]
    are_distinct_stages = None not in stages and len(set(stages)) == len(stages)
    if are_distinct_stages and len(stages) > 2:
        return _sorted_positions(stages)
    return None


def _sorted_positions(values: Sequence[Any]) -> list[int]:
    """Return where each value would stand if they were sorted. Equal values share a position."""
    ordered = sorted(values)
    return [ordered.index(value) for value in values]
