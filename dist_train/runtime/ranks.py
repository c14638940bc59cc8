"""The processes of one job, and the collectives by which they agree."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import distributed

from dist_train.runtime.process import is_command_line
from dist_train.runtime.watchdog import Activity, Watchdog, exit_soon
from shards.common.progress import log
from shards.common.workers import cores_of_rank
from shards.errors import FacetrainError, wrong_paths_as_input_errors


@dataclass
class Ranks:
    """This process's place in its job. `join_ranks` makes one, and every rank must then make the same calls on it.

    The collectives run on the CPU, in a group that has no time limit. A rank may therefore wait for slow work on
    another for as long as that takes, and it is the watchdog that notices a rank that has stopped.
    """

    rank: int
    count: int
    device: torch.device
    group: Any = None  # The gloo group of all ranks, if there are several.
    watchdog: Watchdog | None = None
    launched_for_deepspeed: bool = False
    cores: int = field(default_factory=cores_of_rank)
    exit_timer: threading.Timer | None = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def doing(self, activity: Activity) -> AbstractContextManager[None]:
        """Tell the watchdog what this rank waits for during the block."""
        return self.watchdog.doing(activity) if self.watchdog else nullcontext()

    def end_soon(self, error: FacetrainError) -> None:
        """Make a job exit with `error` even if saving and tidying up hang, as they do when its own disk has stalled.

        A lone process that is not our command line belongs to the user, and is never ended.
        """
        if self.watchdog:
            self.watchdog.fail(error)
        if is_command_line():
            self.exit_timer = exit_soon(error)

    def on_main[T](self, action: Callable[[], T]) -> T:
        """Run `action` on the main rank alone. Every rank waits for it, and gets its result or its error."""
        if self.count == 1:
            return action()
        result, error = None, None
        if self.is_main:
            try:
                with wrong_paths_as_input_errors():
                    result = action()
            except FacetrainError as raised:
                error = raised
        message: list[Any] = [result, error]
        with self.doing(Activity.IDLE):
            distributed.broadcast_object_list(message, group=self.group)
        result, error = message
        if error:
            raise self.reported_once(error)
        return cast(T, result)

    def main_first[T](self, action: Callable[[], T]) -> T:
        """Run `action` everywhere, but first on the main rank, so that it downloads or complains only once."""
        return self.following_main(lambda _: action(), None, lambda _: None)

    def following_main[C, T](self, make: Callable[[C], T], wanted: C, choice_in: Callable[[T], C]) -> T:
        """The main rank makes something as `wanted`. The others then follow the `choice_in` what it made."""
        made_on_main: list[T] = []

        def lead() -> C:
            made_on_main.append(make(wanted))
            return choice_in(made_on_main[0])

        choice = self.on_main(lead)
        return made_on_main[0] if self.is_main else make(choice)

    def reported_once(self, error: FacetrainError) -> FacetrainError:
        """For an error that every rank is about to raise. The main rank logs it before any other can end the job."""
        if self.count > 1:
            if self.is_main:
                log.error(error)
            self.barrier()
            error.is_reported = True
        return error

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            with self.doing(Activity.IDLE):
                distributed.all_gather_object(values, value, group=self.group)
        return values

    def barrier(self) -> None:
        """Wait until every rank is here."""
        self.sum(torch.zeros(1))

    def sum(self, values: torch.Tensor, activity: Activity = Activity.IDLE) -> torch.Tensor:
        """The sum over the ranks, on the host."""
        values = values.to("cpu", copy=self.count > 1)
        if self.count > 1:
            with self.doing(activity):
                distributed.all_reduce(values, group=self.group)
        return values
