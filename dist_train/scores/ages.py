"""Classes that are ranges of years: their order, and which of them holds an age."""

import math
import re
from collections.abc import Sequence

from shards.errors import InputError

Span = tuple[float, float]
_CLOSED = re.compile(r"[(\[]?(\d+)\s*(?:[-–—_,]|to)\s*(\d+)[)\]]?")
_ABOVE = re.compile(r"(?:more[ _]than|over|above|>=?)[ _]?(\d+)|(\d+)\s*[-+]")
_BELOW = re.compile(r"(?:less[ _]than|under|below|<)[ _]?(\d+)")
_OF_LIFE = (
    "baby infant",
    "toddler",
    "child kid",
    "teen teenager adolescent",
    "young youth youngadult",
    "adult",
    "middle mid middleaged",
    "old senior elderly",
)
_STAGES = {word: place for place, words in enumerate(_OF_LIFE) for word in words.split()}


def span(name: str) -> Span | None:
    text = name.strip().lower()
    if closed := _CLOSED.fullmatch(text):
        return int(closed[1]), int(closed[2])
    if above := _ABOVE.fullmatch(text):  # FairFace's "more than 70" follows 60-69, so the bound is inside.
        return int(above[1] or above[2]), math.inf
    return (0, int(below[1]) - 1) if (below := _BELOW.fullmatch(text)) else None


def spans(classes: Sequence[str]) -> list[Span] | None:
    """None unless every class is a range."""
    found = [each for name in classes if (each := span(name))]
    return found if len(found) == len(classes) else None


def is_years(name: str) -> bool:
    return bool(re.fullmatch(r"\d{1,3}(\.\d+)?", name))


def range_holding(years: str, classes: Sequence[str]) -> int | None:
    """The number of the class, or None for an age that falls between or beyond them."""
    age = int(float(years))
    holding = [(high == math.inf, n) for n, (low, high) in enumerate(spans(classes) or []) if low <= age <= high]
    if len(closed := [classes[number] for is_open, number in holding if not is_open]) > 1:
        raise InputError(f"The age {years} is in both {closed[0]} and {closed[1]}. Say which with --class-map.")
    return min(holding)[1] if holding else None


def places(classes: Sequence[str], ordinal: bool) -> list[int] | None:
    """Where each class stands in order, or None if they have none. Ages go by age, however they are listed."""
    if found := spans(classes):
        order = sorted(found)
        return list(map(order.index, found))
    if ordinal:
        return list(range(len(classes)))
    stages = [_STAGES.get(re.sub(r"[\W_]", "", name.casefold()), -1) for name in classes]
    return list(map(sorted(stages).index, stages)) if min(stages) >= 0 and len(set(stages)) == len(stages) > 2 else None
