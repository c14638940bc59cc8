"""A run's folder: the names of its files, and reading and writing the plain ones."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dist_train.models.store import MODEL, SEEN, StoredModel
from dist_train.runs.explanations import EXPLANATIONS
from dist_train.runs.records import RunConfig, RunResult
from shards.common import files, locks, owned
from shards.common.owned import OnConflict

LOCK, REPORT = ".lock", "report.html"  # An experiment's folder has these too.
MetricsLine = dict[str, Any]  # A line of metrics.jsonl.


class RunFolder:
    """The files of one run. Only the main rank writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.metrics_file = path / "metrics.jsonl"
        self.result_file = path / "result.json"
        self.report_file = path / REPORT
        self.seen_file = path / SEEN
        self.inherited_seen_file = path / "inherited-seen.safetensors"
        self.copies_file = path / "copies.safetensors"
        self.model = path / MODEL
        self.test = path / "test"
        self.explanations = path / EXPLANATIONS

    def exists(self) -> bool:
        return self.config_file.is_file()

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but a run."""
        if not self.exists():
            files.require_empty(self.path, "run", but=[LOCK])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder if need be, and keep other jobs out of it."""
        self.require_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        with locks.claim(self.path / LOCK, str(self.path)):
            yield

    def config(self) -> RunConfig:
        return RunConfig.read(self.config_file)

    def write_config(self, config: RunConfig) -> None:
        owned.write_text(self.config_file, config.as_yaml(), OnConflict.SET_ASIDE)

    def recorded_result(self) -> RunResult | None:
        return RunResult.model_validate_json(self.result_file.read_bytes()) if self.result_file.exists() else None

    def result(self) -> RunResult | None:
        """How the run ended. None if it has not, or if its model has been damaged since."""
        result = self.recorded_result()
        return result if result and StoredModel.if_whole(self.model) else None

    def write_result(self, result: RunResult) -> None:
        """Call this last, since the file says that the run has finished."""
        owned.write_text(self.result_file, files.as_json(result.as_dict()), OnConflict.SET_ASIDE)

    def metrics(self) -> list[MetricsLine]:
        if not self.metrics_file.exists():
            return []
        *lines, _ = self.metrics_file.read_bytes().split(b"\n")  # A kill may have cut the last one short.
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    def append_metrics(self, line: MetricsLine) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines that a run which resumes after `step` will write again."""
        kept = [line for line in self.metrics() if line["step"] <= step and not line.get("final")]
        files.write_text(self.metrics_file, "".join(json.dumps(line) + "\n" for line in kept))
