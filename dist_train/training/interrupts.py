"""Requests to save or to stop. Any rank may get one at any time; all act on it after the same step."""

import os
import signal
import time
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from dist_train.ranks import Ranks
from dist_train.training.mailbox import MAILBOX, SAVED, STOP, STOPPED

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
ASK_EVERY = 0.5  # seconds; asking makes the host wait for the device
MAX_STEPS_UNASKED = 50


class Due(NamedTuple):
    stop: bool = False
    save: bool = False


class Interrupts:
    def __init__(self, ranks: Ranks, checkpoint_seconds: float) -> None:
        self._ranks, self._checkpoint_seconds = ranks, checkpoint_seconds
        self._mailbox = Path(os.environ[MAILBOX]) if MAILBOX in os.environ and ranks.is_main else None
        self._signalled: float | None = None
        self._asked_at = self._saved_at = time.monotonic()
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
            return Due()
        now = time.monotonic()
        stop = bool(self._signalled or (self._mailbox and (self._mailbox / STOP).exists()))
        own = [stop, now - self._saved_at > self._checkpoint_seconds, (now - self._asked_at) / self._ranks.count]
        stops, saves, elapsed = self._ranks.sum(torch.tensor(own)).tolist()
        self._interval = min(MAX_STEPS_UNASKED, int(ASK_EVERY * self._steps / max(elapsed, 1e-6)))
        self._steps, self._asked_at = 0, now
        return Due(stops > 0, stops + saves > 0)

    def saving(self) -> None:
        self._saved_at = time.monotonic()

    def saved(self, *, stopping: bool) -> None:
        """Tell the SLURM job, if there is one, that requeueing it would get somewhere."""
        if self._mailbox and self._mailbox.is_dir():
            (self._mailbox / (STOPPED if stopping else SAVED)).touch()
