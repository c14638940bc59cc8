"""Compiling the model with its loss, and capturing the step. Each is kept only if it matches the plain step."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import pooch
import torch

from dist_train.data.feed import Batch
from dist_train.training.ddp import DdpEngine
from dist_train.training.engine import Engine
from dist_train.training.graphs import Graphed, leave_graph
from dist_train.training.sources import Source
from dist_train.training.trial import Trial
from shards.errors import Failure, InputError
from shards.progress import log

GRAPH, COMPILE, CACHE = "cuda_graph", "compile", "TORCHINDUCTOR_CACHE_DIR"
COMPILE_FROM = 15 * 60  # seconds of training still to come; compiling takes a minute or two
GRAPH_FROM = 2_000  # steps still to come; the trials take a few seconds


def speed_up(engine: Engine, source: Source, step: int, total_steps: int) -> list[str]:
    """Returns the names of those that are now in use. The weights and the optimizer are left as they were."""
    settings, ranks = engine.settings, engine.ranks
    can_compile = isinstance(engine, DdpEngine) and engine.precision != "fp16"
    can_graph = can_compile and ranks.count == 1 and ranks.device.type == "cuda"
    if settings.compile == "on" and not can_compile:
        raise InputError("--compile on needs --engine ddp, in bf16 or fp32.")
    if settings.cuda_graph == "on" and not can_graph:
        raise InputError("--cuda-graph on needs one process on a GPU, without DeepSpeed, in bf16 or fp32.")
    # On a CPU, a choice by the clock would cost bit-for-bit resuming. Among several ranks, a failed trial may hang.
    automatic = can_graph and total_steps - step >= GRAPH_FROM
    wanted = {
        name: how
        for name in (GRAPH, COMPILE)
        if (how := getattr(settings, name)) == "on" or (how == "auto" and automatic)
    }
    if not wanted or step >= total_steps or not isinstance(engine, DdpEngine):
        return []

    with closing(source.steps(step, step + 2)) as batches:
        first, second = batches
    trial, kept = Trial(engine, second), list[str]()
    plain, seconds = trial.step(), trial.seconds()

    # The graph comes first. Until launches are out of the way, nobody can tell what compiling gains or would repay.
    for name in (name for name in (GRAPH, COMPILE) if name in wanted):
        flag, forced = f"--{name.replace('_', '-')}", wanted[name] == "on"
        if name == COMPILE and not forced and seconds * (total_steps - step) < COMPILE_FROM:
            continue
        try:
            _use(engine, [*kept, name], first)
            fault, now = trial.fault(plain, trial.step(), compiled=name == COMPILE), trial.seconds()
        except Exception as error:  # Compilers and drivers have errors of every kind.
            if ranks.count > 1:
                raise
            fault, now = _brief(error), seconds
        if forced and ranks.sum(torch.tensor(float(bool(fault)))):
            raise ranks.shared(Failure(f"{flag} on failed its check: {fault or 'on another rank'}. Use {flag} off."))
        if forced or (not fault and now < seconds):
            log.info(f"{flag} matches the plain step. A step now takes {1000 * now:.1f} ms, not {1000 * seconds:.1f}.")
            kept, seconds = [*kept, name], now
            continue
        log.warning(f"Not using {flag}, since {fault or 'it was no faster'}.")
        try:
            _use(engine, kept, first)
            fault = trial.fault(plain, trial.step())
        except Exception as error:
            fault = _brief(error)
        if fault:
            raise Failure(f"Trying {flag} left the device unfit ({fault}). Run the same command with {flag} off.")
    trial.undo()
    return kept


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _use(engine: DdpEngine, names: list[str], batch: Batch) -> None:
    leave_graph(engine)
    engine.forward = engine.plain_forward
    if COMPILE in names:
        log.info("Compiling, which takes a minute or two unless it has been done before.")
        cache = Path(os.environ.get(CACHE, tempfile.gettempdir()))
        if Path(tempfile.gettempdir()) in (cache, cache.parent):  # torch's default, which a requeued job would lose.
            os.environ[CACHE] = str(pooch.os_cache("facetrain") / "compiled")
        engine.forward = torch.compile(engine.plain_forward, dynamic=False, options={"fallback_random": True})
    if GRAPH in names:
        engine.update = Graphed(engine, batch)
