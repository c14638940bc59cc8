"""Spelling the paths of sources and their files, and recognising archives, splits and clutter by name."""

import os
import re
import unicodedata
from collections.abc import Sequence

ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|test(ing)?|all|fold\d+", re.IGNORECASE)
# Hidden files, and those that macOS and Windows leave in folders.
CLUTTER = re.compile(r"(^|/)(\.|__MACOSX(/|$)|(Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)


def clean_name(name: str) -> str:
    """Return one relative spelling for a path, whether it was written on Windows, macOS or Linux."""
    if not name.isascii():
        decoded = os.fsencode(name).decode(errors="backslashreplace")
        name = unicodedata.normalize("NFC", decoded.replace("\\x", "%"))  # A byte that is no UTF-8 becomes like %ff.
    if "\\" in name or "./" in name or "//" in name:
        parts = name.replace("\\", "/").split("/")
        name = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name.lstrip("/")


def title_of(path: str) -> str:
    """Return the name of a folder or archive, without an archive's extension."""
    return clean_name(ARCHIVE.sub("", os.path.basename(path)))


def distinct_titles(roots: Sequence[str], *, with_split: bool) -> list[str]:
    """Return the shortest ends of the sources' paths that tell them apart.

    With `with_split`, they include the parent folder if any of those is named like a split.
    """
    paths = [(*clean_name(os.path.dirname(root)).split("/"), title_of(root)) for root in roots]
    needs_parent = with_split and any(SPLIT.fullmatch(path[-2]) for path in paths)
    depth = 2 if needs_parent else 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]
