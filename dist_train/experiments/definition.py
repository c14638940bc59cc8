"""An experiment's YAML file, and the flags of `facetrain experiment`. See docs/experiments.md."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, ValidationInfo, field_validator

from dist_train.config import templates
from dist_train.config.yaml_files import read_mapping, setting_name, settings_in
from shards.common.options import FolderName, PathName, Settings, ValueHint
from shards.errors import InputError, unknown_name, without_secrets
from shards.settings import BuildSettings

Measure = Literal[
    "accuracy",
    "balanced_accuracy",
    "one_off_accuracy",
    "mae",
    "within_5",
    "signed_error",
    "range_coverage",
    "macro_f1",
    "macro_auc",
    "worst_class",
    "worst_group",
    "equalised_odds_gap",
    "demographic_parity_gap",
    "per_class",
    "error",
    "batch_time",
]


def _as_list(value: Any) -> Any:
    """Read the text `a, b` as the list `[a, b]`, and a lone `a` as `[a]`."""
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


CommaSeparated = BeforeValidator(_as_list)


class Study(Settings):
    """One table of results: a run with the `settings` for each combination of the values in the `grid`."""

    title: str = ""
    settings: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], CommaSeparated, Field(min_length=1)]] = {}
    score_on: Annotated[list[str], CommaSeparated] = []
    refit_by: Annotated[list[str], CommaSeparated] = []  # Each run is also shown as `refit` mends it for these.
    row_per_label: bool = False  # Each label of a run has a row, in place of columns.
    mean_over: Annotated[str, BeforeValidator(setting_name)] | None = None
    columns: Annotated[list[Measure], CommaSeparated, Field(min_length=1)] = ["accuracy", "balanced_accuracy"]
    whole_split: bool = False  # Score the whole test split, as papers do, and beside that the images not seen before.
    paper: list[dict[str, str]] = []  # Some of a row's labels, and what the paper `reports` for it.
    note: str = ""

    @field_validator("settings", "grid")
    @classmethod
    def _normalise_setting_names(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Spell the keys as the settings are spelled, and check that `data` and `recipe` are given as names."""
        values = settings_in(values)
        for key in values.keys() & {"data", "recipe"}:
            names = values[key] if info.field_name == "grid" else [values[key]]
            are_names = all(isinstance(name, str) and name for name in names)
            if not names or not are_names:
                raise ValueError(f"{key} must be a name")
        return values

    @field_validator("paper")
    @classmethod
    def _normalise_paper_keys(cls, entries: list[dict[str, str]]) -> list[dict[str, str]]:
        return [{setting_name(key): value for key, value in entry.items()} for entry in entries]


class SplitList(Settings):
    """A published file that says which images belong to a split."""

    url: str
    sha256: str


class Dataset(Settings):
    """A public dataset: how it is built from its download, and what the published protocol has of it."""

    build: dict[str, Any]  # Settings of `shards build`.
    split_lists: list[SplitList] = []
    sizes: dict[str, Annotated[int, Field(ge=1)]] = {}  # The images of each split.

    @field_validator("build")
    @classmethod
    def _check_build(cls, values: dict[str, Any]) -> dict[str, Any]:
        return BuildSettings.model_validate(settings_in(values)).model_dump(exclude_unset=True)


class Definition(Study):
    """An experiment's file. It is one study itself or, if it has `studies`, holds their defaults."""

    studies: dict[str, Study] = {}
    datasets: dict[str, Dataset] = {}  # By the names that `data` and `score_on` use.
    departures: list[str] = []  # How the experiment differs from the paper that it follows.

    def all_studies(self) -> dict[str, Study]:
        """Return each study with the defaults filled in. A file without `studies` has one, called `results`."""
        defaults = self.model_dump(include=set(Study.model_fields) - {"title"})
        studies = self.studies or {"results": Study()}
        return {name: _with_defaults(study, defaults) for name, study in studies.items()}


def _with_defaults(study: Study, defaults: dict[str, Any]) -> Study:
    """A study's own fields replace the defaults, except `settings` and `grid`, which are merged key by key."""
    own = study.model_dump(exclude_unset=True)
    fields = defaults | own
    for key in ("settings", "grid"):
        fields[key] = defaults[key] | own.get(key, {})
    return Study(**fields)


class ExperimentSettings(Settings):
    """The flags of `facetrain experiment`, other than those that it passes on to training."""

    data: list[Annotated[str, ValueHint("[NAME=]DIR")]] = Field(
        description="NAME=DIR for each dataset that it names, or a lone DIR; a shard set, or a benchmark's download"
    )
    labels: list[PathName] = Field([], description="a download's label files or split lists, if they are elsewhere")
    out: FolderName = Field(description="the experiment's folder; the same command carries on")
    studies: list[str] = Field([], description="only these of its tables (default: all)")
    grid: list[Annotated[str, ValueHint("SETTING=A,B")]] = Field(
        [], description="replace that axis, or add it if no table has one"
    )
    parallel: int | None = Field(None, ge=1, description="runs at a time, shared out over the GPUs (default: one each)")
    slurm: bool = Field(False, description="submit the runs as an array, and the report as a job that follows it")
    sbatch: Annotated[str, ValueHint("OPTIONS", is_path=False)] = Field(
        "", description='options for sbatch, as in --sbatch="--gpus-per-node 1 --time 8:00:00"'
    )
    dry_run: bool = Field(False, description="list the runs, and stop")

    @field_validator("sbatch")
    @classmethod
    def _check_shell_quoting(cls, options: str) -> str:
        shlex.split(options)  # It raises ValueError for a quote that is never closed.
        return options


def named_values(flag: str, given: list[str]) -> dict[str, Any]:
    """Read the words of a flag that takes NAME=VALUE pairs."""
    pairs = {}
    for pair in given:
        name, _, value = pair.partition("=")
        if not name or not value or name in pairs:
            shown = without_secrets(" ".join(given))
            raise InputError(f"{flag} takes NAME=VALUE pairs with different names, and got: {shown}")
        pairs[name] = value
    return pairs


def read_definition(name: str) -> tuple[Definition, Path]:
    """Read and check the experiment that `name` stands for, a built-in one or a file. Return it with its path."""
    path = _find_definition(name)
    content = settings_in(read_mapping(path))
    studies = content.get("studies")
    if isinstance(studies, dict):  # Anything of another shape is left for the validation to report.
        content["studies"] = {
            key: settings_in(study) if isinstance(study, dict) else study for key, study in studies.items()
        }
    try:
        definition = Definition.model_validate({key: value for key, value in content.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"{path}, {_describe_first_error(error)}.") from None
    for key in [*definition.studies, *definition.datasets]:
        if not re.fullmatch(r"\w[\w -]{0,63}", key):
            raise InputError(f"{path}: {key!r} names files, so use only letters, digits, spaces, _ and -.")
    return definition, path


def _find_definition(name: str) -> Path:
    """The user's own copy of a built-in experiment comes before the packaged one."""
    packaged = templates.built_in("experiments").get(name.lower())
    path = Path(name)
    if packaged:
        path = templates.edited_copy(packaged) or packaged
    if not path.is_file():
        raise unknown_name("experiment or file", name, templates.built_in("experiments"))
    return path


def _describe_first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    location = ".".join(str(part) for part in first["loc"])
    if first["type"] == "extra_forbidden":
        cause = f"not one of {', '.join(Definition.model_fields)}; training flags go under `settings` or `grid`"
    else:
        cause = first["msg"]
    return f"at {location}: {cause}"
