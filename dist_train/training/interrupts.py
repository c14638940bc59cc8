"""What signals and the clock ask for. Any rank may notice that at any time; all act on it after the same step."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from dist_train.runtime.mailbox import MAILBOX, SAVED, STOP, STOPPED
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
ASK_EVERY = 0.5  # seconds; asking makes the ranks wait for each other
MAX_STEPS_UNASKED = 50
SHORTEST_LOG_GAP, LONGEST_LOG_GAP = 5, 60  # seconds
COPYING_SHARE = 0.005  # Of the time, at most, goes on copies of the state to keep in reserve.


class Due(NamedTuple):
    """What is to be done after a step."""

    stop: bool = False
    save: bool = False
    copy: bool = False  # The state, to host memory. If a rank is lost, no other could be had.
    may_log: bool = False
    must_log: bool = False


class Interrupts:
    """Catches signals while it is entered, and lets the ranks confer about twice a second."""

    def __init__(self, ranks: Ranks, checkpoint_seconds: float) -> None:
        self._ranks, self._checkpoint_seconds = ranks, checkpoint_seconds
        self._mailbox = Path(os.environ[MAILBOX]) if MAILBOX in os.environ and ranks.is_main else None
        self._signalled: float | None = None
        self._asked_at = self._saved_at = self._logged_at = self._copy_at = time.monotonic()
        self._may_log = False
        self._steps, self._interval = 0, 1

    def __enter__(self) -> "Interrupts":
        self._handlers: dict[int, Any] = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        # A launcher passes on a Ctrl-C that the terminal has already delivered, so a quick second one is the same.
        if number == signal.SIGINT and self._signalled and time.monotonic() - self._signalled > 2:
            raise KeyboardInterrupt
        self._signalled = self._signalled or time.monotonic()

    def after_step(self) -> Due:
        """The same answer on every rank."""
        self._steps += 1
        if self._steps < self._interval:
            return Due(may_log=self._may_log)
        now = time.monotonic()
        stop = bool(self._signalled or (self._mailbox and (self._mailbox / STOP).exists()))
        own = Due(
            stop=stop,
            save=stop or now - self._saved_at > self._checkpoint_seconds,
            copy=self._ranks.count > 1 and self._ranks.is_main and now > self._copy_at,
            may_log=now - self._logged_at > SHORTEST_LOG_GAP,
            must_log=now - self._logged_at > LONGEST_LOG_GAP,
        )
        mean_elapsed = (now - self._asked_at) / self._ranks.count
        *votes, elapsed = self._ranks.sum(torch.tensor([*own, mean_elapsed]), Activity.IN_STEP).tolist()
        self._interval = min(MAX_STEPS_UNASKED, int(ASK_EVERY * self._steps / max(elapsed, 1e-6)))
        self._steps, self._asked_at = 0, now
        due = Due._make(vote > 0 for vote in votes)
        self._may_log = due.may_log
        return due

    def logging(self) -> None:
        self._logged_at, self._may_log = time.monotonic(), False

    @contextmanager
    def copying(self) -> Iterator[None]:
        """The longer a copy of the state takes, the later the next is due."""
        began = time.monotonic()
        yield
        self._copy_at = began + (time.monotonic() - began) / COPYING_SHARE

    def saving(self) -> None:
        self._saved_at = time.monotonic()

    def saved(self, *, stopping: bool) -> None:
        """Tell the SLURM job, if there is one, that requeueing it would get somewhere."""
        if self._mailbox and self._mailbox.is_dir():
            (self._mailbox / (STOPPED if stopping else SAVED)).touch()
