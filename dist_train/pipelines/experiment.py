"""`facetrain experiment`: plan a grid of runs, do them, and tabulate them."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dist_train.config.commands import EvaluateSettings, RefitSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, path_text, takes_settings
from dist_train.config.recipes import TrainRequest, resolve
from dist_train.config.sections import StorageSettings
from dist_train.config.training import TrainSettings
from dist_train.data.faces import FaceSet
from dist_train.evaluation.model import score_model
from dist_train.experiments import launching
from dist_train.experiments.definition import ExperimentSettings
from dist_train.experiments.folder import ExperimentFolder, ExperimentPlan, PlannedRun
from dist_train.experiments.planning import ExperimentRequest
from dist_train.experiments.summary import ExperimentSummary, summarise
from dist_train.models import backbones
from dist_train.pipelines.build import build
from dist_train.pipelines.refit import refit_on
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.pipelines.train import Run, train_on
from dist_train.runtime.joining import join_ranks
from dist_train.runtime.process import library_call
from dist_train.runtime.ranks import Ranks
from shards.common import files, locks
from shards.common.downloads import NotFetched
from shards.common.options import validated
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.common.text import format_table
from shards.errors import FacetrainError, InputError
from shards.format import MANIFEST

_SETTINGS = [
    *settings_of(ExperimentSettings),
    # Where one of these is left out, the experiment and its recipes decide.
    *(setting._replace(default=None) for setting in settings_of(TrainSettings, leaving_out=["data", "out"])),
]


class Experiment(Result):
    """The tables of an experiment, as `experiment` returns them.

    Attributes:
        path: Its folder.
        tables: For each study, the rows of its CSV file as dicts. Empty after a dry run, and with `slurm`.
        runs: The folder of each run, by its name.
        report: The path of report.html.
    """

    path: Path

    def __init__(self, folder: ExperimentFolder, runs: Iterable[str], outcome: ExperimentSummary | str) -> None:
        """The `outcome` is a message if no run has been waited for."""
        super().__init__(folder.path)
        self.report = folder.report_file
        self.runs = {name: folder.run(name).path for name in runs}
        self._outcome = outcome

    @property
    def tables(self) -> dict[str, list[dict[str, Any]]]:
        if isinstance(self._outcome, str):
            return {}
        tables = {}
        for key, study in self._outcome.studies.items():
            header, *rows = study.table.numbers()
            tables[key] = [dict(zip(header, row, strict=True)) for row in rows]
        return tables

    def __str__(self) -> str:
        return self._outcome if isinstance(self._outcome, str) else self._outcome.as_text()

    def _notebook_view(self) -> NotebookView:
        if isinstance(self._outcome, str):
            return NotebookView(text=self._outcome)
        studies = self._outcome.studies.values()
        return NotebookView(
            heading=self._outcome.pointer(),
            tables=[NotebookTable(study.title, study.table.text()) for study in studies],
            pictures={study.title: study.figure for study in studies if study.figure},
            notes=[*(note for study in studies for note in study.notes), *self._outcome.departures],
        )


class RunsFailed(FacetrainError):
    """Some runs of an experiment have failed. Its `experiment` has the tables of the others."""

    experiment: Experiment


@takes_settings(_SETTINGS)
@library_call()
def experiment(
    name: StrPath,
    *,
    data: StrPath | Sequence[StrPath] | Mapping[str, StrPath],
    grid: str | Sequence[str] | Mapping[str, Any] | None = None,
    **settings: Any,
) -> Experiment:
    """Do a grid of runs, each in a process of its own, and tabulate them. The same call carries on.

    `name` is `utkface-age`, `celeba-attributes`, `celeba-worst-group`, `fairface`, `vmer-paper`, `adience-cv` or a YAML
    file. `data` is a shard set, or a dict of those that the experiment names; the first four also take the dataset as
    it was downloaded. `grid` is a dict of axes that replace its own or are added, such as `{"seed": [0, 1, 2]}`. Any
    setting of `train` holds for every run.
    """
    own = {key: value for key, value in settings.items() if key in ExperimentSettings.model_fields}
    flags = {key: value for key, value in settings.items() if key not in own}
    checked = validated(ExperimentSettings, own | {"data": _as_pairs(data), "grid": _as_pairs(grid or [])})
    if (checked.slurm and checked.parallel) or (checked.sbatch and not checked.slurm):
        raise InputError("--parallel is for runs on this machine, and --sbatch for those with --slurm.")

    folder = ExperimentFolder(Path(checked.out).resolve())
    request = ExperimentRequest(path_text(name), checked, flags)
    folder.require_ours()
    if still_unbuilt := _build_shards(request, folder, dry_run=checked.dry_run):
        return Experiment(folder, [], still_unbuilt)
    plan = request.plan()
    to_do = [run for run, task in plan.tasks.items() if not folder.is_finished(run, task)]
    _warn_of_downloads(plan.tasks[run] for run in to_do)
    if checked.dry_run:
        return Experiment(folder, plan.tasks, _list_of_runs(plan, to_do))

    folder.path.mkdir(parents=True, exist_ok=True)
    with locks.claim(folder.lock_file, str(folder.path)):
        folder.save(folder.plan().updated(plan) if checked.studies and folder.exists() else plan)
        log.info(f"{len(to_do)} of {len(plan.tasks)} runs are still to do. Their logs go to {folder.logs}")
        if to_do and checked.slurm:
            jobs = launching.submit(folder, to_do, shlex.split(checked.sbatch))
            message = (
                f"Submitted {len(to_do)} runs as job {jobs.runs}. Job {jobs.report} then writes {folder.report_file}"
            )
            return Experiment(folder, plan.tasks, message)
        launching.run_here(folder, to_do, checked.parallel)
        summary = summarise(folder)

    result = Experiment(folder, plan.tasks, summary)
    failed = summary.failures.keys() & plan.tasks
    if failed:
        error = RunsFailed(f"{len(failed)} of {len(plan.tasks)} runs failed. The same command tries them again.")
        error.experiment = result
        raise error
    return result


def _build_shards(request: ExperimentRequest, folder: ExperimentFolder, *, dry_run: bool) -> str:
    """Build each download into the experiment's folder. A dry run returns how it has read those that it left."""
    accounts = []
    for name, (source, settings) in request.unbuilt.items():
        out = folder.shards / name
        is_left = dry_run and not (out / MANIFEST).exists()
        shards = build(source, out=out, dry_run=dry_run, **settings)
        if is_left:
            accounts.append(f"{shards}\n{source} would first be built into {out}. The runs are planned after that.")
    return "\n\n".join(accounts)


