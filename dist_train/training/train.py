"""`facetrain train`: a run from its settings to its test score and report."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from dist_train import config
from dist_train.config import TrainSettings
from dist_train.reporting.report import REPORT
from dist_train.runtime.ranks import Ranks
from dist_train.scores import formatting
from dist_train.training import ending
from dist_train.training.engines.factory import make_engine
from dist_train.training.engines.plan import plain_plan
from dist_train.training.loop import Trainer
from dist_train.training.outline import outline
from dist_train.training.run import RunFolder
from dist_train.training.setup import Job, make_task, prepare
from dist_train.training.sources import BatchSource, CachedFeatures
from shards.common.progress import log
from shards.errors import InputError


def train(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks) -> dict[str, Any]:
    """Returns the content of result.json. `flags` are the settings that were typed rather than taken from a recipe."""
    run = RunFolder(Path(settings.out))
    job = _prepare(settings, flags, run, ranks)
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(run.claimed()))
        ranks.on_main(lambda: run.check(job.schedule, job.fingerprint))
        if result := ranks.on_main(lambda: run.result(job.schedule)):
            log.info(f"{run.folder} has already finished, after {result['steps']:,} steps.")
        else:
            result = _fit(job, run, ranks, config.choices(flags))
            result["test"] = ending.score_test(job, run, ranks)
            ranks.on_main(lambda: ending.close(job, run, result, ranks))
    if ranks.is_main:
        if result["test"]:
            print(formatting.as_text(result["test"], groups=False))
        elif result.get("beats_guessing") is False:
            print(formatting.LEARNED_NOTHING)
        print(f"The model of step {result['model_step']:,} is in {run.folder / 'model'}; see {run.folder / REPORT}")
    return result


def dry_run(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks) -> None:
    """Make the checks that come before training, and say what would be done. The run's folder is not touched."""
    run = RunFolder(Path(settings.out))
    job = _prepare(settings, flags, run, ranks)
    ranks.on_main(lambda: run.check(job.schedule, job.fingerprint))
    task = ranks.main_first(lambda: make_task(job, load_weights=settings.weights is not None))  # No download.
    ranks.on_main(lambda: plain_plan(task, job.settings, job.loader_name, ranks))
    if ranks.is_main:
        print(yaml.safe_dump(job.settings.public(), sort_keys=False, allow_unicode=True))
        print(*outline(job, ranks.count, ranks.device.type), sep="\n")


def _prepare(settings: TrainSettings, flags: Mapping[str, Any], run: RunFolder, ranks: Ranks) -> Job:
    """A run that has begun keeps the values that it began with, and every rank takes the main one's loader."""
    for layer in config.recipe_layers(flags):
        if layer.kind == "edits" and layer.values:
            log.info(f"Taking {', '.join(layer.values)} from {layer.path}, which differs from the built-in recipe.")
    kept = ranks.on_main(lambda: run.kept_settings(settings, config.choices(flags)))
    settings, flags = settings.model_copy(update=kept), {**flags, **kept}
    job = ranks.following_main(
        lambda how: prepare(settings, flags, ranks, *how),
        (str(settings.loader), ranks.on_main(run.precedent)),
        lambda job: (job.loader_name, job.precedent),
    )
    if len(set(ranks.gather(job.fingerprint))) > 1:
        raise ranks.shared(InputError("--data is not the same shard set on every node."))
    return job


def _fit(job: Job, run: RunFolder, ranks: Ranks, choices: config.Choices) -> dict[str, Any]:
    settings = job.settings
    log.info("\n".join(outline(job, ranks.count, ranks.device.type)))
    position = ranks.on_main(run.checkpoints.latest)
    state = run.checkpoints.load(position.step) if position.step else None
    task = ranks.main_first(lambda: make_task(job, load_weights=not position.step))
    if state:
        task.load_weights(state.weights)
    plan = ranks.on_main(lambda: plain_plan(task, settings, job.loader_name, ranks))
    if plan.sync_batchnorm:
        log.info("Each rank's share of a batch is small, so BatchNorm's statistics are pooled over the ranks.")
    if settings.feature_cache:
        source: BatchSource = CachedFeatures(job, task.model, plan.precision, ranks)
    else:
        source = BatchSource(job.loader, ranks)
    engine = make_engine(task, settings, plan, ranks, source, state, range(position.step, job.schedule.total_steps))
    del state
    ranks.on_main(lambda: run.start(job, position.step, choices, engine.plan))
    log.info(
        f"Training {settings.backbone} at {settings.image_size} px in {plan.precision}, with {ranks.count} "
        f"process(es) on {ranks.device.type} and the {plan.loader} loader, under {plan.engine_name()}."
    )
    if position.step:
        log.info(f"Resuming after step {position.step:,}.")
    trainer = Trainer(job, source, engine, run, position, ranks)
    model_step = trainer.train()
    if stopped := job.schedule.out_of_patience(position):
        log.info(f"Stopping, since validation has not improved {settings.patience} times in a row.")
    result = {"steps": position.step, "stopped_early": stopped, "model_step": model_step}
    return result | {
        "beats_guessing": ranks.on_main(lambda: trainer.validation.beats_guessing(run.metrics(), model_step))
    }
