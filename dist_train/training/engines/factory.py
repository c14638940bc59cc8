"""Building the engine that a plan describes."""

import os
from collections.abc import Callable
from functools import partial

from torch import distributed

from dist_train.config.training import StepSettings
from dist_train.data.batches import Batch
from dist_train.runtime.hardware import precision_for
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity
from dist_train.tasks.task import TrainingTask
from dist_train.training.engines import speedups
from dist_train.training.engines.base import Engine, EngineState
from dist_train.training.engines.ddp import DdpEngine
from dist_train.training.engines.plan import StepPlan
from dist_train.training.engines.step_check import StepCheck
from dist_train.training.sources import BatchSource


def make_engine(
    task: TrainingTask,
    settings: StepSettings,
    plan: StepPlan,
    ranks: Ranks,
    source: BatchSource,
    state: EngineState | None,
    steps: range,
) -> Engine:
    """Build the engine for the `steps` still to come, from the task's weights and any `state` of their checkpoint.

    The engine's own plan also has the speed-ups that passed their trials.
    """
    names = ranks.on_main(lambda: speedups.worth_trying(settings, plan, ranks.device, len(steps)))
    precision_for(plan.precision, task, ranks.device)  # This rank's GPU may be older than the main one's.
    if plan.sync_batchnorm:
        task.model.synchronise_batchnorm()
    ranks.barrier()  # One rank may have been filling a feature cache for longer than the devices' own group would wait.

    if plan.zero:
        os.environ["DS_ACCELERATOR"] = ranks.device.type
        from dist_train.training.engines.zero import ZeroEngine

        zero_engine = ZeroEngine(task, settings, plan, ranks)
        if state:
            (example,) = _first_batches(source, steps, 1, ranks)
            zero_engine.load_optimizer(state, example)
        return zero_engine

    if not state:
        _take_main_ranks_weights(task, ranks)
        state = EngineState(task.weights(), {}, {})
    if names:
        state = state.snapshot()
        example, probe = _first_batches(source, steps, 2, ranks)
        build: Callable[[StepPlan], DdpEngine] = partial(DdpEngine, task, settings, ranks=ranks, example=example)
        search = speedups.SpeedupSearch(build, StepCheck(build, state, task.inputs(probe)), settings, ranks)
        engine = search.fastest_engine(plan, names, len(steps))
    else:
        engine = DdpEngine(task, settings, plan, ranks)
    engine.load(state)
    return engine


def _first_batches(source: BatchSource, steps: range, count: int, ranks: Ranks) -> list[Batch]:
    with ranks.doing(Activity.LOADING):
        return list(source.steps(steps.start, steps.start + count))


def _take_main_ranks_weights(task: TrainingTask, ranks: Ranks) -> None:
    """Nodes may hold other copies of a weights file, or draw random numbers otherwise."""
    if ranks.count > 1:
        task.to(ranks.device)
        with ranks.doing(Activity.IN_STEP):  # The GPUs' first collective, which is where a broken link shows.
            for value in task.weights().values():
                distributed.broadcast(value, 0)
            value.cpu()  # Waits for the device.
