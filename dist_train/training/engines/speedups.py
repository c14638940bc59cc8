"""Choosing whether to capture the step as a graph, and whether to compile it.

Each rank tries a speed-up by itself, and then all compare notes. It is kept only if it matches the plain step on every
rank, and is faster on the slowest.
"""

import gc
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from dist_train.config.training import StepSettings
from dist_train.runtime.ranks import Ranks
from dist_train.training.engines import graphs
from dist_train.training.engines.ddp import DdpEngine
from dist_train.training.engines.plan import StepPlan
from dist_train.training.engines.step_check import StepCheck
from shards.common.downloads import cache_folder
from shards.common.progress import duration, log
from shards.errors import FacetrainError, InputError, as_flag, one_line

GRAPH, COMPILE = "cuda_graph", "compile"  # Each is a setting, and a field of the plan.
GRAPH_FROM = 500  # steps still to come; the trial takes a few seconds
COMPILE_FROM = 20 * 60  # seconds of training still to come; compiling and its check take a few minutes
CACHE = "TORCHINDUCTOR_CACHE_DIR"


class TrialResult(NamedTuple):
    """What a trial of a speed-up has shown, on one rank or on all."""

    fault: str | None
    seconds: float = 0.0  # Of a step.


def worth_trying(settings: StepSettings, plan: StepPlan, device: torch.device, steps_left: int) -> list[str]:
    """The names of the speed-ups to try, in order.

    The graph comes first. Until launches are out of the way, nobody can tell what compiling gains or would repay.
    """
    forced = [name for name in (GRAPH, COMPILE) if getattr(settings, name) == "on"]
    on_gpu = graphs.can_capture(device)
    obstacle = _obstacle(plan)
    if GRAPH in forced and not on_gpu:
        raise InputError("--cuda-graph on needs a GPU.")
    if forced and obstacle:
        raise InputError(f"{as_flag(forced[0])} on does not work {obstacle}.")
    if not on_gpu or steps_left < GRAPH_FROM:  # On a CPU, a choice by the clock would cost bit-for-bit resuming.
        return forced if steps_left > 0 else []
    wanted = [name for name in (GRAPH, COMPILE) if getattr(settings, name) != "off"]
    if wanted and obstacle:
        log.warning(f"Steps are neither captured nor compiled, since that does not work {obstacle}.")
        return []
    return wanted


def _obstacle(plan: StepPlan) -> str | None:
    if plan.zero:
        return "under DeepSpeed; --engine ddp is faster where the model fits"
    if plan.precision == "fp16":
        return "in fp16"
    if plan.sync_batchnorm:
        return "with SyncBatchNorm; give each rank 8 or more images a pass"
    return None


class SpeedupSearch:
    """Tries speed-ups on top of a plan. Every rank must make the same calls."""

    def __init__(
        self, build: Callable[[StepPlan], DdpEngine], check: StepCheck, settings: StepSettings, ranks: Ranks
    ) -> None:
        self._build = build
        self._check = check
        self._settings = settings
        self._ranks = ranks

    def fastest_engine(self, plan: StepPlan, names: list[str], steps_left: int) -> DdpEngine:
        """The engine of the best plan that passes. It has taken trial steps, so `load` must follow."""
        with _compile_cache():
            plan = self._choose(plan, names, steps_left)
            return self._confirmed(plan, names)

    def _choose(self, plan: StepPlan, names: list[str], steps_left: int) -> StepPlan:
        self._check.prepare(plan)
        seconds = max(self._ranks.gather(self._check.seconds(self._build(plan))))
        for name in names:
            is_forced = getattr(self._settings, name) == "on"
            if name == COMPILE and not is_forced and seconds * steps_left < COMPILE_FROM:
                log.info(f"Not compiling, which about {duration(seconds * steps_left)} of steps would not repay.")
                continue
            candidate = plan._replace(compile=True) if name == COMPILE else plan._replace(cuda_graph=True)
            result = self._try(candidate)
            if self._accepts(as_flag(name), result, seconds, is_forced=is_forced):
                plan = candidate
                seconds = result.seconds
        return plan

    def _accepts(self, flag: str, result: TrialResult, seconds_before: float, *, is_forced: bool) -> bool:
        """Decide on a speed-up that has been tried, and say why."""
        if result.fault and is_forced:
            message = f"{flag} on failed its check: {result.fault}. Use {flag} off."
            raise self._ranks.reported_once(FacetrainError(message))
        if result.fault:
            log.info(f"Not using {flag}, since {result.fault}.")
            return False
        times = f"{1000 * result.seconds:.1f} ms, against {1000 * seconds_before:.1f}"
        if not is_forced and result.seconds >= seconds_before:
            log.info(f"Not using {flag}, since it was no faster: {times}.")
            return False
        log.info(f"{flag} matches the plain step. A step now takes {times}.")
        return True

    def _try(self, plan: StepPlan) -> TrialResult:
        def trial() -> TrialResult:
            if plan.compile:
                log.info("Compiling, which takes a few minutes unless it has been done on this node before.")
                if fault := self._check.compile_fault(plan):
                    return TrialResult(fault)
                self._check.prepare(plan)
            engine = self._build(plan)
            return TrialResult(self._check.replay_fault(engine), self._check.seconds(engine))

        return self._on_every_rank(trial)

    def _confirmed(self, plan: StepPlan, tried: list[str]) -> DdpEngine:
        """The very engine that will train is checked too, since a trial that failed may have harmed the device."""
        built = []

        def trial() -> TrialResult:
            built.append(self._build(plan))
            return TrialResult(self._check.replay_fault(built[0], strict=False))

        if fault := self._on_every_rank(trial).fault:
            flags = " ".join(f"{as_flag(name)} off" for name in tried)
            raise self._ranks.reported_once(
                FacetrainError(f"The step failed its last check: {fault}. Run again with {flags}.")
            )
        return built[0]

    def _on_every_rank(self, trial: Callable[[], TrialResult]) -> TrialResult:
        """The first fault of any rank, and the time of the slowest."""
        gc.collect()  # The error of an earlier trial may still hold its engine, and with that the device's memory.
        try:
            own = trial()
        except Exception as error:  # Compilers and drivers have errors of every kind.
            own = TrialResult(one_line(error))
        results = self._ranks.gather(own)
        for rank, result in enumerate(results):
            if result.fault:
                return TrialResult(f"on rank {rank}, {result.fault}" if len(results) > 1 else result.fault)
        return TrialResult(None, max(result.seconds for result in results))


@contextmanager
def _compile_cache() -> Iterator[None]:
    """Keep compiled code where a requeued job finds it, in a folder for each node.

    On a shared file system, nodes that replace each other's files there get stale handles.
    """
    before = os.environ.get(CACHE)
    temporary = Path(tempfile.gettempdir())
    root = cache_folder() / "compiled"
    if before and temporary not in (Path(before), Path(before).parent):  # There, torch sets one by itself.
        root = Path(before)
    folder = root / socket.gethostname()
    with suppress(OSError):  # With a read-only home folder, torch's default stays.
        folder.mkdir(parents=True, exist_ok=True)
        os.environ[CACHE] = str(folder)
    try:
        yield
    finally:
        os.environ.pop(CACHE, None)
        if before:
            os.environ[CACHE] = before
