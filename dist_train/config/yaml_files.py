"""Reading the YAML files that users write: recipes, experiments and class maps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from shards.errors import InputError
from shards.tables import name_key, read_text

MAX_YAML_BYTES = 1 << 20
NO_VALUE = ("", "null", "~")  # YAML's ways of saying nothing.


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a class called `no` stays one, and refuses repeated keys and aliases."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            name = str(key.value)
            if name in names:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            names.add(name)
        return super().construct_mapping(node, deep)

    def fetch_alias(self) -> None:
        raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a user's YAML or JSON file of `name: value` pairs."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than {MAX_YAML_BYTES >> 20} MiB, the limit for a YAML file.")
    try:
        content = yaml.load(read_text(path).expandtabs(2), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `name: value`.")
    return content


def read_class_map(path: Path | None) -> dict[str, str | None]:
    """Return the class that each name stands for, by the name's key. It is None for one that is left out."""
    mapping = read_mapping(path) if path else {}
    return {name_key(name): None if target in NO_VALUE else str(target) for name, target in mapping.items()}


def setting_name(name: Any) -> str:
    """`image_size` for `--image-size`, `Image size` and the like."""
    return name_key(str(name)).lstrip("-").replace("-", "_")


def settings_in(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """The mapping with its names spelled as the fields are, and with None for each empty value."""
    settings = {setting_name(key): None if value in NO_VALUE else value for key, value in mapping.items()}
    if len(settings) < len(mapping):
        raise InputError(f"One setting is given twice, spelled differently, among: {', '.join(mapping)}.")
    return settings
