"""What signals and the clock ask for. Any rank may notice that at any time; all act on it after the same step."""

import os
import signal
import threading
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
SAME_CTRL_C = 2  # seconds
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
    """Catches signals while it is entered, and lets the ranks confer about twice a second.

    Python delivers signals only to the main thread, so a run in another thread leaves them to the program.
    """

    def __init__(self, ranks: Ranks, checkpoint_seconds: float) -> None:
        self._ranks = ranks
        self._checkpoint_seconds = checkpoint_seconds
        self._mailbox = Path(os.environ[MAILBOX]) if MAILBOX in os.environ and ranks.is_main else None
        self._earlier_handlers: dict[int, Any] = {}
        self._signalled_at: float | None = None
        self._asked_at = self._saved_at = self._logged_at = self._copy_due_at = time.monotonic()
        self._may_log = False
        self._steps_unasked = 0
        self._steps_between_asking = 1

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if signal.getsignal(number) is not None:  # A handler that was set outside Python cannot be put back.
                    self._earlier_handlers[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if not self._signalled_at:
            self._signalled_at = time.monotonic()
        # A launcher passes on a Ctrl-C that the terminal has already delivered, so a quick second one is the same.
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > SAME_CTRL_C:
            raise KeyboardInterrupt

    def after_step(self) -> Due:
        """What is due now. The answer is the same on every rank."""
        self._steps_unasked += 1
        if self._steps_unasked < self._steps_between_asking:
            return Due(may_log=self._may_log)
        now = time.monotonic()
        own_share_of_elapsed = (now - self._asked_at) / self._ranks.count
        own_values = torch.tensor([*self._due_on_this_rank(now), own_share_of_elapsed])
        *votes, elapsed = self._ranks.sum(own_values, Activity.IN_STEP).tolist()
        self._steps_between_asking = min(MAX_STEPS_UNASKED, int(ASK_EVERY * self._steps_unasked / max(elapsed, 1e-6)))
        self._steps_unasked = 0
        self._asked_at = now
        due = Due._make(vote > 0 for vote in votes)
        self._may_log = due.may_log
        return due

    def _due_on_this_rank(self, now: float) -> Due:
        stop = bool(self._signalled_at or (self._mailbox and (self._mailbox / STOP).exists()))
        return Due(
            stop=stop,
            save=stop or now - self._saved_at > self._checkpoint_seconds,
            copy=self._ranks.count > 1 and self._ranks.is_main and now > self._copy_due_at,
            may_log=now - self._logged_at > SHORTEST_LOG_GAP,
            must_log=now - self._logged_at > LONGEST_LOG_GAP,
        )

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Time a copy of the state. The longer it takes, the later the next is due."""
        start = time.monotonic()
        yield
        self._copy_due_at = start + (time.monotonic() - start) / COPYING_SHARE

    def note_logging(self) -> None:
        self._logged_at = time.monotonic()
        self._may_log = False

    def note_saving(self) -> None:
        self._saved_at = time.monotonic()

    def note_saved(self, *, stopping: bool) -> None:
        """Tell the SLURM job, if there is one, that requeueing it would get somewhere."""
        if self._mailbox and self._mailbox.is_dir():
            (self._mailbox / (STOPPED if stopping else SAVED)).touch()
