"""A run's report. It names no folder, and shows no single face unless asked to."""

from pathlib import Path
from typing import Any, NamedTuple

from dist_train.reporting import figures
from dist_train.reporting.pages import write_page
from dist_train.runs import explanations
from dist_train.runs.folder import RunFolder
from dist_train.runs.records import RunResult
from shards.common.owned import OnConflict

_HIDDEN = ("out", "cache")
_SHORTENED = ("data", "weights", "recipe", "feature_cache")  # To the last part of the path.


class RunView(NamedTuple):
    """What the templates show of a run."""

    settings: dict[str, Any]
    fingerprint: str
    result: RunResult | None  # None until the run has finished.
    curves: str | None  # A data URL.
    pictures: dict[str, str]  # Data URLs, by their captions.
    picture_notes: list[str]
    refitted_by: list[str]


def view_of(run: RunFolder, result: RunResult | None, *, faces: bool = False) -> RunView:
    config = run.config()
    settings = {
        name: Path(value).name if value and name in _SHORTENED else value
        for name, value in config.settings.items()
        if name not in _HIDDEN
    }
    pictures, notes = {}, []
    explained = explanations.read_contents(run.explanations)
    if explained and result and explained.model_step == result.model_step:
        notes = explained.notes
        for name, caption in explanations.CAPTIONS.items():
            if name in explained.sheets and (faces or name != explanations.SINGLES):
                pictures[caption] = figures.picture_url(run.explanations / name)
    return RunView(
        settings, config.data_fingerprint, result, figures.curves(run.metrics()), pictures, notes, config.refitted_by
    )


def write_report(run: RunFolder, result: RunResult | None, *, faces: bool = False) -> None:
    view = view_of(run, result, faces=faces)
    write_page(run.report_file, "run", OnConflict.SET_ASIDE, title=run.path.resolve().name, run=view)
