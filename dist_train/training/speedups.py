"""Compiling the model with its loss, and capturing the step. Each is kept only if it matches the plain step."""

import os
from collections.abc import Callable
from contextlib import closing

import pooch
import torch

from dist_train.training.ddp import DdpEngine
from dist_train.training.engine import Engine
from dist_train.training.graphs import Graphed, leave_graph
from dist_train.training.sources import Source
from dist_train.training.trial import Trial
from shards.errors import Failure, InputError
from shards.progress import log

COMPILE_FROM = 15 * 60  # seconds of training still to come; compiling takes a minute or two
GRAPH_FROM = 200  # steps still to come; the trials take about twenty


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
        for name in ("compile", "cuda_graph")
        if (how := getattr(settings, name)) == "on" or (how == "auto" and automatic)
    }
    if not wanted or step >= total_steps or not isinstance(engine, DdpEngine):
        return []

    with closing(source.steps(step, step + 2)) as batches:
        first, second = batches
    trial, kept = Trial(engine, second), []
    plain, seconds = trial.step(), trial.seconds()

    def attempt(name: str, start: Callable[[], None], leave: Callable[[], None]) -> None:
        nonlocal seconds
        flag, forced = f"--{name.replace('_', '-')}", wanted[name] == "on"
        try:
            start()
            fault, now = trial.fault(plain, trial.step()), trial.seconds()
        except Exception as error:  # Compilers and drivers have errors of every kind.
            if ranks.count > 1:
                raise
            fault, now = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", seconds
        if forced and ranks.sum(torch.tensor(float(bool(fault)))):
            raise ranks.shared(Failure(f"{flag} on failed its check: {fault or 'on another rank'}. Use {flag} off."))
        if fault or (now >= seconds and not forced):
            log.warning(f"Not using {flag}, since {fault or 'it was no faster'}.")
            leave()
        else:
            log.info(f"{flag} matches the plain step. A step now takes {1000 * now:.1f} ms, not {1000 * seconds:.1f}.")
            kept.append(name)
            seconds = now

    def compile_() -> None:
        log.info("Compiling, which takes a minute or two unless it has been done before.")
        # torch's own default is under /tmp, which a job loses when it is requeued to another node.
        if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(pooch.os_cache("facetrain") / "compiled")
        engine.forward = torch.compile(engine.plain_forward, dynamic=False, options={"fallback_random": True})

    def graph() -> None:
        engine.update = Graphed(engine, first)

    if "compile" in wanted and (wanted["compile"] == "on" or seconds * (total_steps - step) >= COMPILE_FROM):
        attempt("compile", compile_, lambda: setattr(engine, "forward", engine.plain_forward))
    if "cuda_graph" in wanted:
        attempt("cuda_graph", graph, lambda: leave_graph(engine))
    trial.undo()
    return kept
