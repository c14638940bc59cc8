"""Comparing, sorting and recognising the names of columns and classes."""

import re
from collections.abc import Iterable

_IDENTITY_COLUMN = re.compile(
    r"(identity|identities|person|people|subject|subj|individual|participant|patient|user|speaker|actor|celeb|celebrity)"
    r"(id|no|nr|num|number|code|name|idx|index)?|(pid|personalid|name|fullname)"
)
IMAGE_EXTENSION = r"\.(?:jpe?g|jfif|jpe|png|webp|bmp|tiff?|gif|p[pgbn]m|avif|hei[cf]|hif|jp2|jxl|mpo)"
_IMAGE_NAME = re.compile(rf"{IMAGE_EXTENSION}(\?\S*)?$", re.IGNORECASE)
_AGE = r"(real|true|apparent|estimated|predicted|mean|person|subject)?age(s|(in)?years)?"
_QUANTITY = re.compile(
    rf"(^|[\W_])({_AGE}|years?|yrs|height|weight|bmi|score|rating|yaw|pitch|roll|angle|valence|arousal)([\W_]|$)"
)
_GROUPING = re.compile(r"group|class|bin|range|bucket|band|cat(egory)?$|code|(^|_)id$|index")
HIGHEST_CODE = 9  # Whole numbers that go no higher are taken for the codes of classes, whatever their column's name.
_AFTER_ALL_NUMBERS = 1 << 30  # More digits than any number has.


def name_key(text: str) -> str:
    """Return the form in which names are compared: letter case and the kind of gap between words do not count."""
    return re.sub(r"[\s_]+", "_", text.strip().casefold())


def is_image_name(text: str) -> bool:
    """Tell whether a text ends as the path or the URL of an image does."""
    return bool(_IMAGE_NAME.search(text))


def natural_key(name: str) -> list[tuple[int, str]]:
    """Return a sort key that ignores letter case, and puts `9` before `10`."""
    key = []
    for piece in re.split(r"(\d+)", name.casefold()):
        significant = piece.lstrip("0")
        key.append((len(significant), significant) if piece.isdigit() else (_AFTER_ALL_NUMBERS, piece))
    return key


def is_age(name: str) -> bool:
    """Tell whether a column's name says that it holds ages."""
    return bool(re.fullmatch(_AGE, re.sub(r"[\W_]", "", name)))


def is_quantity(name: str, *, are_whole: bool, largest: float) -> bool:
    """Tell whether a column of numbers measures something, rather than numbering classes."""
    if not are_whole:
        return True
    return bool(_QUANTITY.search(name)) and not _GROUPING.search(name) and largest > HIGHEST_CODE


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
