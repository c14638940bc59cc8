"""`facetrain evaluate`: score a model on a split, or anyone's table of predictions."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dist_train.config.commands import EvaluateSettings, PredictionsSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, path_text, takes_settings
from dist_train.evaluation.in_memory import as_file
from dist_train.evaluation.table import score_table
from dist_train.pipelines.result import NotebookView, Result
from dist_train.reporting.pages import write_page
from dist_train.runs import evaluations
from dist_train.runtime.process import importing_torch, library_call
from dist_train.scores import overview, terminal
from dist_train.scores.types import Scores
from shards.common.options import Settings, validated
from shards.common.owned import OnConflict
from shards.errors import InputError, as_flag

# None is needed by both kinds of evaluation.
_SETTINGS = [setting._replace(is_required=False) for setting in settings_of(EvaluateSettings, PredictionsSettings)]


class Evaluation(Result):
    """Scores and their audit, as `evaluate` returns them.

    Attributes:
        path: The folder of metrics.json and scores.html, or None if there was no `out`.
        scores: The scores as attributes, such as `scores.accuracy` and `scores.by["gender"].worst_gap`.
        metrics: The same as a dict: the content of metrics.json.
    """

    def __init__(self, scores: Scores, out: str | None) -> None:
        super().__init__(Path(out) if out else None)
        self.scores = scores
        self.metrics = scores.as_dict()

    def __str__(self) -> str:
        return terminal.as_text(self.scores)

    def _notebook_view(self) -> NotebookView:
        return NotebookView(heading=_title(self.scores), scores=self.scores)


@takes_settings(_SETTINGS)
@library_call()
def evaluate(run: StrPath | None = None, *, predictions: Any = None, **settings: Any) -> Evaluation:
    """Score the model of `run` on a split of `data`, or score a table of `predictions`. `by` audits it by groups.

    The table has `label` and `predicted` columns. It is a file, a data frame, a dict of columns or a list of dicts.
    Nothing is written without `out`. Under a launcher, every process must make the same call.
    """
    if (run is None) == (predictions is None):
        raise InputError("Give either a RUN with --data, or --predictions FILE.csv.")
    if predictions is not None:
        return _evaluate_table(predictions, settings)
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"A run is a path, not a {type(run).__name__}. Give a table as `predictions`.")
    _refuse_other_settings(settings, EvaluateSettings, "a RUN")
    return _evaluate_model(as_path(run), validated(EvaluateSettings, settings))


def _refuse_other_settings(settings: Mapping[str, Any], kind: type[Settings], subject: str) -> None:
    others = settings.keys() - kind.model_fields.keys()
    if others:
        raise InputError(f"{as_flag(min(others))} does not go with {subject}.")


def _evaluate_table(table: Any, settings: Mapping[str, Any]) -> Evaluation:
    _refuse_other_settings(settings, PredictionsSettings, "--predictions")
    if not isinstance(table, str | os.PathLike):
        with as_file(table) as path:
            return _evaluate_table(path, settings)
    checked = validated(PredictionsSettings, {**settings, "predictions": path_text(table)})
    scores = score_table(checked)
    _write_page(scores, checked.out)
    return Evaluation(scores, checked.out)


def _evaluate_model(run: Path, settings: EvaluateSettings) -> Evaluation:
    with importing_torch():  # That takes seconds, and a table does not need it.
        from dist_train.data.faces import FaceSet
        from dist_train.evaluation.model import score_model
        from dist_train.runtime.joining import join_ranks

    with join_ranks() as ranks:
        if settings.out:
            out = Path(settings.out)
            ranks.on_main(lambda: evaluations.require_free_for_model(out))
        faces = ranks.main_first(lambda: FaceSet.open(settings, ranks.count))
        scores = score_model(run, faces, settings, ranks)
        ranks.on_main(lambda: _write_page(scores, settings.out))
    return Evaluation(scores, settings.out)


def _title(scores: Scores) -> str:
    subject = scores.label
    if scores.labels:
        subject = (
            ", ".join(scores.labels) if len(scores.labels) <= overview.FEW_LABELS else f"{len(scores.labels)} labels"
        )
    return f"{subject} on {scores.split}"


def _write_page(scores: Scores, out: str | None) -> None:
    if out:
        write_page(Path(out, evaluations.SCORES_PAGE), "scores", OnConflict.REFUSE, title=_title(scores), scores=scores)
