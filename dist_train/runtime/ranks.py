"""The processes of one job: starting them as one group, and keeping them of one mind."""

import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypeVar, cast

import torch
from accelerate import PartialState
from torch import distributed

from dist_train.runtime.hardware import tune, uses_cuda
from dist_train.runtime.watchdog import FOREVER, Activity, Watchdog, exit_soon
from shards.common.progress import log
from shards.common.workers import cores_of_rank
from shards.errors import FacetrainError, InputError

T = TypeVar("T")
C = TypeVar("C")
_PEER_IS_GONE = re.compile("Connection (closed|reset) by peer")  # gloo has no error class for it.


class Ranks:
    """This process's place among those of its job, and the collectives by which they agree. Use it in a `with`.

    Those collectives run on the CPU, in a group that has no time limit. A rank may therefore wait for slow work on
    another for as long as that takes, and it is the watchdog that notices a rank that has stopped.
    """

    def __init__(self) -> None:
        expected, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        on_cpu = not uses_cuda()
        if not on_cpu and local > torch.cuda.device_count():
            raise InputError(
                f"{local} processes were started on a machine with {torch.cuda.device_count()} GPU(s). "
                "Lower --num_processes, or hide the GPUs (CUDA_VISIBLE_DEVICES=) to use the CPU."
            )
        is_launched = expected > 1 and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        self.watchdog = Watchdog(int(os.environ["RANK"]), expected) if is_launched else None
        # We set DeepSpeed up ourselves, from the recipe. Accelerate would change its clipping and its optimizer.
        self.launched_for_deepspeed = os.environ.pop("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"
        # Unless it is told that there is no GPU, Accelerate starts independent copies, each the "main" one.
        with self.doing(Activity.IN_STEP):
            state = PartialState(cpu=on_cpu)
            self._group: Any = (
                distributed.new_group(backend="gloo", timeout=FOREVER) if state.num_processes > 1 else None
            )
        self.rank: int = state.process_index
        self.count: int = state.num_processes
        self.device: torch.device = state.device
        self.is_main = self.rank == 0
        self.cores = cores_of_rank()
        self._deadline: threading.Timer | None = None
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
        if not on_cpu and local < torch.cuda.device_count() and self.is_main:
            log.warning(
                f"Only {local} of this machine's {torch.cuda.device_count()} GPUs will be used. For all of them: "
                f"accelerate launch --num_processes {torch.cuda.device_count()} -m dist_train COMMAND ..."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """A rank that fails alone must not wait for the others, which may be waiting for it."""
        if self._deadline:
            self._deadline.cancel()
        if self.watchdog:
            if isinstance(error, FacetrainError) and str(
                error
            ):  # One that all ranks have met has been reported already.
                self.watchdog.fail(error)
            if isinstance(error, RuntimeError):
                self.watchdog.yield_to_ending()
                if _PEER_IS_GONE.search(str(error)):
                    self.watchdog.close()
                    raise FacetrainError("Another rank has ended. The same command carries on.") from None
            self.watchdog.close()
        if error is None and distributed.is_initialized():
            distributed.destroy_process_group()
        PartialState._reset_state()  # Another job in this process may use another device.

    def end_soon(self, failure: FacetrainError) -> None:
        """Exit with `failure` even if saving and tidying up hang, as they do when the run's own disk has stalled."""
        if self.watchdog:
            self.watchdog.fail(failure)
        self._deadline = exit_soon(failure)

    def doing(self, activity: Activity) -> AbstractContextManager[None]:
        """Tell the watchdog what this rank waits for during the block."""
        return self.watchdog.doing(activity) if self.watchdog else nullcontext()

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on the main rank alone. Every rank waits for it, and gets its result or its failure."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = action()
            except FacetrainError as error:
                outcome[1] = error
        with self.doing(Activity.IDLE):
            distributed.broadcast_object_list(outcome, group=self._group)
        result, failure = outcome
        if failure:
            raise self.shared(failure)
        return cast(T, result)

    def main_first(self, action: Callable[[], T]) -> T:
        """Run `action` everywhere, but first on the main rank, so that it downloads or complains only once."""
        return self.following_main(lambda _: action(), None, lambda _: None)

    def following_main(self, make: Callable[[C], T], wanted: C, chosen: Callable[[T], C]) -> T:
        """The main rank makes something as `wanted`. The others then make theirs with what it has `chosen`."""
        made: list[T] = []

        def lead() -> C:
            made.append(make(wanted))
            return chosen(made[0])

        choice = self.on_main(lead)
        return made[0] if made else make(choice)

    def shared(self, failure: FacetrainError) -> FacetrainError:
        """A failure that every rank has met. The main one reports it before any other can end the job."""
        if self.count == 1:
            return failure
        if self.is_main:
            log.error(failure)
        self.meet()
        return type(failure)()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            with self.doing(Activity.IDLE):
                distributed.all_gather_object(values, value, group=self._group)
        return values

    def meet(self) -> None:
        """Wait until every rank is here."""
        self.sum(torch.zeros(1))

    def sum(self, values: torch.Tensor, activity: Activity = Activity.IDLE) -> torch.Tensor:
        """The sum over the ranks, on the host."""
        values = values.to("cpu", copy=self.count > 1)
        if self.count > 1:
            with self.doing(activity):
                distributed.all_reduce(values, group=self._group)
        return values
