"""A text file's content, or a refusal if it would come out garbled."""

import re
import unicodedata
from pathlib import Path

from shards.errors import InputError

MAX_BYTES = 2_000_000_000

# Any bytes at all can be read as Windows-1252. These show that they were not meant to be.
_NOT_WESTERN = re.compile(
    r"""
      [Â-Å][\x80-\xbf\u0100-\uffff] | â[€‚„†‰]     # UTF-8, as in a file that two programs wrote to
    | [^\x00-\x7f]{4}                              # a word of Cyrillic, Greek or Chinese
    | (?<![^,;\t|"\n\r/]) [^\x00-\x7f]*[À-ÖØ-öø-ÿ][^\x00-\x7f]* (?![^,;\t|"\n\r/.])    # a cell with no plain letter
    | [A-Za-z][£¥¯³¹¼¾¿][A-Za-z] | [ýþð]           # a letter of Central Europe, or of Turkish
    | [a-z][ŠŽŸŒ‡ˆ‰†ƒ§•]                           # one of an old Mac's
    """,
    re.VERBOSE,
)


def read_bytes(path: Path) -> bytes:
    """Return a label file's bytes, unless there are too many."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**9} GB, the limit for a label file.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252."""
    return decode(read_bytes(path), str(path))


def decode(content: bytes, name: str) -> str:
    """Return the text of the file `name` in Unicode's composed form."""
    from bs4 import UnicodeDammit

    if not content:
        return ""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or _is_garbled(text, decoded.original_encoding or "utf-8"):
        sound_start = re.split("[\0\ufffd]", content.decode(errors="replace"), maxsplit=1)[0]
        line = len(f"{sound_start}.".encode().splitlines())
        raise InputError(
            f"{name}, line {line}: this is not UTF-8. The file mixes encodings, is in an unknown one, or is not text. "
            "Save all of it as UTF-8, which Excel calls `CSV UTF-8`."
        )
    return unicodedata.normalize("NFC", text)


def _is_garbled(text: str, encoding: str) -> bool:
    if "\0" in text:
        return True
    if encoding == "windows-1252":
        return bool(_NOT_WESTERN.search(text))
    return not encoding.startswith("utf")
