"""`facetrain report`."""

from pathlib import Path
from typing import Any

from dist_train.config.commands import ReportSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.experiments.folder import ExperimentFolder
from dist_train.experiments.summary import summarise
from dist_train.models.store import StoredModel, move_record_out, write_card
from dist_train.pipelines.result import NotebookView, Result
from dist_train.reporting.card import model_card
from dist_train.reporting.run_report import write_report
from dist_train.runs.explanations import SINGLES, read_contents
from dist_train.runs.folder import RunFolder
from dist_train.runtime.process import library_call
from shards.common.options import validated
from shards.errors import InputError


class Report(Result):
    """A page that `report` has written.

    Attributes:
        path: That of report.html.
    """

    path: Path

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path)
        self._text = text

    def __str__(self) -> str:
        return self._text

    def _notebook_view(self) -> NotebookView:
        return NotebookView(text=self._text)


@takes_settings(settings_of(ReportSettings))
@library_call()
def report(folder: StrPath, **settings: Any) -> Report:
    """Write the report of a run or an experiment again, from what is there now. It works in mid-run too."""
    faces = validated(ReportSettings, settings).faces
    experiment = ExperimentFolder(as_path(folder))
    if experiment.exists():
        return Report(experiment.report_file, summarise(experiment, faces=faces).as_text())

    run = RunFolder(as_path(folder))
    if not run.exists():
        raise InputError(f"{run.path} is not a run or an experiment.")
    explained = read_contents(run.explanations)
    if faces and not (explained and SINGLES in explained.sheets):
        raise InputError(f"There are no single faces to show. First run: facetrain explain {run.path} --examples 2")
    move_record_out(run.model)
    result = run.result()
    if result:
        write_card(run.model, model_card(StoredModel.open(run.path).metadata, result.test))
    write_report(run, result, faces=faces)
    return Report(run.report_file, f"See {run.report_file}")
