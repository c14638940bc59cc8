"""What a setting takes, read from its pydantic field. Flags, keywords and the manual's reference are made from this."""

from collections.abc import Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from shards.common.options import Settings, ValueHint


class SettingInfo(NamedTuple):
    """One setting, as a user meets it."""

    name: str
    section: type[Settings]  # The class that declares it.
    description: str
    default: Any
    is_required: bool
    is_list: bool
    types: tuple[type, ...]  # Of a value or a list's item: bool, int, float or str.
    words: tuple[str, ...]  # The fixed words that it takes, beside any of those types.
    hint: ValueHint | None


def settings_of(*alternatives: type[Settings], leaving_out: Sequence[str] = ()) -> list[SettingInfo]:
    """All settings of these classes, in order. If two have the same name, the first counts."""
    infos: dict[str, SettingInfo] = {}
    for kind in alternatives:
        for name, field in kind.model_fields.items():
            if name not in leaving_out:
                infos.setdefault(name, _info(kind, name, field))
    return list(infos.values())


def _info(kind: type[Settings], name: str, field: FieldInfo) -> SettingInfo:
    parts = [*_parts(field.annotation), *field.metadata]
    return SettingInfo(
        name=name,
        section=[base for base in kind.__mro__ if name in getattr(base, "model_fields", ())][-1],
        description=field.description or "",
        default=None if field.is_required() else field.default,
        is_required=field.is_required(),
        is_list=list in parts,
        types=tuple(plain for plain in (bool, int, float, str) if plain in parts),
        words=tuple(part for part in parts if isinstance(part, str)),
        hint=next((part for part in parts if isinstance(part, ValueHint)), None),
    )


def _parts(annotation: Any) -> Iterator[Any]:
    """Flatten a type annotation into its plain types, `list`, its literal words and its markers."""
    origin = get_origin(annotation)
    if origin is list:
        yield list
    if origin in (list, Annotated, Literal, Union, UnionType):
        for argument in get_args(annotation):
            yield from _parts(argument)
    elif annotation is not NoneType:
        yield annotation
