"""Giving a function's `**settings` a keyword for each flag, so that `help`, notebooks and editors can list them."""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Sequence, Set
from inspect import Parameter
from pathlib import Path
from typing import Any, cast

from dist_train.config.fields import SettingInfo
from shards.errors import InputError

StrPath = str | os.PathLike[str]


class _Text(str):
    """An annotation that a signature shows as it is, with no quotes."""

    def __repr__(self) -> str:
        return str(self)


def takes_settings[F: Callable[..., Any]](
    settings: Sequence[SettingInfo], *, from_recipe: bool = False, positional: Sequence[str] = ()
) -> Callable[[F], F]:
    """Decorate a function that ends in `**settings`. It gets those that were given, in the form of flags.

    None stands for a setting that is left out. With `from_recipe`, that is every keyword's default, since the value
    then depends on the recipe. The `positional` keywords may also follow the function's positional arguments, unnamed.
    """

    def decorate(function: F) -> F:
        own_signature = inspect.signature(function)
        *own_parameters, _ = own_signature.parameters.values()
        added = {setting.name: setting for setting in settings if setting.name not in own_signature.parameters}
        parameters = [*own_parameters, *(_parameter(setting, from_recipe) for setting in added.values())]
        signature = own_signature.replace(parameters=_with_positional(parameters, positional))

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            for name in keywords.keys() - signature.parameters.keys():
                raise _unknown_keyword(function, name, list(signature.parameters))
            given = {}
            for name, value in signature.bind_partial(*arguments, **keywords).arguments.items():
                if name not in added:
                    given[name] = value
                elif value is not None:
                    given[name] = as_flag_value(added[name], value)
            return function(**given)

        lines = [f"    {setting.name}: {setting.description}" for setting in added.values()]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
        call.__dict__.update(__signature__=signature, settings=added)
        return cast(F, call)

    return decorate


def _with_positional(parameters: list[Parameter], names: Sequence[str]) -> list[Parameter]:
    leading = [parameter for parameter in parameters if parameter.kind is not Parameter.KEYWORD_ONLY]
    keyword_only = {parameter.name: parameter for parameter in parameters[len(leading) :]}
    following = [keyword_only.pop(name).replace(kind=Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return [*leading, *following, *keyword_only.values()]


def path_text(path: StrPath) -> str:
    """A path or URL that a function was given, as text. `~` is expanded, as a shell would have done."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"A path is needed, or the result of a function that has one, and not a {type(path).__name__}."
        )
    return os.path.expanduser(path)


def as_path(path: StrPath) -> Path:
    return Path(path_text(path))


def as_flag_value(setting: SettingInfo, value: Any) -> Any:
    """Paths become text, NumPy values become Python's, and a lone value stands for a list of one, or the reverse."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_several = isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)
    items = [_plain(item) for item in value] if is_several else [_plain(value)]
    if setting.hint and setting.hint.is_path:
        items = [path_text(item) for item in items]
    if setting.is_list or len(items) != 1:
        return items
    return items[0]


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value


def _unknown_keyword(function: Callable[..., Any], name: str, known: list[str]) -> InputError:
    called = function.__qualname__.removesuffix(".__init__")
    suggestion = "".join(f"Did you mean {close}? " for close in difflib.get_close_matches(name, known, 1))
    return InputError(f"{called} has no keyword {name}. {suggestion}See help(facetrain.{called}).")


def _parameter(setting: SettingInfo, from_recipe: bool) -> Parameter:
    default = None if from_recipe or setting.is_list else setting.default
    annotation = type_text(setting)
    if setting.is_required:
        default = Parameter.empty
    elif default is None:
        annotation += " | None"
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=default, annotation=_Text(annotation))


def type_text(setting: SettingInfo) -> str:
    """The type of a setting's keyword, as Python source."""
    names = ["StrPath"] if setting.hint and setting.hint.is_path else [plain.__name__ for plain in setting.types]
    if setting.words:
        names.append(f"Literal[{', '.join(map(repr, setting.words))}]")
    item = " | ".join(names)
    return f"{item} | Sequence[{item}]" if setting.is_list else item
