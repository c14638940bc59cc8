"""The words that datasets and models use for the same class."""

from collections.abc import Iterable

from shards.tables import name_key

_SYNONYMS = (
    ("female", "f", "woman", "women"),
    ("male", "m", "man", "men"),
    ("yes", "true", "1"),
    ("no", "false", "0", "-1"),
)
_MEANING = {word: words[0] for words in _SYNONYMS for word in words}


def counterpart(name: str, classes: Iterable[str]) -> str | None:
    """Return the one of `classes` that is another word for `name`."""
    meaning = _MEANING.get(name_key(name))
    same = [other for other in classes if meaning and _MEANING.get(name_key(other)) == meaning]
    return same[0] if len(same) == 1 else None


def are_answers(classes: Iterable[str]) -> bool:
    """Tell whether each of the classes is a word or a number for yes or no."""
    return all(_MEANING.get(name_key(name)) in ("yes", "no") for name in classes)
