"""VMER's XML: one `<subject>` for each identity, holding `<id>` and `<ethnicity>`."""

from collections.abc import Collection
from pathlib import Path
from xml.parsers import expat

from shards.errors import InputError
from shards.tables import read_text

MAX_DEPTH = 16
_VALUE_TAGS = ("id", "ethnicity")


def read_subjects(path: Path, codes: Collection[str] | None = None) -> dict[str, str]:
    """Return each identity's ethnicity code. If `codes` are given, any other code is refused."""
    return _SubjectParser(path, codes).parse()


class _SubjectParser:
    """Reads one file. Expat is used directly because it knows the line that it is on."""

    def __init__(self, path: Path, codes: Collection[str] | None) -> None:
        self._path = path
        self._codes = codes
        self._subjects: dict[str, str] = {}
        self._open_tags: list[tuple[str, int]] = []  # Each with the line on which it was opened.
        self._text_of_tag: dict[str, str] = {}  # Within the current subject.
        self._wrong_codes: list[InputError] = []  # Reported only if the file is well-formed.
        self._expat = expat.ParserCreate()
        self._expat.StartElementHandler = self._on_start
        self._expat.EndElementHandler = self._on_end
        self._expat.CharacterDataHandler = self._on_text
        self._expat.EntityDeclHandler = self._on_entity

    def parse(self) -> dict[str, str]:
        try:
            self._expat.Parse(read_text(self._path).rstrip(), True)
        except expat.ExpatError as fault:
            cause = expat.ErrorString(fault.code)
            if self._open_tags:
                tag, line = self._open_tags[-1]
                cause += f"; the <{tag}> on line {line} is still open"
            raise self._error(fault.lineno, cause) from None
        if self._wrong_codes:
            raise self._wrong_codes[0]
        if not self._subjects:
            raise InputError(f"{self._path} holds no <subject> with an <id> and an <ethnicity>.")
        return self._subjects

    def _on_start(self, tag: str, _attributes: object) -> None:
        tag = tag.lower()
        line = self._expat.CurrentLineNumber
        for open_tag, open_line in reversed(self._open_tags):
            if open_tag == tag or open_tag in _VALUE_TAGS:
                raise self._error(open_line, f"<{open_tag}> is not closed before the <{tag}> on line {line}")
        if len(self._open_tags) > MAX_DEPTH:
            raise self._error(line, f"tags are nested more than {MAX_DEPTH} deep")
        if tag in _VALUE_TAGS and tag in self._text_of_tag:
            raise self._error(line, f"a second <{tag}> in one <subject>")
        self._open_tags.append((tag, line))

    def _on_text(self, text: str) -> None:
        if self._open_tags:
            tag, _ = self._open_tags[-1]
            self._text_of_tag[tag] = self._text_of_tag.get(tag, "") + text

    def _on_end(self, _tag: str) -> None:
        tag, line = self._open_tags.pop()
        if tag == "subject":
            self._add_subject(line)

    def _on_entity(self, *_declaration: object) -> None:
        raise self._error(self._expat.CurrentLineNumber, "entity declarations are not allowed")

    def _add_subject(self, line: int) -> None:
        identity = self._text_of_tag.get("id", "").strip().lower()
        code = self._text_of_tag.get("ethnicity", "").strip().lower()
        self._text_of_tag.clear()
        if not identity:
            raise self._error(line, "this <subject> has no <id>")
        if not code:
            return
        if self._codes and code not in self._codes:
            cause = f"{identity} has the ethnicity {code!r}, and must have one of {', '.join(self._codes)}"
            self._wrong_codes.append(self._error(line, cause))
        if self._subjects.setdefault(identity, code) != code:
            raise self._error(line, f"{identity} is listed again, with another ethnicity")

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._path}, line {line}: {cause}.")
