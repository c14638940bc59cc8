"""A flag for each setting."""

import argparse
from collections.abc import Sequence
from typing import Any

from dist_train.config.fields import SettingInfo
from shards.errors import as_flag


def add_flags(parser: argparse.ArgumentParser, settings: Sequence[SettingInfo], *, from_recipe: bool = False) -> None:
    """Add the flags, under a heading for each section. With `from_recipe`, the help shows no defaults."""
    groups: dict[type, Any] = {}
    for setting in settings:
        if setting.section not in groups:
            heading = (setting.section.__doc__ or "").rstrip(".")
            groups[setting.section] = parser.add_argument_group(heading)
        groups[setting.section].add_argument(
            as_flag(setting.name),
            default=argparse.SUPPRESS,
            required=setting.is_required,
            help=_help(setting, shows_default=not from_recipe).replace("%", "%%"),
            **_shape(setting),
        )
    earlier = parser.get_default("setting_names") or []
    parser.set_defaults(setting_names=[*earlier, *(setting.name for setting in settings)])


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed, as keywords for a pipeline."""
    return {name: value for name, value in vars(arguments).items() if name in arguments.setting_names}


def _help(setting: SettingInfo, *, shows_default: bool) -> str:
    if shows_default and setting.default not in (None, False, [], ""):
        return f"{setting.description} (default: {setting.default})"
    return setting.description


def _shape(setting: SettingInfo) -> dict[str, Any]:
    """Values stay text, for the settings to check."""
    if bool in setting.types:
        return {"action": argparse.BooleanOptionalAction}
    shape: dict[str, Any] = {"metavar": _metavar(setting)} if setting.types else {"choices": setting.words}
    if setting.is_list:
        shape["nargs"] = "+"
    return shape


def _metavar(setting: SettingInfo) -> str:
    if setting.hint:
        return setting.hint.metavar
    if int in setting.types:
        return "N"
    return "X" if float in setting.types else "NAME"
