"""Spelling the paths of sources and their files, and recognising archives, splits and clutter by name."""

import os
import re
import unicodedata
from collections.abc import Sequence

ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|test(ing)?|all|fold\d+", re.IGNORECASE)
# Hidden files, and those that macOS, Windows and network drives leave in folders.
_CLUTTER = re.compile(
    r"(^|/)(\.|~\$|(__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|lost\+found)(/|$)"
    r"|((eh)?Thumbs\.db(.encryptable)?|desktop\.ini|Icon\r)$)|Zone\.Identifier$",
    re.IGNORECASE,
)
# How the names end of the files that lie beside a dataset's photos, and are no inputs.
SIDE_FILES = (
    *(".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".mat", ".parquet"),
    *(".xls", ".xlsx", ".ods", ".md", ".pdf", ".doc", ".docx", ".rtf", ".htm", ".html", "license", "readme"),
    *(".xmp", ".aae", ".pp3", ".dop", ".thm", ".pts", ".npy", ".mov", ".mp4"),  # From cameras and editors.
    *(".ini", ".db", ".lnk", ".url", ".webloc", ".log", ".bak", ".tmp", ".cache", ".py", ".ipynb"),
    *(".crdownload", ".part", ".download", ".aria2", ".torrent", ".md5", ".sha256", "sums"),  # From downloads.
)


def clean_name(name: str) -> str:
    """Return one relative spelling for a path, whether it was written on Windows, macOS or Linux."""
    if not name.isascii():
        decoded = os.fsencode(name).decode(errors="backslashreplace")
        name = unicodedata.normalize("NFC", decoded.replace("\\x", "%"))  # A byte that is no UTF-8 becomes like %ff.
    if "\\" in name or "./" in name or "//" in name:
        parts = name.replace("\\", "/").split("/")
        name = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name.lstrip("/")


def is_clutter(name: str) -> bool:
    """Tell whether a file or a folder is hidden, or is an operating system's own."""
    is_plain_photo = name.endswith((".jpg", ".png")) and name[0].isalnum() and "/" not in name  # The quick, usual case.
    return not is_plain_photo and bool(_CLUTTER.search(name))


def is_side_file(name: str) -> bool:
    """Tell whether a file is a table, a note or the like, and so no input of a build."""
    return name.lower().endswith(SIDE_FILES)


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