def _as_pairs(given: Any) -> list[str]:
    """As the command line gives them: `NAME=A,B` for each item of a dict, and anything else as it is."""

    def texts(values: Any) -> list[str]:
        is_one = isinstance(values, str | os.PathLike) or not isinstance(values, Iterable)
        listed = [values] if is_one else list(values)
        if any(isinstance(value, list | tuple) for value in listed):
            raise InputError("A value on an axis of `grid` cannot be a list. Put that axis in the experiment's file.")
        return [path_text(value) if isinstance(value, str | os.PathLike) else str(value) for value in listed]

    if isinstance(given, Mapping):
        return [f"{name}={','.join(texts(values))}" for name, values in given.items()]
    return texts(given)


def _list_of_runs(plan: ExperimentPlan, to_do: list[str]) -> str:
    lines = [
        [f"{study}: {', '.join(row.labels.values())}", row.run, "to do" if row.run in to_do else "finished"]
        for study, rows in plan.rows.items()
        for row in rows
    ]
    return f"{format_table(lines)}\n{len(to_do)} of {len(plan.tasks)} runs are still to do."


def _warn_of_downloads(tasks: Iterable[PlannedRun]) -> None:
    """On nodes with no network, those runs would wait in the queue only to fail."""
    all_settings = [resolve(task.flags | {"out": ""}) for task in tasks]
    missing = []
    for name in sorted({settings.backbone for settings in all_settings if not settings.weights}):
        try:
            backbones.pretrained_file(backbones.architecture(name), download=False)
        except NotFetched:
            missing.append(name)
    if missing:
        log.warning(f"Runs will download weights. If they have no network, first: facetrain fetch {' '.join(missing)}")


@library_call()
def do_planned_run(path: Path, name: str) -> Run:
    """Train or resume one run of the experiment in `path`, then score it on the other datasets and refit it."""
    folder = ExperimentFolder(path)
    task = folder.task(name)
    note = folder.failure_note(name)
    with join_ranks() as ranks:
        ranks.on_main(lambda: note.unlink(missing_ok=True))
        try:
            ranks.on_main(lambda: folder.begin_from_shorter_run(name, task))
            run = train_on(ranks, TrainRequest.of(task.flags | {"out": str(folder.run(name).path)}))
            if not run.scores:
                raise FacetrainError("No image of its test split could be scored.")
            for fingerprint, location in task.others.items():
                _score_on_other(folder, name, run.settings, fingerprint, location, ranks)
            for key, groups in task.refits.items():
                _refit(folder, name, key, groups, ranks)
        except Exception as error:
            files.write_text(note, str(error) if isinstance(error, FacetrainError) else repr(error))
            raise
    return run


def _refit(folder: ExperimentFolder, name: str, key: str, groups: list[str], ranks: Ranks) -> None:
    if not ranks.on_main(lambda: folder.scores(name, key)):
        out = folder.refitted_run(name, key).path
        refit_on(ranks, folder.run(name), RefitSettings(balance_by=groups, out=str(out)))


def _score_on_other(
    folder: ExperimentFolder, name: str, storage: StorageSettings, fingerprint: str, location: str, ranks: Ranks
) -> None:
    if ranks.on_main(lambda: folder.scores(name, fingerprint)):
        return
    other_storage = StorageSettings.taken_from(storage, data=location)
    settings = EvaluateSettings.taken_from(other_storage, out=str(folder.scores_folder(name, fingerprint)))
    faces = ranks.main_first(lambda: FaceSet.open(settings, ranks.count))
    score_model(folder.run(name).path, faces, settings, ranks, OnConflict.SET_ASIDE)
