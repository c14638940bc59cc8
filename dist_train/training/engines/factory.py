"""Building the engine that a plan describes."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial

from torch import distributed

from dist_train.config import RunSettings
from dist_train.runtime.hardware import precision_for
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity
from dist_train.tasks.task import Task
from dist_train.training.engines import speedups
from dist_train.training.engines.base import Engine, EngineState
from dist_train.training.engines.ddp import DdpEngine
from dist_train.training.engines.plan import StepPlan
from dist_train.training.engines.step_check import StepCheck
from dist_train.training.sources import BatchSource


def make_engine(
    task: Task,
    settings: RunSettings,
    plan: StepPlan,
    ranks: Ranks,
    source: BatchSource,
    state: EngineState | None,
    steps: range,
) -> Engine:
    """For the `steps` still to come, from the task's weights and the `state` of their checkpoint, if they have one.

    The engine's own plan also has the speed-ups that passed their trials.
    """
    names = ranks.on_main(lambda: speedups.worth_trying(settings, plan, ranks.device, len(steps)))
    precision_for(plan.precision, task, ranks.device)  # This rank's GPU may be older than the main one's.
    if plan.sync_batchnorm:
        task.model.synchronise_batchnorm()
    ranks.meet()  # One rank may have been filling a feature cache for longer than the devices' own group would wait.
    if plan.zero:
        os.environ["DS_ACCELERATOR"] = ranks.device.type
        from dist_train.training.engines.zero import ZeroEngine

        return ZeroEngine(task, settings, plan, ranks, state)
    if not state:
        _take_main_ranks_weights(task, ranks)
        state = EngineState(task.weights(), {}, {})
    if names:
        state = state.snapshot()
        with closing(source.steps(steps.start, steps.start + 2)) as batches:
            example, probe = batches
        build: Callable[[StepPlan], DdpEngine] = partial(DdpEngine, task, settings, ranks=ranks, example=example)
        trials = speedups.SpeedupSearch(build, StepCheck(build, state, probe), settings, ranks)
        engine = trials.fastest_engine(plan, names, len(steps))
    else:
        engine = DdpEngine(task, settings, plan, ranks)
    engine.load(state)
    return engine


def _take_main_ranks_weights(task: Task, ranks: Ranks) -> None:
    """Nodes may hold other copies of a weights file, or draw random numbers otherwise."""
    if ranks.count > 1:
        task.to(ranks.device)
        with ranks.doing(Activity.IN_STEP):  # The GPUs' first collective, which is where a broken link shows.
            for value in task.weights().values():
                distributed.broadcast(value, 0)
            value.cpu()  # Waits for the device.
