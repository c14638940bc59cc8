"""From a definition and the flags to a plan. Whatever can be found wrong without training is found here."""

import math
import os
import re
from collections.abc import Mapping, Set
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from dist_train import config
from dist_train.data.framing import framing_of, zoom_for
from dist_train.data.index import FaceIndex
from dist_train.data.splitting.splits import Splits
from dist_train.data.storage.reader import open_shards
from dist_train.data.storage.remote import is_url
from dist_train.evaluation.matching import label_for, match_classes, match_framing
from dist_train.experiments.definition import ExperimentSettings, Study, read_definition
from dist_train.experiments.folder import PLAN, DatasetInfo, ExperimentFolder, ExperimentPlan, PlannedRun, ResultRow
from dist_train.models import backbones
from dist_train.training import initial_weights
from dist_train.training.run import RunFolder
from shards.common import files, owned
from shards.errors import InputError, unknown_name, without_folders, without_secrets
from shards.format import ShardSet

MAX_RUNS = 1_000
SCORED_ON = "scored_on"
# The values that a run's name leaves out. They must never change, or a name would come to mean another run.
UNNAMED = {name: field.default for name, field in config.TrainSettings.model_fields.items()}
UNNAMED |= {"sampling": "prior", "select_by": "accuracy", "fit_backbone": False}


def make_plan(name: str, settings: ExperimentSettings, flags: Mapping[str, Any]) -> ExperimentPlan:
    """`flags` are training flags from the command line, which hold for every run."""
    definition, path = read_definition(name)
    studies = definition.all_studies()
    for key in settings.studies:
        if key not in studies:
            raise unknown_name("study", key, studies)
    studies = {key: study for key, study in studies.items() if key in (settings.studies or studies)}
    axes = Study(grid=_pairs("--grid", settings.grid)).grid
    new = {axis for axis in axes if not any(axis in study.grid for study in studies.values())}
    for key, study in studies.items():
        grid = {axis: [flags[axis]] if axis in flags else values for axis, values in study.grid.items()}
        grid |= {axis: values for axis, values in axes.items() if axis in grid or axis in new}
        studies[key] = study.model_copy(update={"grid": grid})
    if sum(math.prod(map(len, study.grid.values())) for study in studies.values()) > MAX_RUNS:
        raise InputError(f"{name} has over {MAX_RUNS:,} runs, which is the limit.")

    planner = _Planner(
        _locations(settings.data, studies), path.parent, flags, axes, ExperimentFolder(Path(settings.out))
    )
    rows = {key: planner.rows(key, study) for key, study in studies.items()}
    changed = {key: value for key, value in flags.items() if key not in config.FREE_ON_RESUME - config.LENGTH}
    typed = [f"--{key.replace('_', '-')} {without_folders(_label(value))}" for key, value in changed.items()]
    typed += [f"--grid {axis}={','.join(values)}" for axis, values in axes.items()]
    departures = [f"The command line changed the experiment: {' '.join(typed)}."] * bool(typed)
    if "feature_cache" in flags:
        departures.append("Features were cached, so training drew from five fixed crops rather than random ones.")
    datasets = {
        key: DatasetInfo(
            format=data.manifest.settings["format"], faces=sum(data.splits.values()), fingerprint=data.fingerprint
        )
        for key, data in planner.sets.items()
    }
    if any(study.paper for study in studies.values()):
        departures += [
            f"`{key}` is a set of {about.faces:,} faces in the {about.format} format."
            for key, about in datasets.items()
            if about.format != key
        ]
    return ExperimentPlan(
        title=definition.title or path.stem,
        datasets=datasets,
        studies=studies,
        rows=rows,
        tasks=planner.tasks,
        departures=departures + definition.departures,
    )


def _pairs(flag: str, given: list[str]) -> dict[str, Any]:
    pairs = {name: value for name, _, value in (pair.partition("=") for pair in given) if name and value}
    if len(pairs) < len(given):
        raise InputError(
            f"{flag} takes NAME=VALUE pairs with different names, and got: {without_secrets(' '.join(given))}"
        )
    return pairs


