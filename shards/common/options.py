"""The base of all settings. Each is declared once, as a pydantic field, and is then a flag and a keyword."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from shards.errors import InputError, as_flag


class Settings(BaseModel):
    """A group of settings. It cannot be changed, and refuses names that it does not know."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def taken_from(cls, other: "Settings", **changes: Any) -> Self:
        """Settings of this class, with the values that `other` has for them, but for the `changes`."""
        return cls(**other.model_dump(include=set(cls.model_fields)) | changes)


@dataclass(frozen=True)
class ValueHint:
    """Says what the help calls the value of a setting that takes text, and whether a path object will do."""

    metavar: str
    is_path: bool = True


FolderName = Annotated[str, ValueHint("DIR")]
FileName = Annotated[str, ValueHint("FILE")]
PathName = Annotated[str, ValueHint("PATH")]


def validated[S: Settings](kind: type[S], values: Mapping[str, Any], origin: str = "") -> S:
    """Make settings from a user's values, or raise an InputError that names every wrong one after `origin`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for detail in error.errors():
            name = str(detail["loc"][0])
            # A setting that takes a number or a word fails as each. The first failure is enough.
            problems.setdefault(name, _describe(kind, name, detail))
        raise InputError(origin + "; ".join(problems.values())) from None


def _describe(kind: type[Settings], name: str, detail: Mapping[str, Any]) -> str:
    if detail["type"] == "extra_forbidden":
        suggestions = difflib.get_close_matches(name, kind.model_fields) or list(kind.model_fields)
        return f"there is no setting {name!r} (try {', '.join(suggestions)})"
    if detail["type"] == "missing":
        return f"{as_flag(name)} is needed"
    return f"{as_flag(name)} {detail['input']!r}: {detail['msg']}"
