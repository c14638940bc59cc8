"""An experiment's folder: its plan, a task for each run, and what has become of each."""

import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dist_train.experiments.definition import Study
from dist_train.runs.evaluations import read_scores
from dist_train.runs.folder import LOCK, REPORT, RunFolder
from dist_train.scores.types import Scores
from shards.common import files

FORMAT_VERSION = 2
SCORED_ON = "scored_on"  # The axis of a study that scores each run on several datasets.
LAST_LAYER = "last_layer"  # That of a study that also refits each run.
PREDICTED = "predicted"  # That of a study with a row for each label.
REFIT = "refit-"  # How the key of a refitting begins.


class PlannedRun(BaseModel):
    """What one run of an experiment is to do."""

    flags: dict[str, Any]  # Those of `facetrain train`, less --out.
    others: dict[str, str] = {}  # The further shard sets to score it on: fingerprint, location.
    refits: dict[str, list[str]] = {}  # The groups to refit it for, by a key.
    weights_checksum: str | None = None  # Of the file that its flags name.
    lengthens: str | None = None  # The name of a shorter run, from a copy of which it goes on.


class ResultRow(BaseModel):
    """One line of a study's table: a run, scored on one dataset."""

    labels: dict[str, str]  # Its value on each axis.
    run: str
    scored_on: str | None = None  # A key among the run's `others` or `refits`, or None for its own test.

    def for_label(self, name: str) -> "ResultRow":
        return self.model_copy(update={"labels": self.labels | {PREDICTED: name}})


class DatasetInfo(BaseModel):
    """What the report says of a shard set."""

    format: str
    faces: int
    fingerprint: str


class ExperimentPlan(BaseModel):
    """The content of experiment.json."""

    format_version: int = FORMAT_VERSION
    title: str
    datasets: dict[str, DatasetInfo]
    studies: dict[str, Study]
    rows: dict[str, list[ResultRow]]  # For each study.
    tasks: dict[str, PlannedRun]  # By the run's name.
    departures: list[str]

    def updated(self, new: "ExperimentPlan") -> "ExperimentPlan":
        """With the studies of `new` added or replaced, and the others kept."""
        rows = self.rows | new.rows
        known_tasks = self.tasks | new.tasks
        tasks = {row.run: known_tasks[row.run].model_copy() for of_study in rows.values() for row in of_study}
        for name in tasks.keys() & self.tasks:
            tasks[name].others = self.tasks[name].others | tasks[name].others
            tasks[name].refits = self.tasks[name].refits | tasks[name].refits
        keeps_a_study = bool(self.rows.keys() - new.rows.keys())
        departures = new.departures + self.departures if keeps_a_study else new.departures
        return ExperimentPlan(
            title=new.title,
            datasets=self.datasets | new.datasets,
            studies=self.studies | new.studies,
            rows=rows,
            tasks=tasks,
            departures=list(dict.fromkeys(departures)),
        )


class ExperimentFolder:
    """The files of one experiment."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / "logs"
        self.shards = path / "shards"  # A shard set for each dataset that was given as it was downloaded.
        self.lock_file = path / LOCK
        self.report_file = path / REPORT
        self._plan_file = path / "experiment.json"
        self._tasks = path / "tasks"

    def exists(self) -> bool:
        return self._plan_file.is_file()

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but an experiment."""
        if not self.exists():
            files.require_empty(self.path, "experiment", but=[LOCK, self._tasks.name, self.logs.name, self.shards.name])

    def save(self, plan: ExperimentPlan) -> None:
        """Tasks have files of their own, so that planning again does not pull them from under queued jobs."""
        self._tasks.mkdir(parents=True, exist_ok=True)
        self.logs.mkdir(exist_ok=True)
        files.write_sealed(self._plan_file, plan.model_dump())
        for name, task in plan.tasks.items():
            files.write_json(self._tasks / f"{name}.json", task.model_dump())

    def plan(self) -> ExperimentPlan:
        return ExperimentPlan.model_validate(files.read_sealed(self._plan_file, FORMAT_VERSION))

    def task(self, name: str) -> PlannedRun:
        return PlannedRun.model_validate_json((self._tasks / f"{name}.json").read_bytes())

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    def begin_from_shorter_run(self, name: str, task: PlannedRun) -> None:
        """If the run is new and lengthens another, make it a copy of that one, less the results."""
        if not task.lengthens or self.run(name).path.exists() or not self.run(task.lengthens).result():
            return
        original = self.run(task.lengthens)
        results = (original.result_file, original.report_file, original.test, original.explanations)
        left_out = shutil.ignore_patterns(LOCK, *(path.name for path in results))
        with files.atomic_folder(self.run(name).path) as copy:
            shutil.copytree(original.path, copy, ignore=left_out, dirs_exist_ok=True)

    def refitted_run(self, name: str, key: str) -> RunFolder:
        return self.run(f"{name}-{key}")

    def scores_folder(self, name: str, other: str | None) -> Path:
        """For a run's scores under the key `other`, or else on its own test split."""
        if other and other.startswith(REFIT):
            return self.refitted_run(name, other).test
        return self.path / "scores" / name / other if other else self.run(name).test

    def scores(self, name: str, other: str | None) -> Scores | None:
        """None unless they are those of the finished run's model."""
        result = self.run(name).recorded_result()
        scores = read_scores(self.scores_folder(name, other)) if result else None
        return scores if result and scores and scores.model_step == result.model_step else None

    def scores_of_row(self, row: ResultRow) -> Scores | None:
        scores = self.scores(row.run, row.scored_on)
        return scores.each_label().get(row.labels[PREDICTED]) if scores and PREDICTED in row.labels else scores

    def is_finished(self, name: str, task: PlannedRun) -> bool:
        return all(self.scores(name, other) for other in (None, *task.others, *task.refits))

    def failure_note(self, name: str) -> Path:
        return self.logs / f"{name}.failed"

    def why_unfinished(self, name: str) -> str:
        note = self.failure_note(name)
        return note.read_text("utf-8") if note.exists() else "It has not finished; see logs/."
