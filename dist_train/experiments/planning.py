"""From a definition and the flags to a plan. Whatever can be found wrong without training is found here."""

import math
import os
from collections.abc import Iterator, Mapping, Set
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dist_train.config import templates
from dist_train.config.recipes import TrainRequest
from dist_train.config.training import TrainSettings
from dist_train.data.faces import FaceSet
from dist_train.data.framing import zoom_for
from dist_train.data.labels import Labels
from dist_train.data.splitting.names import choose_splits
from dist_train.evaluation.framing import match_framing
from dist_train.evaluation.label_pairing import label_for
from dist_train.evaluation.matching import match_label
from dist_train.experiments.datasets import differences, locate, unbuilt
from dist_train.experiments.definition import ExperimentSettings, Study, named_values, read_definition
from dist_train.experiments.folder import (
    LAST_LAYER,
    PREDICTED,
    REFIT,
    SCORED_ON,
    DatasetInfo,
    ExperimentFolder,
    ExperimentPlan,
    PlannedRun,
    ResultRow,
)
from dist_train.experiments.naming import NO_EFFECT_ON_RESULT, RunNamer
from dist_train.models import backbones
from dist_train.models.metadata import Head
from dist_train.tasks.scales import scale_for
from dist_train.training.initial_weights import RANDOM
from shards.common import files
from shards.errors import InputError, as_flag, unknown_name, without_folders

MAX_RUNS = 1_000
Grid = dict[str, list[Any]]  # The values of each axis.


class ExperimentRequest:
    """An experiment as the user has asked for it. Its data has not been opened yet, and may still have to be built."""

    def __init__(self, name: str, settings: ExperimentSettings, flags: Mapping[str, Any]) -> None:
        """`name` is that of an experiment or a file. `flags` are the training flags that hold for every run."""
        self._definition, self._path = read_definition(name)
        self._flags = flags
        self._folder = ExperimentFolder(Path(settings.out))
        self._typed_axes = Study(grid=named_values("--grid", settings.grid)).grid
        chosen = _chosen_studies(self._definition.all_studies(), settings.studies)
        self._studies = _with_changed_axes(chosen, self._typed_axes, flags)
        run_count = sum(math.prod(map(len, study.grid.values())) for study in self._studies.values())
        if run_count > MAX_RUNS:
            raise InputError(f"{name} has over {MAX_RUNS:,} runs, which is the limit.")
        self._locations = locate(settings.data, self._studies)
        self.unbuilt = unbuilt(self._locations, self._definition.datasets, settings.labels)

    def plan(self) -> ExperimentPlan:
        """By now, each of the `unbuilt` datasets must be a shard set in the experiment's folder."""
        definition, studies = self._definition, self._studies
        locations = self._locations | {name: os.path.abspath(self._folder.shards / name) for name in self.unbuilt}
        typed = {*self._flags, *self._typed_axes}
        planner = _Planner(locations, self._path.parent, self._flags, typed, RunNamer(self._folder))
        of_data = [
            difference
            for name, faces in planner.datasets.items()
            if name in definition.datasets
            for difference in differences(name, definition.datasets[name], faces)
        ]
        rows = {key: planner.rows(key, study) for key, study in studies.items()}
        datasets = {key: _dataset_info(faces) for key, faces in planner.datasets.items()}
        cites_paper = any(study.paper for study in studies.values())
        of_command = _departures(self._flags, self._typed_axes, datasets if cites_paper else {})
        return ExperimentPlan(
            title=definition.title or self._path.stem,
            datasets=datasets,
            studies=studies,
            rows=rows,
            tasks=planner.tasks,
            departures=[*of_command, *_lengthenings(planner.tasks), *of_data, *definition.departures],
        )


def _chosen_studies(studies: dict[str, Study], wanted: list[str]) -> dict[str, Study]:
    for key in wanted:
        if key not in studies:
            raise unknown_name("study", key, studies)
    return {key: study for key, study in studies.items() if not wanted or key in wanted}


