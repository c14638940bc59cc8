"""An experiment's folder: its plan, a task for each run, and what has become of each."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dist_train.evaluation.results import METRICS
from dist_train.experiments.definition import Study
from dist_train.training.run import RESULT, TEST
from shards.common import files

FORMAT_VERSION = 1
PLAN = "experiment.json"


class PlannedRun(BaseModel):
    """What one run of an experiment is to do."""

    flags: dict[str, Any]  # Those of `facetrain train`, less --out.
    others: dict[str, str] = {}  # The further shard sets to score it on: fingerprint, location.
    weights_checksum: str | None = None  # Of the file that its flags name.


class ResultRow(BaseModel):
    labels: dict[str, str]
    run: str
    scored_on: str | None = None  # A fingerprint among the task's `others`, or None for the run's own test.


class DatasetInfo(BaseModel):
    format: str
    faces: int
    fingerprint: str


class ExperimentPlan(BaseModel):
    format_version: int = FORMAT_VERSION
    title: str
    datasets: dict[str, DatasetInfo]
    studies: dict[str, Study]
    rows: dict[str, list[ResultRow]]  # For each study.
    tasks: dict[str, PlannedRun]
    departures: list[str]

    def updated(self, new: "ExperimentPlan") -> "ExperimentPlan":
        """With the studies of `new` added or replaced, and the others kept."""
        rows = self.rows | new.rows
        tasks = {
            row.run: (new.tasks.get(row.run) or self.tasks[row.run]).model_copy()
            for each in rows.values()
            for row in each
        }
        for name in tasks.keys() & self.tasks:
            tasks[name].others = self.tasks[name].others | tasks[name].others
        return ExperimentPlan(
            title=new.title,
            datasets=self.datasets | new.datasets,
            studies=self.studies | new.studies,
            rows=rows,
            tasks=tasks,
            departures=list(
                dict.fromkeys([*new.departures, *(self.departures if self.rows.keys() - new.rows.keys() else [])])
            ),
        )


class ExperimentFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, plan: ExperimentPlan) -> None:
        """Tasks have files of their own, so that planning again does not pull them from under queued jobs."""
        for name in ("tasks", "logs"):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        files.write_sealed(self.path / PLAN, plan.model_dump())
        for name, task in plan.tasks.items():
            files.write_json(self.path / "tasks" / f"{name}.json", task.model_dump())

    def plan(self) -> ExperimentPlan:
        return ExperimentPlan.model_validate(files.read_sealed(self.path / PLAN, FORMAT_VERSION))

    def task(self, name: str) -> PlannedRun:
        return PlannedRun.model_validate_json((self.path / "tasks" / f"{name}.json").read_bytes())

    def run(self, name: str) -> Path:
        return self.path / "runs" / name

    def scores_folder(self, name: str, other: str | None) -> Path:
        return self.path / "scores" / name / other if other else self.run(name) / TEST

    def scores(self, name: str, other: str | None) -> dict[str, Any] | None:
        """None unless they are those of the finished run's model."""
        result, path = self.run(name) / RESULT, self.scores_folder(name, other) / METRICS
        if not result.exists() or not path.exists():
            return None
        scores: dict[str, Any] = json.loads(path.read_bytes())
        return scores if scores["model_step"] == json.loads(result.read_bytes())["model_step"] else None

    def is_finished(self, name: str, task: PlannedRun) -> bool:
        return all(self.scores(name, other) for other in (None, *task.others))

    def failure_note(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.failed"

    def why_unfinished(self, name: str) -> str:
        note = self.failure_note(name)
        return note.read_text("utf-8") if note.exists() else "It has not finished; see logs/."
