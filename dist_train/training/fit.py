"""Putting the parts of a run together, and training it from its latest checkpoint to its end."""

from contextlib import closing

from dist_train.config.recipes import TrainRequest
from dist_train.provenance.seen import SeenRecord
from dist_train.runs.folder import RunFolder
from dist_train.runs.records import RunConfig, RunResult
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import TrainingTask
from dist_train.training.checkpoints import Checkpoints
from dist_train.training.engines.base import Engine
from dist_train.training.engines.factory import make_engine
from dist_train.training.engines.plan import StepPlan, plain_plan
from dist_train.training.feature_cache import CachedFeatures
from dist_train.training.loop import Trainer
from dist_train.training.meter import Meter
from dist_train.training.metrics_log import MetricsLog
from dist_train.training.model_setup import describe_model, make_task
from dist_train.training.publisher import CardWriter, Publisher, record_seen
from dist_train.training.resuming import NEVER_KEPT
from dist_train.training.saver import Saver
from dist_train.training.setup import Setup
from dist_train.training.sources import BatchSource
from dist_train.training.validation import Validation
from shards.common import owned
from shards.common.progress import log
from shards.errors import InputError


def check_model(setup: Setup, ranks: Ranks) -> None:
    """Make the checks that need the model, for a dry run. Published weights are not downloaded."""
    _task_and_plan(setup, ranks, load_weights=setup.settings.weights is not None)


def fit(setup: Setup, request: TrainRequest, run: RunFolder, ranks: Ranks, card_for: CardWriter) -> RunResult:
    """Train on every rank. Afterwards the best model is in the run's model folder. The result has no test score yet."""
    settings, loader, schedule = setup.settings, setup.loader, setup.schedule
    checkpoints = Checkpoints(run.path)
    state = ranks.on_main(lambda: checkpoints.to_carry_on_from(schedule.total_steps))
    engine, source = build_engine(setup, checkpoints, range(state.step, schedule.total_steps), ranks)
    ranks.on_main(lambda: _record_start(run, setup, request, engine.plan, state.step))
    log.info(
        f"Training {settings.backbone} at {settings.image_size} px in {engine.plan.precision}, with {ranks.count} "
        f"process(es) on {ranks.device.type} and the {loader.backend} loader, under {engine.plan.engine_name()}."
    )
    if state.step:
        log.info(f"Resuming after step {state.step:,}.")

    def make_publisher() -> Publisher:
        metadata = describe_model(settings, loader, engine.task, setup.initial_weights.describe())
        record_seen(run, loader, metadata.framing.face_ratio)
        return Publisher(run, checkpoints, metadata, card_for)

    saver = Saver(run, checkpoints)
    validation = Validation(setup.faces, loader.labels, loader.splits.holdout, settings)
    meter = Meter(schedule, settings.batch_size, setup.faces.store, ranks)
    with closing(MetricsLog(run, settings, state.step, is_main=ranks.is_main)) as metrics_log, closing(saver):
        ranks.on_main(lambda: saver.publish_with(make_publisher(), state))
        trainer = Trainer(
            engine=engine,
            source=source,
            schedule=schedule,
            validation=validation,
            meter=meter,
            metrics_log=metrics_log,
            saver=saver,
            settings=settings,
            state=state,
            ranks=ranks,
        )
        model_step = trainer.train()

    stopped_early = schedule.out_of_patience(state)
    if stopped_early:
        log.info(f"Stopping, since validation has not improved {settings.patience} times in a row.")
    beats_guessing = ranks.on_main(lambda: validation.beats_guessing(metrics_log.validation_scores(model_step)))
    return RunResult(
        steps=state.step, stopped_early=stopped_early, model_step=model_step, beats_guessing=beats_guessing
    )


def build_engine(setup: Setup, checkpoints: Checkpoints, steps: range, ranks: Ranks) -> tuple[Engine, BatchSource]:
    """The engine for the `steps` still to come, loaded from the checkpoint before them, and its source of batches."""
    task, plan = _task_and_plan(setup, ranks, load_weights=not steps.start)
    saved = checkpoints.load(steps.start) if steps.start else None
    if saved:
        task.load_weights(saved.weights)
    if plan.sync_batchnorm:
        log.info("Each rank's share of a batch is small, so BatchNorm's statistics are pooled over the ranks.")
    source = BatchSource(setup.loader, ranks)
    if setup.settings.feature_cache:
        source = CachedFeatures(setup.loader, ranks, task.model, setup.settings, plan.precision)
    return make_engine(task, setup.settings.for_steps(), plan, ranks, source, saved, steps), source


def _task_and_plan(setup: Setup, ranks: Ranks, *, load_weights: bool) -> tuple[TrainingTask, StepPlan]:
    def task_of_rank() -> TrainingTask:
        return make_task(setup.settings, setup.loader, setup.initial_weights.file() if load_weights else None)

    task = ranks.main_first(task_of_rank)
    return task, ranks.on_main(lambda: plain_plan(task, setup.settings.for_steps(), setup.loader.backend, ranks))


def _record_start(run: RunFolder, setup: Setup, request: TrainRequest, plan: StepPlan, step: int) -> None:
    """Write config.yaml, and wind the folder back to the checkpoint of `step`."""
    is_new = step == 0
    if is_new and run.model.exists():
        raise InputError(f"{run.path} has a model but no checkpoint to carry on from. Use another --out.")
    owned.begin_ledger(run.path)
    owned.remove(run.result_file)
    if is_new:
        for path in (run.seen_file, run.inherited_seen_file, run.copies_file):
            owned.remove(path)
    config = RunConfig(
        settings=setup.settings.public(),
        chosen=sorted(request.chosen - request.sized - NEVER_KEPT),
        sized=sorted(request.sized),
        plan=plan._asdict(),
        data_fingerprint=setup.faces.fingerprint,
        split_version=setup.fixed.split_version,
        task_version=setup.fixed.task_version,
        epochs_per_validation=setup.fixed.epochs_per_validation,
        steps_per_epoch=setup.schedule.steps_per_epoch,
        total_steps=setup.schedule.total_steps,
    )
    run.write_config(config)

    parent = setup.initial_weights.parent if is_new else None
    if parent:  # Its weights have seen its images, and scores must leave those out too.
        with owned.writing(run.inherited_seen_file) as temporary:
            SeenRecord.of(parent).save(temporary)
    copy_groups = setup.faces.copies.found_groups
    if copy_groups and not run.copies_file.exists():
        with owned.writing(run.copies_file) as temporary:
            temporary.write_bytes(copy_groups.as_bytes())
    run.rewind_metrics(step)