def _with_changed_axes(studies: dict[str, Study], typed_axes: Grid, flags: Mapping[str, Any]) -> dict[str, Study]:
    """A flag pins the axis of its name. --grid replaces an axis where it is, or adds it to all if no study has it."""
    new_axes = {axis for axis in typed_axes if not any(axis in study.grid for study in studies.values())}
    changed = {}
    for key, study in studies.items():
        grid = {axis: [flags[axis]] if axis in flags else values for axis, values in study.grid.items()}
        grid |= {axis: values for axis, values in typed_axes.items() if axis in grid or axis in new_axes}
        changed[key] = study.model_copy(update={"grid": grid})
    return changed


def _dataset_info(faces: FaceSet) -> DatasetInfo:
    return DatasetInfo(format=faces.manifest.settings["format"], faces=len(faces.index), fingerprint=faces.fingerprint)


def _departures(flags: Mapping[str, Any], typed_axes: Grid, datasets: Mapping[str, DatasetInfo]) -> Iterator[str]:
    """How this differs from the experiment as it is defined. `datasets` are those that stand in for a paper's."""
    changes = [
        f"{as_flag(name)} {without_folders(_as_label(value))}"
        for name, value in flags.items()
        if name not in NO_EFFECT_ON_RESULT
    ]
    changes += [f"--grid {axis}={','.join(values)}" for axis, values in typed_axes.items()]
    if changes:
        yield f"The command line changed the experiment: {' '.join(changes)}."
    if "feature_cache" in flags:
        yield "Features were cached, so training drew from five fixed crops rather than random ones."
    for name, dataset in datasets.items():
        if dataset.format != name:
            yield f"`{name}` is a set of {dataset.faces:,} faces in the {dataset.format} format."


def _lengthenings(tasks: Mapping[str, PlannedRun]) -> Iterator[str]:
    if count := sum(bool(task.lengthens) for task in tasks.values()):
        yield f"{count:,} run(s) went on from shorter ones, and so kept the warm-up of those."


