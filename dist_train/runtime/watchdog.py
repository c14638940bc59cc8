"""Noticing that a rank has stopped, hung or failed, and ending the whole job with one message.

A collective waits in silence, and cannot tell a slow rank from a dead one. So each rank also reports to the job's
key-value store from a thread of its own. The main rank reads all reports, and the others read the main rank's.
"""

import itertools
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from enum import StrEnum, auto
from typing import NamedTuple, NoReturn

from torch import distributed

from shards.common.progress import log
from shards.common.waiting import Patience, in_background
from shards.errors import FacetrainError

FOREVER = timedelta(days=7)
RESCUE_SECONDS = 45
MAX_STAGGER = 30  # ticks
FAILURE, ENDED = "failure", "ended"  # Keys for a lone rank's failure, and for the status that the job ends with.
NOTHING = "null"


class Activity(StrEnum):
    """What a rank's training thread is doing."""

    WORKING = auto()
    LOADING = auto()  # Waiting for a batch. The loader keeps its own watch on that.
    IN_STEP = auto()  # Waiting for the others, or for its device, within a step or as they meet. That is never long.
    IDLE = auto()  # Waiting for the others between steps, which may rightly take any time.


class Report(NamedTuple):
    """A rank's latest word."""

    host: str = ""
    beat: int = -1
    activity: str = Activity.WORKING
    activity_number: int = 0  # Tells one wait from the next.


