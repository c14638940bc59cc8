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

import pooch
import torch

from dist_train.config import RunSettings
from dist_train.runtime.ranks import Ranks
from dist_train.training.engines import graphs
from dist_train.training.engines.ddp import DdpEngine
from dist_train.training.engines.plan import StepPlan
from dist_train.training.engines.step_check import StepCheck
from shards.common.progress import duration, log
from shards.errors import FacetrainError, InputError, one_line

GRAPH, COMPILE = "cuda_graph", "compile"  # Each is a setting, and a field of the plan.
FLAGS = {GRAPH: "--cuda-graph", COMPILE: "--compile"}
GRAPH_FROM = 500  # steps still to come; the trial takes a few seconds
COMPILE_FROM = 20 * 60  # seconds of training still to come; compiling and its check take a few minutes
CACHE = "TORCHINDUCTOR_CACHE_DIR"


class Result(NamedTuple):
    """Of a trial on one rank, or on all."""

    fault: str | None
    seconds: float = 0.0  # Of a step.


def worth_trying(settings: RunSettings, plan: StepPlan, device: torch.device, steps_left: int) -> list[str]:
    """The graph comes first. Until launches are out of the way, nobody can tell what compiling gains or would repay."""
    forced = [name for name in (GRAPH, COMPILE) if getattr(settings, name) == "on"]
    on_gpu = graphs.can_capture(device)
    obstacle = _obstacle(plan)
    if GRAPH in forced and not on_gpu:
        raise InputError("--cuda-graph on needs a GPU.")
    if forced and obstacle:
        raise InputError(f"{FLAGS[forced[0]]} on does not work {obstacle}.")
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
        self, build: Callable[[StepPlan], DdpEngine], check: StepCheck, settings: RunSettings, ranks: Ranks
    ) -> None:
        self._build, self._check, self._settings, self._ranks = build, check, settings, ranks

    def fastest_engine(self, plan: StepPlan, names: list[str], steps_left: int) -> DdpEngine:
        """The engine of the best plan that passes. It has taken trial steps, so `load` must follow."""
        with _compile_cache():
            plan = self._choose(plan, names, steps_left)
            return self._confirmed(plan, names)

    def _choose(self, plan: StepPlan, names: list[str], steps_left: int) -> StepPlan:
        self._check.prepare(plan)
        seconds = max(self._ranks.gather(self._check.seconds(self._build(plan))))
        for name in names:
            flag, forced = FLAGS[name], getattr(self._settings, name) == "on"
            if name == COMPILE and not forced and seconds * steps_left < COMPILE_FROM:
                log.info(f"Not compiling, which about {duration(seconds * steps_left)} of steps would not repay.")
                continue
            candidate = plan._replace(compile=True) if name == COMPILE else plan._replace(cuda_graph=True)
            result = self._try(candidate)
            if forced and result.fault:
                raise self._ranks.shared(FacetrainError(f"{flag} on failed its check: {result.fault}. Use {flag} off."))
            times = f"{1000 * result.seconds:.1f} ms, against {1000 * seconds:.1f}"
            if result.fault:
                log.info(f"Not using {flag}, since {result.fault}.")
            elif forced or result.seconds < seconds:
                log.info(f"{flag} matches the plain step. A step now takes {times}.")
                plan, seconds = candidate, result.seconds
            else:
                log.info(f"Not using {flag}, since it was no faster: {times}.")
        return plan

    def _try(self, plan: StepPlan) -> Result:
        def trial() -> Result:
            if plan.compile:
                log.info("Compiling, which takes a few minutes unless it has been done on this node before.")
                if fault := self._check.compile_fault(plan):
                    return Result(fault)
                self._check.prepare(plan)
            engine = self._build(plan)
            return Result(self._check.replay_fault(engine), self._check.seconds(engine))

        return self._on_every_rank(trial)

    def _confirmed(self, plan: StepPlan, tried: list[str]) -> DdpEngine:
        """The very engine that will train is checked too, since a trial that failed may have harmed the device."""
        built = []

        def trial() -> Result:
            built.append(self._build(plan))
            return Result(self._check.replay_fault(built[0], strict=False))

        if fault := self._on_every_rank(trial).fault:
            flags = " ".join(f"{FLAGS[name]} off" for name in tried)
            raise self._ranks.shared(
                FacetrainError(f"The step failed its last check: {fault}. Run again with {flags}.")
            )
        return built[0]

    def _on_every_rank(self, trial: Callable[[], Result]) -> Result:
        """The first fault of any rank, and the time of the slowest."""
        gc.collect()  # The error of an earlier trial may still hold its engine, and with that the device's memory.
        try:
            own = trial()
        except Exception as error:  # Compilers and drivers have errors of every kind.
            own = Result(one_line(error))
        results = self._ranks.gather(own)
        for rank, result in enumerate(results):
            if result.fault:
                return Result(f"on rank {rank}, {result.fault}" if len(results) > 1 else result.fault)
        return Result(None, max(result.seconds for result in results))


@contextmanager
def _compile_cache() -> Iterator[None]:
    """Keep compiled code where a requeued job finds it, in a folder for each node.

    On a shared file system, nodes that replace each other's files there get stale handles.
    """
    before = os.environ.get(CACHE)
    temporary = Path(tempfile.gettempdir())
    is_own_choice = before and temporary not in (Path(before), Path(before).parent)  # torch sets one by itself.
    root = Path(before or "") if is_own_choice else Path(pooch.os_cache("facetrain"), "compiled")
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
