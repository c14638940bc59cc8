"""`facetrain train`: a run from its settings to its test score and report."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from dist_train.config import DataSettings, TrainSettings
from dist_train.evaluation import metrics
from dist_train.evaluation.evaluate import NothingToScore, evaluate
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.ranks import Ranks
from dist_train.reporting.report import REPORT, write_report
from dist_train.training import engines
from dist_train.training.loop import Trainer
from dist_train.training.run import RESULT, TEST, Run
from dist_train.training.setup import Job, make_model, outline, prepare
from shards import files
from shards.progress import log


def train(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks) -> dict[str, Any]:
    """Returns the content of result.json. `flags` are the settings that were typed rather than taken from a recipe."""
    job = ranks.main_first(lambda: prepare(settings, flags, ranks))
    run = Run(Path(settings.out))
    with ExitStack() as stack:
        ranks.decide(lambda: stack.enter_context(run.claimed()))
        ranks.decide(lambda: run.check(job.schedule, job.fingerprint))
        if result := ranks.decide(lambda: run.result(job.schedule)):
            log.info(f"{run.folder} has already finished, after {result['steps']:,} steps.")
        else:
            result = _fit(job, run, ranks)
            result["test"] = _test(job, run, ranks)
            ranks.decide(lambda: _close(run, result))
    if ranks.is_main:
        if result["test"]:
            print(metrics.as_text(result["test"]))
        print(f"The model of step {result['model_step']:,} is in {run.folder / 'model'}; see {run.folder / REPORT}")
    return result


def dry_run(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks) -> None:
    """Make the checks that come before training, and say what would be done. The run's folder is not touched."""
    job = ranks.main_first(lambda: prepare(settings, flags, ranks))
    ranks.decide(lambda: Run(Path(settings.out)).check(job.schedule, job.fingerprint))
    ranks.main_first(lambda: make_model(job, ranks, load_weights=settings.weights is not None))  # No download.
    if ranks.is_main:
        print(yaml.safe_dump(job.settings.public(), sort_keys=False, allow_unicode=True))
        print(*outline(job), sep="\n")


def _fit(job: Job, run: Run, ranks: Ranks) -> dict[str, Any]:
    settings = job.settings
    log.info("\n".join(outline(job)))
    resuming = ranks.decide(lambda: bool(run.checkpoints.steps()))
    zero = ranks.main_first(lambda: engines.zero_settings(settings, ranks))
    model = ranks.main_first(lambda: make_model(job, ranks, load_weights=not resuming))
    position = ranks.decide(run.checkpoints.latest)
    engine = engines.make_engine(
        model, settings, ranks, run.checkpoints.load(position.step) if resuming else None, zero
    )
    ranks.decide(lambda: run.start(job.schedule, job.fingerprint, position.step))
    log.info(
        f"Training {settings.backbone} at {settings.image_size} px in {engine.precision}, with {ranks.count} "
        f"process(es) on {ranks.device.type} and the {job.loader.feed.decoder.name} loader, "
        f"under {engines.describe(zero)}."
    )
    if resuming:
        log.info(f"Resuming after step {position.step:,}.")
    trainer = Trainer(job, engine, run, position, ranks)
    model_step = trainer.train()
    if stopped := trainer.out_of_patience():
        log.info(f"Stopping, since validation has not improved {settings.patience} times in a row.")
    return {"steps": position.step, "stopped_early": stopped, "model_step": model_step}


def _test(job: Job, run: Run, ranks: Ranks) -> dict[str, Any] | None:
    settings = job.settings
    ranks.decide(lambda: shutil.rmtree(run.folder / TEST, ignore_errors=True))
    if not settings.test_split:
        return None
    shared = settings.model_dump(include=set(DataSettings.model_fields))
    try:
        return evaluate(
            run.folder, EvaluateSettings(out=str(run.folder / TEST), split=settings.test_split, **shared), ranks
        )
    except NothingToScore as reason:
        log.info(f"There is no test score. {reason}")
        return None


def _close(run: Run, result: dict[str, Any]) -> None:
    write_report(run.folder, run.config(), run.metrics(), result)
    files.write_json(run.folder / RESULT, result)
