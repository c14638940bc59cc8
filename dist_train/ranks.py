"""The processes of one job: starting them as one group, and keeping them of one mind."""

import logging
import os
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list
from torch import distributed

from dist_train.hardware import tune
from shards.errors import Failure, InputError
from shards.progress import log
from shards.workers import cores_of_rank

T = TypeVar("T")


class Ranks:
    def __init__(self) -> None:
        expected, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        on_cpu = not torch.cuda.is_available() or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
        if not on_cpu and local > torch.cuda.device_count():
            raise InputError(
                f"{local} processes were started on a machine with {torch.cuda.device_count()} GPU(s). "
                "Lower --num_processes, or hide the GPUs (CUDA_VISIBLE_DEVICES=) to use the CPU."
            )
        # We set DeepSpeed up ourselves, from the recipe. Accelerate would change its clipping and its optimizer.
        self.launched_for_deepspeed = os.environ.pop("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
        # Unless it is told that there is no GPU, Accelerate starts independent copies, each the "main" one.
        state = PartialState(cpu=on_cpu)
        self.rank: int = state.process_index
        self.count: int = state.num_processes
        self.device: torch.device = state.device
        self.is_main = self.rank == 0
        self.cores = cores_of_rank()
        if self.count != expected:
            raise InputError(
                f"WORLD_SIZE is {expected}, but {self.count} process(es) joined this job. "
                "Start it with `accelerate launch --config_file launch/NAME.yaml`, or unset WORLD_SIZE."
            )
        if self.count > 1 or "ACCELERATE_MIXED_PRECISION" in os.environ:
            torch.set_num_threads(self.cores)  # The launcher leaves each process one thread, even a lone one.
        tune(self.device)
        if not self.is_main:
            log.setLevel(logging.WARNING)

    def decide(self, action: Callable[[], T]) -> T:
        """Run `action` on the main rank alone. Every rank waits for it, and gets its result or its failure."""
        if self.count == 1:
            return action()
        result = failure = None
        if self.is_main:
            try:
                result = action()
            except Failure as error:
                failure = error
        result, failure = broadcast_object_list([result, failure])
        if failure:
            raise self.shared(failure)
        return cast(T, result)

    def main_first(self, action: Callable[[], T]) -> T:
        """Run `action` everywhere, but first on the main rank, so that it downloads or complains only once."""
        results: list[T] = []
        self.decide(lambda: results.append(action()))
        return results[0] if results else action()

    def shared(self, failure: Failure) -> Failure:
        """A failure that every rank has met. The main one reports it before any other can end the job."""
        if self.count == 1:
            return failure
        if self.is_main:
            log.error(failure)
        self.sum(torch.zeros(1))
        return type(failure)()

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.count == 1:
            return values.cpu()
        values = values.to(self.device, copy=True)
        distributed.all_reduce(values)
        return values.cpu()

    def close(self, *, together: bool) -> None:
        """A rank that fails alone must not wait for the others, which may be waiting for it."""
        if together and distributed.is_initialized():
            distributed.destroy_process_group()
        AcceleratorState._reset_state(reset_partial_state=True)  # Another run in this process may differ in precision.
