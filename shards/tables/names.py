"""Comparing, sorting and recognising the names of columns and classes."""

import re
from collections.abc import Iterable

_IDENTITY_COLUMN = re.compile(
    r"(identity|identities|person|people|subject|subj|individual|participant|patient|user|speaker|actor|celeb|celebrity)"
    r"(id|no|nr|num|number|code|name|idx|index)?|(pid|personalid|name|fullname)"
)
_AFTER_ALL_NUMBERS = 1 << 30  # More digits than any number has.


def name_key(text: str) -> str:
    """Return the form in which names are compared: letter case and the kind of gap between words do not count."""
    return re.sub(r"[\s_]+", "_", text.strip().casefold())


def natural_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that ignores letter case, and puts `9` before `10`."""
    key = []
    for piece in re.split(r"(\d+)", name.casefold()):
        digit_count = len(piece.lstrip("0")) if piece.isdigit() else _AFTER_ALL_NUMBERS
        key.append((digit_count, piece))
    return key


def identity_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns whose names say that they tell who is shown, the surest first. None of them is a label."""
    doubts = {}
    for column in columns:
        letters = re.sub(r"[\W_]", "", column.casefold())
        if match := _IDENTITY_COLUMN.fullmatch(letters):
            is_a_name = "name" in letters
            says_identity = match[1] == "identity"
            doubts[column] = (is_a_name, not says_identity)
    return sorted(doubts, key=lambda column: doubts[column])
