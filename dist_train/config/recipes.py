"""How a recipe, its bases and the user's flags combine into the settings of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from dist_train.config import templates
from dist_train.config.training import TrainSettings
from dist_train.config.yaml_files import read_mapping, settings_in
from shards.common.options import validated
from shards.errors import InputError, unknown_name

DEFAULTS = {name: field.default for name, field in TrainSettings.model_fields.items()}
_ADDED_SINCE_COPIES = {"fit_backbone", "order_spread"}  # Lines that the copies of earlier releases never had.
_MAY_BE_SIZED = ("batch_size", "crop_fraction", "epochs", "lr", "val_images", "sampling", "select_by")


class Author(Enum):
    """Where the values of a layer come from."""

    BUILT_IN = auto()
    EDITED_COPY = auto()  # The lines in which the user's copy of a built-in recipe differs from it.
    USERS_FILE = auto()


class Layer(NamedTuple):
    """The settings that one file adds to a recipe."""

    path: Path
    values: dict[str, Any]
    author: Author


@dataclass(frozen=True)
class TrainRequest:
    """The settings that a user has asked for, and who decided each. The rest come from our recipes and defaults."""

    settings: TrainSettings
    layers: list[Layer]
    typed: frozenset[str]  # Given as a flag or a keyword.

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "TrainRequest":
        recipe_name = str(flags.get("recipe", DEFAULTS["recipe"]))
        layers = _layers(recipe_name, ())
        recipe = _merged(layers)
        validated(TrainSettings, {"data": "", "out": "", **recipe}, f"Recipe {recipe_name}: ")
        request = cls(validated(TrainSettings, {**recipe, **flags}), layers, frozenset(flags))
        settings = request.settings
        if settings.select_by == "worst_group" and not (settings.balance_by or set(settings.by or ()) - {"none"}):
            raise InputError("--select-by worst_group needs groups. Name their labels with --balance-by or --by.")
        is_recipes_sampling = "sampling" not in request.chosen and settings.sampling in ("prior", "shuffle")
        if settings.balance_by and is_recipes_sampling:  # The user's wish for balance comes before that.
            return replace(request, settings=settings.model_copy(update={"sampling": "auto"}))
        return request

    @property
    def chosen(self) -> frozenset[str]:
        """What the user decided: as a flag, in a recipe file of their own, or in a copy of one of ours."""
        return self.typed | self._set_by(Author.USERS_FILE) | self._set_by(Author.EDITED_COPY)

    @property
    def edited(self) -> frozenset[str]:
        """What the user decided only in a copy of one of our recipes."""
        return self._set_by(Author.EDITED_COPY) - self.typed - self._set_by(Author.USERS_FILE)

    @property
    def sized(self) -> frozenset[str]:
        """What the data decides, since it is `auto`."""
        return frozenset(name for name in _MAY_BE_SIZED if getattr(self.settings, name) == "auto")

    def with_values(self, values: Mapping[str, Any]) -> "TrainRequest":
        """The request as if these values had been typed too."""
        return replace(self, settings=self.settings.model_copy(update=values), typed=self.typed.union(values))

    def _set_by(self, author: Author) -> frozenset[str]:
        return frozenset(name for layer in self.layers if layer.author is author for name in layer.values)


def resolve(flags: Mapping[str, Any]) -> TrainSettings:
    """The settings that these flags and their recipe come to."""
    return TrainRequest.of(flags).settings


def _merged(layers: list[Layer]) -> dict[str, Any]:
    return {name: value for layer in layers for name, value in layer.values.items()}


def _layers(name: str, including: tuple[Path, ...]) -> list[Layer]:
    """A recipe's layers, from its deepest `base` up. `including` are the files whose `base` has led to it."""
    folder = including[-1].parent if including else None
    recipes = templates.built_in("recipes")
    built_in = recipes.get(name.lower())
    path = built_in or (folder or Path()) / name
    if not path.is_file():
        raise unknown_name("recipe or file", name, recipes)
    if path.resolve() in including:
        raise InputError(f"The recipe {path} is its own base.")

    base, values = _read(path)
    layer = Layer(path, values, Author.BUILT_IN if built_in else Author.USERS_FILE)
    copy = templates.edited_copy(built_in, folder) if built_in else None
    if not copy or copy in including:  # A copy may name its own original as its base.
        chain = (*including, path.resolve(), copy) if copy else (*including, path.resolve())
        return [*_base_layers(base, chain), layer]

    base, copied_values = _read(copy)
    below = _base_layers(base, (*including, path.resolve(), copy))
    edits = _edits(values, copied_values, DEFAULTS | _merged(below))
    return [*below, layer, Layer(copy, edits, Author.EDITED_COPY)]


def _base_layers(base: str | None, including: tuple[Path, ...]) -> list[Layer]:
    return _layers(base, including) if base else []


def _read(path: Path) -> tuple[str | None, dict[str, Any]]:
    """A recipe file's `base`, and its other values."""
    values = settings_in(read_mapping(path))
    base = values.pop("base", None)
    return str(base) if base else None, values


def _edits(original: Mapping[str, Any], copy: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """The values in which a copy differs. A line that was deleted falls back to its `inherited` value."""
    changed = {name: value for name, value in copy.items() if value != original.get(name)}
    deleted = original.keys() - copy.keys() - _ADDED_SINCE_COPIES
    return changed | {name: inherited[name] for name in sorted(deleted)}