def _as_label(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _check_study(key: str, study: Study) -> None:
    if study.mean_over and study.mean_over not in study.grid:
        raise unknown_name(f"axis in {key} to take the mean over called", study.mean_over, study.grid)
    if study.score_on and study.refit_by:
        raise InputError(f"{key} has both `score_on` and `refit_by`. Make two studies of it; they will share the runs.")
    for axis, values in study.grid.items():
        if len(set(map(_as_label, values))) < len(values):
            raise InputError(f"{key} has a value of {axis} twice.")
    for entry in study.paper:
        if "reports" not in entry or not entry.keys() <= {"reports", SCORED_ON, LAST_LAYER, PREDICTED, *study.grid}:
            raise InputError(f"Each line under `paper` in {key} needs `reports`, and may name only the grid's axes.")


class _Planner:
    """Turns studies into rows, and collects the runs that those need in `tasks`."""

    def __init__(
        self, locations: dict[str, str], home: Path, flags: Mapping[str, Any], typed: Set[str], namer: RunNamer
    ) -> None:
        """Paths in the `typed` settings start from the working folder, and all others from the definition's `home`."""
        self.datasets = {name: FaceSet.at(location, flags.get("cache")) for name, location in locations.items()}
        self.tasks: dict[str, PlannedRun] = {}
        self._locations = locations
        self._home = home
        self._flags = flags
        self._typed = typed
        self._namer = namer

    def rows(self, key: str, study: Study) -> list[ResultRow]:
        _check_study(key, study)
        points = [dict(zip(study.grid, values, strict=True)) for values in product(*study.grid.values())]
        shared_flags = {"data": next(iter(self.datasets)), **study.settings, **self._flags}
        trained_on = {(shared_flags | point)["data"] for point in points}
        face_ratio = self._common_framing(trained_on | set(study.score_on)) if study.score_on else None

        rows = []
        for point in points:
            flags = shared_flags | point
            faces = self.datasets[flags["data"]]
            if face_ratio and zoom_for(face_ratio, faces.manifest.framing.face_ratio, faces.data) != 1:
                flags.setdefault("face_ratio", face_ratio)
            try:
                run, predicted = self._add_run(flags, point.keys(), study.score_on)
            except InputError as error:
                raise InputError(f"In {key}: {error}") from None
            labels = {axis: _as_label(value) for axis, value in point.items()}
            if study.score_on:
                of_run = [self._add_scoring(run, labels, faces, name) for name in study.score_on]
            elif study.refit_by:
                of_run = self._add_refitting(run, labels, faces, study.refit_by)
            else:
                of_run = [ResultRow(labels=labels, run=run)]
            rows += [row.for_label(name) for row in of_run for name in predicted] if study.row_per_label else of_run
        return rows

    def _common_framing(self, names: set[str]) -> float | None:
        """The tightest, since a crop can be cut down but not filled out."""
        shard_sets = [self.datasets[name].data for name in sorted(names)]
        tightest = max(data.manifest.framing.face_ratio or 0 for data in shard_sets)
        if not tightest:
            return None
        for data in shard_sets:
            zoom_for(tightest, data.manifest.framing.face_ratio, data)  # Refuses one that cannot be reframed.
        return tightest

    def _add_scoring(self, run: str, labels: dict[str, str], trained_on: FaceSet, name: str) -> ResultRow:
        labels = labels | {SCORED_ON: name}
        fingerprint = self.datasets[name].fingerprint
        if fingerprint == trained_on.fingerprint:
            return ResultRow(labels=labels, run=run)
        self.tasks[run].others |= {fingerprint: self._locations[name]}
        return ResultRow(labels=labels, run=run, scored_on=fingerprint)

    def _add_refitting(self, run: str, labels: dict[str, str], faces: FaceSet, by: list[str]) -> list[ResultRow]:
        """A row for the run as it was trained, and one for it refitted."""
        groups = faces.labels(by).names
        key = REFIT + files.digest(groups)[:8]
        self.tasks[run].refits |= {key: groups}
        return [
            ResultRow(labels=labels | {LAST_LAYER: "as trained"}, run=run),
            ResultRow(labels=labels | {LAST_LAYER: "refitted"}, run=run, scored_on=key),
        ]

    def _add_run(self, flags: dict[str, Any], axes: Set[str], score_on: list[str]) -> tuple[str, list[str]]:
        """Return the run's name, and the labels that it predicts. Studies that ask for the same run share it."""
        faces = self.datasets[flags["data"]]
        flags = self._portable(flags)
        request = TrainRequest.of(flags | {"out": ""})
        predicted = self._check_run(request.settings, faces, score_on)
        label = predicted if len(predicted) > 1 else predicted[0]
        name, planned = self._namer.plan_run(flags, request, label, faces.fingerprint, axes)
        self.tasks.setdefault(name, planned)
        return name, predicted

    def _portable(self, flags: dict[str, Any]) -> dict[str, Any]:
        """Flags that mean the same in any folder, since a job may start anywhere."""
        flags = flags | {"data": self._locations[flags["data"]]}
        words_that_are_no_path = {
            "recipe": templates.built_in("recipes"),
            "weights": [RANDOM],
            "feature_cache": [],
            "cache": [],
        }
        for name, words in words_that_are_no_path.items():
            value = flags.get(name)
            if isinstance(value, str) and value.lower() not in words:
                flags[name] = os.path.abspath(value if name in self._typed else self._home / value)
        request = TrainRequest.of(flags | {"out": ""})
        edits_to_recipes = {name: getattr(request.settings, name) for name in sorted(request.edited)}
        return edits_to_recipes | flags

    def _check_run(self, settings: TrainSettings, faces: FaceSet, score_on: list[str]) -> list[str]:
        """Refuse a run that could not be trained or scored. Return its labels, as the data spells them."""
        backbones.architecture(settings.backbone)
        splits = choose_splits(faces.data, [], settings)
        labels = faces.labels(settings.label_names, splits.train, balance_by=settings.balance_by)
        if not splits.test:
            raise InputError(
                f"{faces.name} has no test split, so there would be nothing to tabulate. Set `test_split`."
            )
        for name in score_on:
            other = self.datasets[name]
            _check_scorable(labels, other)
            match_framing(faces.framing.reframed(settings.face_ratio), faces.fingerprint, other, None)
        return labels.names


def _check_scorable(labels: Labels, other: FaceSet) -> None:
    """Refuse a dataset on which none of these labels could be scored."""
    refusals = []
    for column in labels.columns:
        head = Head(name=column.name, classes=column.classes)
        if column.numeric:
            head = Head(name=column.name, scale=scale_for(column.numbers[~np.isnan(column.numbers)]))
        try:
            match_label(head, other.label(label_for(head, other.data)), np.arange(len(other.index)), None)
        except InputError as refusal:
            refusals.append(refusal)
        else:
            return
    raise refusals[0]
