"""VMER's XML: one `<subject>` for each identity, holding `<id>` and `<ethnicity>`."""

from collections.abc import Collection
from pathlib import Path
from xml.parsers import expat

from shards.errors import InputError
from shards.tables import read_text


def read_subjects(path: Path, codes: Collection[str] | None = None) -> dict[str, str]:
    """Each identity's ethnicity code. Expat is used directly because it knows the line that it is on."""
    parser = expat.ParserCreate()
    subjects: dict[str, str] = {}
    fields: dict[str, str] = {}
    opened: list[tuple[str, int]] = []
    wrong: list[InputError] = []  # Reported only if the file is well-formed.

    def error(line: int, cause: str) -> InputError:
        return InputError(f"{path}, line {line}: {cause}.")

    def start(tag: str, _: object) -> None:
        tag = tag.lower()
        for name, line in reversed(opened):
            if name in (tag, "id", "ethnicity"):
                raise error(line, f"<{name}> is not closed before the <{tag}> on line {parser.CurrentLineNumber}")
        if len(opened) > 16:
            raise error(parser.CurrentLineNumber, "tags are nested more than 16 deep")
        if tag in ("id", "ethnicity") and tag in fields:
            raise error(parser.CurrentLineNumber, f"a second <{tag}> in one <subject>")
        opened.append((tag, parser.CurrentLineNumber))

    def text(content: str) -> None:
        if opened:
            fields[opened[-1][0]] = fields.get(opened[-1][0], "") + content

    def end(_: str) -> None:
        tag, line = opened.pop()
        if tag != "subject":
            return
        identity, code = (fields.get(name, "").strip().lower() for name in ("id", "ethnicity"))
        fields.clear()
        if not identity:
            raise error(line, "this <subject> has no <id>")
        if code and codes and code not in codes:
            wrong.append(error(line, f"{identity} has the ethnicity {code!r}, and must have one of {', '.join(codes)}"))
        if code and subjects.setdefault(identity, code) != code:
            raise error(line, f"{identity} is listed again, with another ethnicity")

    def entity(*_: object) -> None:
        raise error(parser.CurrentLineNumber, "entity declarations are not allowed")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, entity
    try:
        parser.Parse(read_text(path).rstrip(), True)
    except expat.ExpatError as fault:
        still_open = f"; the <{opened[-1][0]}> on line {opened[-1][1]} is still open" if opened else ""
        raise error(fault.lineno, expat.ErrorString(fault.code) + still_open) from None
    if wrong:
        raise wrong[0]
    if not subjects:
        raise InputError(f"{path} holds no <subject> with an <id> and an <ethnicity>.")
    return subjects