def _locations(given: list[str], studies: Mapping[str, Study]) -> dict[str, str]:
    """Where each dataset is that the studies name. `data` is that of a study that names none."""
    named = [
        name
        for study in studies.values()
        for name in (*study.grid.get("data", [study.settings.get("data")]), *study.score_on)
    ]
    needed = list(dict.fromkeys(map(str, filter(None, named))))
    lone = len(given) == 1 and len(needed) <= 1 and not re.match(r"[\w -]+=", given[0])
    places = {(needed or ["data"])[0]: given[0]} if lone else _pairs("--data", given)
    if None in named and len(places) > 1:
        raise InputError(f"Say which of {', '.join(places)} to train on: put `data` under `settings` or `grid`.")
    if missing := [name for name in needed if name not in places]:
        raise InputError(
            f"Add --data {' '.join(f'{name}=DIR' for name in missing)}, or leave tables out with --studies."
        )
    if any(place != without_secrets(place) for place in places.values()):
        raise InputError("An experiment writes --data down for its runs, so give the password through the environment.")
    return {
        name: place if is_url(place) else os.path.abspath(place)
        for name, place in places.items()
        if name in (needed or places)
    }


def _with_edits(flags: dict[str, Any]) -> dict[str, Any]:
    """Edits to copies of our recipes become flags, since a job may start in a folder that lacks those copies."""
    settings = config.resolve(flags | {"out": ""})
    return {name: getattr(settings, name) for name in sorted(config.choices(flags | {"out": ""}).edited)} | flags


