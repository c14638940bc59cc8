"""An experiment's YAML file, and the flags of `facetrain experiment`. See docs/experiments.md."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from dist_train.config import TEMPLATES, own_copy, read_mapping, setting_name, settings_in
from shards.common.options import Settings
from shards.errors import InputError, unknown_name

Measure = Literal["accuracy", "balanced_accuracy", "one_off_accuracy", "per_class", "error", "batch_time"]


def _as_list(value: Any) -> Any:
    """`a, b` and a lone `a` mean what `[a, b]` and `[a]` do."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Listed = BeforeValidator(_as_list)


class Study(Settings):
    """One table."""

    title: str = ""
    settings: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], Listed, Field(min_length=1)]] = {}
    score_on: Annotated[list[str], Listed] = []
    mean_over: Annotated[str, BeforeValidator(setting_name)] | None = None
    columns: Annotated[list[Measure], Listed, Field(min_length=1)] = ["accuracy", "balanced_accuracy"]
    paper: list[dict[str, str]] = []  # Some of a row's labels, and what the paper `reports` for it.
    note: str = ""

    @field_validator("settings", "grid")
    @classmethod
    def _named_as_settings(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        values = settings_in(values)
        for key in values.keys() & {"data", "recipe"}:
            if not all(
                isinstance(name, str) and name
                for name in (values[key] if info.field_name == "grid" else [values[key]]) or [""]
            ):
                raise ValueError(f"{key} must be a name")
        return values

    @field_validator("paper")
    @classmethod
    def _named_as_axes(cls, entries: list[dict[str, str]]) -> list[dict[str, str]]:
        return [{setting_name(key): value for key, value in entry.items()} for entry in entries]


class Definition(Study):
    """With `studies`, what stands at the top is their default."""

    studies: dict[str, Study] = {}
    departures: list[str] = []

    def all_studies(self) -> dict[str, Study]:
        shared = self.model_dump(include=set(Study.model_fields) - {"title"})
        return {
            name: Study(**shared | own | {key: shared[key] | own.get(key, {}) for key in ("settings", "grid")})
            for name, study in (self.studies or {"results": Study()}).items()
            for own in [study.model_dump(exclude_unset=True)]
        }


class ExperimentSettings(Settings):
    data: list[str] = Field(description="NAME=DIR for each shard set that it names; a lone DIR if there is only one")
    out: str = Field(description="the experiment's folder; the same command carries on")
    studies: list[str] = Field([], description="only these of its tables (default: all)")
    grid: list[str] = Field([], description="SETTING=A,B replaces that axis, or adds it if no table has one")
    parallel: int | None = Field(None, ge=1, description="runs at a time, shared out over the GPUs (default: one each)")
    slurm: bool = Field(False, description="submit the runs as an array, and the report as a job that follows it")
    sbatch: str = Field("", description='options for sbatch, as in --sbatch="--gpus-per-node 1 --time 8:00:00"')
    dry_run: bool = Field(False, description="list the runs, and stop")

    @field_validator("sbatch")
    @classmethod
    def _splits(cls, options: str) -> str:
        shlex.split(options)
        return options


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted((TEMPLATES / "launch" / "experiments").glob("*.yaml"))}


def read_definition(name: str) -> tuple[Definition, Path]:
    ours = built_in().get(name.lower())
    path = (own_copy(ours) or ours) if ours else Path(name)
    if not path.is_file():
        raise unknown_name("experiment or file", name, built_in())
    content = settings_in(read_mapping(path))
    if isinstance(studies := content.get("studies"), dict):
        content["studies"] = {key: settings_in(one) if isinstance(one, dict) else one for key, one in studies.items()}
    try:
        definition = Definition.model_validate({key: value for key, value in content.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        known = f"not one of {', '.join(Definition.model_fields)}; training flags go under `settings` or `grid`"
        cause = known if first["type"] == "extra_forbidden" else first["msg"]
        raise InputError(f"{path}, at {'.'.join(map(str, first['loc']))}: {cause}.") from None
    if odd := [study for study in definition.studies if not re.fullmatch(r"\w[\w -]{0,63}", study)]:
        raise InputError(f"{path}: the study {odd[0]!r} names files, so use only letters, digits, spaces, _ and -.")
    return definition, path
