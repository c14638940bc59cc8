"""`facetrain train`: a run from its settings to its test score and report."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from dist_train.config import TrainSettings
from dist_train.evaluation import wording
from dist_train.ranks import Ranks
from dist_train.reporting.report import REPORT
from dist_train.training import ending, engines
from dist_train.training.loop import Trainer
from dist_train.training.run import Run
from dist_train.training.setup import Job, make_model, outline, prepare
from dist_train.training.sources import CachedFeatures, Source
from dist_train.training.speedups import speed_up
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
            result["test"] = ending.score_test(job, run, ranks)
            ranks.decide(lambda: ending.close(job, run, result, ranks))
    if ranks.is_main:
        if result["test"]:
            print(wording.as_text(result["test"], groups=False))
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
    state = run.checkpoints.load(position.step) if resuming else None
    if state:
        model.network.load_state_dict(state.weights)
    source = CachedFeatures(job, model, ranks) if settings.feature_cache else Source(job.loader, ranks)
    engine = engines.make_engine(model, settings, ranks, state, zero)
    del state
    speed_up(engine, source, position.step, job.schedule.total_steps)
    ranks.decide(lambda: run.start(job.schedule, job.fingerprint, position.step))
    log.info(
        f"Training {settings.backbone} at {settings.image_size} px in {engine.precision}, with {ranks.count} "
        f"process(es) on {ranks.device.type} and the {job.loader.feed.decoder.name} loader, "
        f"under {engines.describe(zero)}."
    )
    if resuming:
        log.info(f"Resuming after step {position.step:,}.")
    trainer = Trainer(job, source, engine, run, position, ranks)
    model_step = trainer.train()
    if stopped := job.schedule.out_of_patience(position):
        log.info(f"Stopping, since validation has not improved {settings.patience} times in a row.")
    return {"steps": position.step, "stopped_early": stopped, "model_step": model_step}
