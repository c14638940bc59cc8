"""`facetrain train`: fit a model, score it on the test split, explain it, and write its card and report."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml

from dist_train.config.commands import EvaluateSettings, ExplainSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, path_text, takes_settings
from dist_train.config.recipes import TrainRequest
from dist_train.config.sections import StorageSettings
from dist_train.config.training import RunSettings, TrainSettings
from dist_train.data.faces import FaceSet
from dist_train.evaluation.model import score_model
from dist_train.evaluation.selection import NothingToScore
from dist_train.explaining.concepts import MOST_BY_DEFAULT, Concepts
from dist_train.explaining.maps import NoMaps
from dist_train.models.store import StoredModel, write_card
from dist_train.pipelines.explain import draw_explanations
from dist_train.pipelines.result import NotebookView, Result
from dist_train.prediction.export import prepare_for_cpus
from dist_train.reporting import figures
from dist_train.reporting.card import model_card
from dist_train.reporting.run_report import write_report
from dist_train.runs import evaluations
from dist_train.runs.folder import RunFolder
from dist_train.runs.records import RunResult
from dist_train.runtime.joining import join_ranks
from dist_train.runtime.process import library_call
from dist_train.runtime.ranks import Ranks
from dist_train.scores import formatting, terminal
from dist_train.scores.types import Scores
from dist_train.training import resuming
from dist_train.training.fit import check_model, fit
from dist_train.training.outline import outline
from dist_train.training.setup import Setup, prepare
from shards.common.owned import OnConflict
from shards.common.progress import log

AVERAGED = 32  # Images of each class in the report's explanations.
_ONE_RUN_AT_A_TIME = threading.Lock()  # Runs in two threads would draw from the same random generator.


class Run(Result):
    """A finished run, as `train` returns it.

    Attributes:
        path: Its folder.
        settings: Every setting, with the defaults filled in.
        outline: Its rows, quotas and steps, in words.
        result: Its `steps`, `model_step` and `stopped_early`. None after a dry run.
        scores: Its test scores, or None if it has none.
        metrics: The same as a dict: the content of test/metrics.json.
        history: The lines of metrics.jsonl, as dicts.
        report: The path of report.html.
    """

    path: Path

    def __init__(self, settings: RunSettings, outline: str, result: RunResult | None) -> None:
        super().__init__(Path(settings.out))
        self.settings = settings
        self.outline = outline
        self.result = result
        self._folder = RunFolder(self.path)

    @property
    def scores(self) -> Scores | None:
        return self.result.test if self.result else None

    @property
    def metrics(self) -> dict[str, Any] | None:
        return self.scores.as_dict() if self.scores else None

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._folder.metrics()

    @property
    def report(self) -> Path:
        return self._folder.report_file

    def __str__(self) -> str:
        if not self.result:
            return f"{yaml.safe_dump(self.settings.public(), sort_keys=False, allow_unicode=True)}\n{self.outline}"
        lines = [terminal.as_text(self.scores, groups=False)] if self.scores else []
        return "\n".join([*lines, *self._closing_lines(self.result)])

    def _closing_lines(self, result: RunResult) -> list[str]:
        lines = [formatting.LEARNED_NOTHING] if not result.test and result.beats_guessing is False else []
        folder = RunFolder(Path(self.settings.out))
        return [*lines, f"The model of step {result.model_step:,} is in {folder.model}; see {folder.report_file}"]

    def _notebook_view(self) -> NotebookView:
        if not self.result:
            return NotebookView(text=str(self))
        curves = figures.curves(self.history)
        return NotebookView(
            heading=" ".join(self._closing_lines(self.result)),
            scores=self.scores,
            pictures={"Loss, validation, learning rate and speed by step": curves} if curves else {},
        )


@takes_settings(settings_of(TrainSettings), from_recipe=True)
@library_call()
def train(data: StrPath, *, dry_run: bool = False, **settings: Any) -> Run:
    """Fine-tune a model on the shard set `data`, test it, and write its report. The same call resumes a run.

    A setting that is left out comes from the recipe. With `dry_run`, the settings and the data are only checked.
    Under a launcher such as `accelerate launch`, every process must make the same call.
    """
    request = TrainRequest.of({**settings, "data": path_text(data)})
    with _ONE_RUN_AT_A_TIME, join_ranks() as ranks:
        return preview(request, ranks) if dry_run else train_on(ranks, request)


def preview(request: TrainRequest, ranks: Ranks) -> Run:
    """Make the checks that come before training. The run's folder is not touched."""
    setup = prepare(request, ranks)
    ranks.on_main(lambda: _check_same_run(setup))
    check_model(setup, ranks)
    return Run(setup.settings, outline(setup, ranks.count, ranks.device.type), None)


def train_on(ranks: Ranks, request: TrainRequest) -> Run:
    """Take a run to its end, on every rank."""
    setup = prepare(request, ranks)
    run = RunFolder(Path(setup.settings.out))
    description = outline(setup, ranks.count, ranks.device.type)
    with ExitStack() as claim:
        ranks.on_main(lambda: claim.enter_context(run.claimed()))
        ranks.on_main(lambda: _check_same_run(setup))
        result = ranks.on_main(run.result)
        if result and (result.stopped_early or result.steps == setup.schedule.total_steps):
            log.info(f"{run.path} has already finished, after {result.steps:,} steps.")
            return Run(setup.settings, description, result)

        log.info(description)
        fitted = fit(setup, request, run, ranks, card_for=model_card)
        fitted.test = score_test(run, setup.faces, setup.settings, setup.loader.backend, ranks)
        ranks.on_main(lambda: finalize(run, setup.faces, fitted, ranks.device))
    return Run(setup.settings, description, fitted)


def _check_same_run(setup: Setup) -> None:
    run = RunFolder(Path(setup.settings.out))
    resuming.check_same_run(run, setup.settings, setup.schedule.total_steps, setup.faces.fingerprint)


def score_test(run: RunFolder, faces: FaceSet, settings: RunSettings, backend: str, ranks: Ranks) -> Scores | None:
    """On the data that the run has opened, since by now --data may lead elsewhere."""
    ranks.on_main(lambda: evaluations.clear(run.test))
    if not settings.test_split:
        return None
    storage = StorageSettings.taken_from(settings, loader=backend)
    scoring = EvaluateSettings.taken_from(storage, out=str(run.test), split=settings.test_split, by=settings.by)
    try:
        return score_model(run.path, faces, scoring, ranks, OnConflict.SET_ASIDE)
    except NothingToScore as reason:
        log.info(f"There is no test score. {reason}")
        return None


def finalize(run: RunFolder, faces: FaceSet, result: RunResult, device: torch.device) -> None:
    """Write the explanations, the model for `predict`, the card, the report, and last the result."""
    model = StoredModel.open(run.path)
    if result.test and len(Concepts(model.metadata).names) <= MOST_BY_DEFAULT:
        brief = ExplainSettings(split=result.test.split, per_class=AVERAGED, steps=0)
        try:
            draw_explanations(model, faces, brief, run.explanations, device, OnConflict.SET_ASIDE)
        except (NoMaps, NothingToScore) as reason:
            log.info(reason)
    prepare_for_cpus(model)
    write_card(run.model, model_card(model.metadata, result.test))
    write_report(run, result)
    run.write_result(result)
