"""Settings are declared once, as pydantic fields. This turns them into flags and checks their values."""

import argparse
import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from shards.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


T = TypeVar("T", bound=Settings)


def add_flags(
    parser: argparse._ActionsContainer,
    *alternatives: type[Settings],
    show_defaults: bool = True,
    but: Sequence[str] = (),
) -> None:
    """The flags of all the `alternatives`. One is required only if all of them need it."""
    fields = {
        name: field for options in alternatives for name, field in options.model_fields.items() if name not in but
    }
    for name, field in fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        kinds += [get_args(kind)[0] for kind in kinds if get_origin(kind) in (list, Annotated)]
        takes_numbers = int in kinds or float in kinds
        words = next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None)
        choices = None if takes_numbers else words
        shape: dict[str, Any] = {"choices": choices}
        if bool in kinds:
            shape = {"action": argparse.BooleanOptionalAction}
        elif not choices:
            shape = {"metavar": "N" if int in kinds else "X" if float in kinds else "NAME"}
        if any(get_origin(kind) is list for kind in kinds):
            shape["nargs"] = "+"
        text = field.description or ""
        if show_defaults and not field.is_required() and field.default not in (None, False, [], ""):
            text += f" (default: {field.default})"
        flag = "--" + name.replace("_", "-")
        required = field.is_required() and all(name in options.model_fields for options in alternatives)
        parser.add_argument(flag, default=argparse.SUPPRESS, required=required, help=text, **shape)


def given(arguments: argparse.Namespace, options: type[Settings]) -> dict[str, Any]:
    """The settings that were typed on the command line."""
    return {name: value for name, value in vars(arguments).items() if name in options.model_fields}


def validated(options: type[T], values: Mapping[str, Any], origin: str = "") -> T:
    try:
        return options.model_validate(values)
    except ValidationError as error:
        problems, named = [], set()
        for found in error.errors():
            name = str(found["loc"][0])
            if name in named:  # A setting that takes a number or a word fails as each.
                continue
            named.add(name)
            if found["type"] == "extra_forbidden":
                close = difflib.get_close_matches(name, options.model_fields) or list(options.model_fields)
                problems.append(f"there is no setting {name!r} (try {', '.join(close)})")
            elif found["type"] == "missing":
                problems.append(f"--{name.replace('_', '-')} is needed")
            else:
                problems.append(f"--{name.replace('_', '-')} {found['input']!r}: {found['msg']}")
        raise InputError(origin + "; ".join(problems)) from None
