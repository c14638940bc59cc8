"""Joining the processes that a launcher has started into one job, and parting again."""

import atexit
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from accelerate import PartialState
from torch import distributed

from dist_train.runtime.hardware import default_device, tuned_for, uses_cuda
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import FOREVER, Activity, Watchdog
from shards.common.progress import log
from shards.errors import FacetrainError, InputError, wrong_paths_as_input_errors

_PEER_IS_GONE = re.compile("Connection (closed|reset) by peer")  # gloo has no error class for it.
# The gloo group for each default group. Groups last as long as the process, since the ranks cannot safely meet at the
# same address twice, and a script may make several calls.
_host_groups: dict[Any, Any] = {}


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Join the job's other processes, if there are any, and set this one up for its device."""
    expected = int(os.environ.get("WORLD_SIZE", 1))
    on_gpu = uses_cuda()
    if on_gpu:
        _check_gpu_count()
    # We set DeepSpeed up ourselves, from the recipe. Accelerate would change its clipping and its optimizer.
    for_deepspeed = os.environ.pop("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"

    with ExitStack() as stack:
        watchdog = _start_watchdog(expected)
        if watchdog:
            stack.callback(watchdog.close)
        with watchdog.doing(Activity.IN_STEP) if watchdog else nullcontext():
            state = stack.enter_context(_accelerate_state(on_gpu))
            group = _host_group() if state.num_processes > 1 else None
        if state.num_processes != expected:
            raise InputError(
                f"WORLD_SIZE is {expected}, but {state.num_processes} process(es) joined this job. "
                "Start it with `accelerate launch --config_file launch/NAME.yaml`, or unset WORLD_SIZE."
            )
        # For a lone process Accelerate names no GPU, and the user may have made any of them the current one.
        device = default_device() if state.device.type == "cuda" and state.device.index is None else state.device
        ranks = Ranks(state.process_index, state.num_processes, device, group, watchdog, for_deepspeed)
        stack.enter_context(tuned_for(ranks.device))
        if ranks.count > 1 or "ACCELERATE_MIXED_PRECISION" in os.environ:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(ranks.cores)  # The launcher leaves each process one thread, even a lone one.
        if not ranks.is_main:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.WARNING)
        if on_gpu:
            _warn_of_idle_gpus(ranks)
        with _ending_together(ranks), wrong_paths_as_input_errors():
            yield ranks


def _ranks_on_this_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _check_gpu_count() -> None:
    if _ranks_on_this_node() > torch.cuda.device_count():
        raise InputError(
            f"{_ranks_on_this_node()} processes were started on a machine with {torch.cuda.device_count()} GPU(s). "
            "Lower --num_processes, or hide the GPUs (CUDA_VISIBLE_DEVICES=) to use the CPU."
        )


def _warn_of_idle_gpus(ranks: Ranks) -> None:
    gpus = torch.cuda.device_count()
    if ranks.is_main and _ranks_on_this_node() < gpus:
        log.warning(
            f"Only {_ranks_on_this_node()} of this machine's {gpus} GPUs will be used. For all of them: "
            f"accelerate launch --num_processes {gpus} -m dist_train COMMAND ..."
        )


def _start_watchdog(count: int) -> Watchdog | None:
    if count == 1 or not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return None
    if distributed.is_initialized():  # Since the last call, the script may have kept some ranks busy for any time.
        distributed.barrier(_host_group())
    return Watchdog(int(os.environ["RANK"]), count)


def _host_group() -> Any:
    world = distributed.group.WORLD
    if world not in _host_groups:
        _host_groups[world] = distributed.new_group(backend="gloo", timeout=FOREVER)
    return _host_groups[world]


@contextmanager
def _accelerate_state(on_gpu: bool) -> Iterator[Any]:
    """Accelerate's view of the job. It is one object for the process, so ours is dropped afterwards."""
    is_users = bool(PartialState._shared_state)
    had_group = distributed.is_initialized()
    try:
        # Unless it is told that there is no GPU, Accelerate starts independent copies, each the "main" one.
        state = PartialState(cpu=not on_gpu)
        if distributed.is_initialized() and not had_group:
            atexit.register(_destroy_groups)
        yield state
    finally:
        if not is_users:
            PartialState._reset_state()


def _destroy_groups() -> None:
    _host_groups.clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def _ending_together(ranks: Ranks) -> Iterator[None]:
    """A rank that fails alone must not wait for the others, which may be waiting for it."""
    try:
        yield
    except FacetrainError as error:
        if ranks.watchdog and not error.is_reported:
            ranks.watchdog.fail(error)
        raise
    except RuntimeError as error:
        if ranks.watchdog:
            ranks.watchdog.yield_to_ending()
            if _PEER_IS_GONE.search(str(error)):
                raise FacetrainError("Another rank has ended. The same command carries on.") from None
        raise
    finally:
        if ranks.exit_timer:
            ranks.exit_timer.cancel()