class Watchdog:
    """One for each rank of a job of several. It starts before they meet, since one may never arrive."""

    def __init__(self, rank: int, count: int) -> None:
        self.rescue: Callable[[], None] | None = None  # Saves what it can, with no help from ranks or devices.
        self._rank, self._patience = rank, Patience()
        watched = range(count) if rank == 0 else [0]
        self._reports = dict.fromkeys(watched, Report())
        self._silences = dict.fromkeys(watched, 0)  # ticks
        self._activity = Activity.WORKING, 0
        self._waiting: dict[int, int] = {}  # The ranks that wait for others, with their activity numbers.
        self._waited = 0  # ticks, for which those have been the same
        self._changes = itertools.count(1)
        self._outbox: dict[str, str] = {}
        self._failure: tuple[int, str] | None = None  # Another rank's status and message.
        self._ended_with: int | None = None
        self._closed, self._ending = threading.Event(), threading.Lock()
        self._threads = [threading.Thread(target=each, daemon=True) for each in (self._exchange_reports, self._watch)]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def doing(self, activity: Activity) -> Iterator[None]:
        self._activity = activity, next(self._changes)
        try:
            yield
        finally:
            self._activity = Activity.WORKING, next(self._changes)

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(2 * self._patience.tick)

    def fail(self, failure: FacetrainError) -> NoReturn:
        """End the job for a failure that the other ranks do not know of. The main rank saves, and tells the user."""
        if self._rank:
            self._outbox[FAILURE] = json.dumps([failure.status, f"Rank {self._rank}: {failure}"])
            time.sleep(RESCUE_SECONDS + 10 * self._patience.tick)  # The main rank's word ends this process sooner.
        self._end_job(failure.status, str(failure))

    def yield_to_ending(self) -> None:
        """Call after a collective has failed. If that only shows that the job is being ended, this does not return."""
        if self._rank and self._silences[0] >= self._patience.limit // 2:
            _exit(1)
        time.sleep(3 * self._patience.tick)

    def _exchange_reports(self) -> None:
        """This blocks while the store's host is stopped, which is why another thread keeps the watch."""
        with suppress(RuntimeError):  # The store goes with its host, and silence then tells the rest.
            address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            client = distributed.TCPStore(address, port, timeout=FOREVER, wait_for_workers=False)
            store = distributed.PrefixStore(f"facetrain/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", client)
            keys = [FAILURE, ENDED, *map(str, self._reports)]
            for key in keys:
                store.compare_set(key, "", NOTHING)  # Reading a key that nobody has set would block.
            for beat in itertools.count():
                store.set(str(self._rank), json.dumps(Report(socket.gethostname(), beat, *self._activity)))
                for key, value in self._outbox.copy().items():
                    store.compare_set(key, NOTHING, value)  # The first word stands.
                self._failure, self._ended_with, *reports = map(json.loads, store.multi_get(keys))
                self._reports = {rank: Report(*each or ()) for rank, each in zip(self._reports, reports, strict=True)}
                if self._closed.wait(self._patience.tick):
                    return

    def _watch(self) -> None:
        before = self._reports
        while not self._closed.wait(self._patience.tick):
            now = self._reports
            for rank, report in now.items():
                self._silences[rank] = self._silences[rank] + 1 if report.beat == before[rank].beat else 0
            before = now
            if self._rank == 0:
                self._watch_all()
            elif self._ended_with is not None:
                _exit(self._ended_with)
            else:
                self._watch_main()

    def _watch_all(self) -> None:
        if self._failure:
            self._end_job(*self._failure)
        longest = max(self._silences.values())
        if longest > self._patience.limit // 10:
            self._mind_silence([rank for rank, ticks in self._silences.items() if 2 * ticks > longest], longest)
        else:
            self._mind_waits()

    def _watch_main(self) -> None:
        """The store may have stopped with the main rank, so the others cannot agree who speaks. They take turns."""
        is_spokesman = self._rank == 1 or os.environ.get("LOCAL_RANK") == "0"
        turn = min(MAX_STAGGER, 3 * (self._rank - 1))
        if is_spokesman and self._silences[0] > turn:
            self._mind_silence([0], self._silences[0] - turn)

    def _mind_silence(self, ranks: list[int], ticks: int) -> None:
        what = f"{self._name(ranks)}, from which nothing has been heard for {self._patience.describe(ticks)}"
        self._mind(what, ticks, may_give_up=True)

    def _mind_waits(self) -> None:
        """All ranks are alive. Waiting for one that is at work is given up only within a step."""
        reports, waits = self._reports, (Activity.IN_STEP, Activity.IDLE)
        activities = {each.activity for each in reports.values()}
        waiting = {rank: each.activity_number for rank, each in reports.items() if each.activity in waits}
        is_same_wait = waiting and waiting == self._waiting and Activity.LOADING not in activities
        self._waiting = waiting
        self._waited = ticks = self._waited + 1 if is_same_wait else 0
        busy = [rank for rank in reports if rank not in waiting]
        so_far = f"({self._patience.describe(ticks)} so far)"
        if not busy:
            self._mind(f"the GPUs or the links between the ranks, which all wait {so_far}", ticks, may_give_up=True)
        elif Activity.IN_STEP in activities:
            self._mind(f"{self._name(busy)} to finish a step {so_far}", ticks, may_give_up=True)
        else:
            self._mind(f"{self._name(busy)}, which is alive and at work {so_far}", ticks, may_give_up=False)

    def _mind(self, what: str, ticks: int, *, may_give_up: bool) -> None:
        if may_give_up and ticks >= self._patience.limit:
            self._end_job(1, f"Gave up waiting for {what}. The same command carries on from the last checkpoint.")
        if self._patience.is_notice_due(ticks):
            log.warning(f"Waiting for {what}.")

    def _name(self, ranks: list[int]) -> str:
        host = self._reports[ranks[0]].host
        others = f" and {len(ranks) - 1} more" if len(ranks) > 1 else ""
        return f"rank {ranks[0]} on {host or 'a node that has not reported'}{others}"

    def _end_job(self, status: int, message: str) -> NoReturn:
        """The training thread may be stuck in a collective, so the process exits from here."""
        with self._ending:
            if self.rescue:
                wait([in_background(self.rescue)], RESCUE_SECONDS)
            log.error(message)
            self._outbox[ENDED] = json.dumps(status)
            time.sleep(4 * self._patience.tick)  # For the others to read that, and leave without a word.
            _exit(status)


def exit_soon(failure: FacetrainError) -> threading.Timer:
    """Report `failure` and exit once the time for saving is up, unless the timer is cancelled."""

    def report_and_exit() -> None:
        log.error(failure)
        _exit(failure.status)

    timer = threading.Timer(RESCUE_SECONDS, report_and_exit)
    timer.daemon = True
    timer.start()
    return timer


def _exit(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