def _label(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


class _Planner:
    def __init__(
        self,
        locations: dict[str, str],
        home: Path,
        flags: Mapping[str, Any],
        typed_axes: Mapping[str, Any],
        folder: ExperimentFolder,
    ) -> None:
        self._locations, self._home, self._flags = locations, home, flags
        self._typed = {*flags, *typed_axes}
        self._opened = {name: open_shards(place, flags.get("cache")) for name, place in locations.items()}
        self.sets = {name: opened.data for name, opened in self._opened.items()}
        self.tasks: dict[str, PlannedRun] = {}
        self._checksum = cache(owned.checksum)
        self._folder = folder
        self._renamed: dict[str, str] = {}  # Studies that share a run may ask for it in other words.
        self._earlier = folder.plan().tasks if (folder.path / PLAN).is_file() else {}

    def rows(self, key: str, study: Study) -> list[ResultRow]:
        if study.mean_over and study.mean_over not in study.grid:
            raise unknown_name(f"axis in {key} to take the mean over called", study.mean_over, study.grid)
        if twice := [axis for axis, values in study.grid.items() if len(set(map(_label, values))) < len(values)]:
            raise InputError(f"{key} has a value of {twice[0]} twice.")
        for entry in study.paper:
            if "reports" not in entry or not entry.keys() <= {"reports", SCORED_ON, *study.grid}:
                raise InputError(
                    f"Each line under `paper` in {key} needs `reports`, and may name only the grid's axes."
                )
        points = [dict(zip(study.grid, values, strict=True)) for values in product(*study.grid.values())]
        wanted = [{"data": next(iter(self.sets)), **study.settings, **self._flags, **point} for point in points]
        ratio = (
            self._common_framing({flags["data"] for flags in wanted} | {*study.score_on}) if study.score_on else None
        )
        rows = []
        for point, flags in zip(points, wanted, strict=True):
            own, labels = self.sets[flags["data"]], {axis: _label(value) for axis, value in point.items()}
            if ratio and zoom_for(ratio, own.manifest.framing.face_ratio, own) != 1:
                flags.setdefault("face_ratio", ratio)
            try:
                run = self._add(flags, point.keys(), study.score_on)
            except InputError as error:
                raise InputError(f"In {key}: {error}") from None
            for name in study.score_on:
                other = None if self.sets[name].fingerprint == own.fingerprint else self.sets[name].fingerprint
                self.tasks[run].others |= {other: self._locations[name]} if other else {}
                rows.append(ResultRow(labels=labels | {SCORED_ON: name}, run=run, scored_on=other))
            rows += [] if study.score_on else [ResultRow(labels=labels, run=run)]
        return rows

    def _common_framing(self, names: set[str]) -> float | None:
        """The tightest, since a crop can be cut down but not filled out."""
        sets = [self.sets[name] for name in sorted(names)]
        if ratio := max(data.manifest.framing.face_ratio or 0 for data in sets):
            for data in sets:
                zoom_for(ratio, data.manifest.framing.face_ratio, data)
        return ratio or None

    def _add(self, flags: dict[str, Any], axes: Set[str], score_on: list[str]) -> str:
        """Returns the run's name. Studies that ask for the same run share it."""
        opened = self._opened[flags["data"]]
        data = opened.data
        flags = flags | {"data": self._locations[flags["data"]]}
        for key, names in {"recipe": config.recipes(), "weights": ["none"], "feature_cache": [], "cache": []}.items():
            if isinstance(value := flags.get(key), str) and value.lower() not in names:  # Jobs may start anywhere.
                flags[key] = os.path.abspath(Path("." if key in self._typed else self._home, value))
        flags = _with_edits(flags)
        settings = config.resolve(flags | {"out": ""})
        backbones.architecture(settings.backbone)
        index = FaceIndex(data, settings.label)
        if not Splits(index, **settings.model_dump(include=config.CARVING)).test_split:
            raise InputError(f"{data.name} has no test split, so there would be nothing to tabulate. Set `test_split`.")
        for other in map(self._opened.__getitem__, score_on):
            theirs = other.data.label(label_for(index.label, index.classes, other.data))[1]
            match_classes(dict.fromkeys(theirs.classes, 1), index.classes, None)
            match_framing(framing_of(opened).reframed(settings.face_ratio), data.fingerprint, other, None)

        # An axis always makes another run, even one such as `loader` that a resumed run may change.
        free = config.FREE_ON_RESUME - config.LENGTH - (axes - {"data", "recipe"})
        values = settings.model_dump(exclude=free) | {"label": index.label}
        decisive = {key: value for key, value in values.items() if value != UNNAMED[key]}
        if settings.weights not in (None, "none") and (weights := initial_weights.weights_file(settings)):
            decisive["weights"] = self._checksum(weights)
        digest = files.digest([decisive, bool(settings.feature_cache), data.fingerprint])
        name = re.sub(r"\W", "_", settings.backbone) + f"-{settings.image_size}-{digest[:8]}"
        planned = PlannedRun(flags=flags, weights_checksum=decisive.get("weights"))
        if name not in self._earlier:
            begun = self._renamed.get(name) or self._begun_under_other_defaults(planned, settings, data, free)
            self._renamed[name] = begun or name
            name = self._renamed[name]
        self.tasks.setdefault(name, planned)
        return name

    def _begun_under_other_defaults(
        self, planned: PlannedRun, settings: config.TrainSettings, data: ShardSet, free: Set[str]
    ) -> str | None:
        """A run's name comes from its values, so it changes when a release changes a recipe. The run must carry on."""

        def asked_for(run: PlannedRun) -> dict[str, Any]:
            return {key: value for key, value in run.flags.items() if key == "recipe" or key not in free}

        choices = config.choices(planned.flags | {"out": ""})
        for name, earlier in self._earlier.items():
            same_weights = earlier.weights_checksum in (None, planned.weights_checksum)
            run = RunFolder(self._folder.run(name))
            if (
                asked_for(earlier) == asked_for(planned)
                and same_weights
                and run.was_begun_by(settings, choices, data.fingerprint, free)
            ):
                return name
        return None
