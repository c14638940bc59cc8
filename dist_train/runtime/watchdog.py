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
RESCUE_SECONDS = 45  # The time allowed for saving before a job is ended.
# If the main rank falls silent, each rank that could report it waits this many ticks longer than the rank before.
STAGGER_PER_RANK = 3
MAX_STAGGER = 30  # ticks

# In the store, each rank's report is under its number, and all values are JSON.
FAILURE_KEY = "failure"  # The exit status and message of a rank that failed alone.
EXIT_STATUS_KEY = "ended"  # The status that the job ends with.
UNSET = "null"


class Activity(StrEnum):
    """What a rank's training thread is doing."""

    WORKING = auto()
    LOADING = auto()  # Waiting for a batch. The loader keeps its own watch on that.
    IN_STEP = auto()  # Waiting for the others, or for its device, within a step or as they meet. That is never long.
    IDLE = auto()  # Waiting for the others between steps, which may rightly take any time.


class Heartbeat(NamedTuple):
    """What a rank last wrote to the store. The defaults stand for a rank that has written nothing yet."""

    host: str = ""
    heartbeat: int = -1  # Goes up with each report.
    activity: str = Activity.WORKING
    activity_number: int = 0  # Tells one wait from the next.


class Watchdog:
    """Watches the other ranks from background threads, and ends the job if one is lost.

    Each rank of a job of several has one. It starts before the ranks meet, since one of them may never arrive.
    Time is counted in the ticks of `Patience`.
    """

    def __init__(self, rank: int, count: int) -> None:
        self.rescue: Callable[[], None] | None = None  # Saves what it can, with no help from ranks or devices.
        self._rank = rank
        self._patience = Patience()

        # What this rank writes to the store:
        self._activity = Activity.WORKING, 0  # With its number, in one value, since another thread reads them.
        self._activity_numbers = itertools.count(1)
        self._outbox: dict[str, str] = {}

        # What it reads there:
        watched_ranks = range(count) if rank == 0 else [0]
        self._reports = dict.fromkeys(watched_ranks, Heartbeat())
        self._failure: tuple[int, str | None] | None = None  # Another rank's status and message.
        self._exit_status: int | None = None

        # What it makes of that:
        self._silent_ticks = dict.fromkeys(watched_ranks, 0)
        self._waiting_ranks: dict[int, int] = {}  # The ranks that wait for others, with their activity numbers.
        self._waiting_ticks = 0  # How long those have been the same.

        self._closed = threading.Event()
        self._ending_lock = threading.Lock()
        self._threads = [
            threading.Thread(target=self._exchange_reports, daemon=True),
            threading.Thread(target=self._watch, daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def doing(self, activity: Activity) -> Iterator[None]:
        """Report `activity` for as long as the block runs."""
        self._activity = activity, next(self._activity_numbers)
        try:
            yield
        finally:
            self._activity = Activity.WORKING, next(self._activity_numbers)

    def close(self) -> None:
        """Stop reporting and watching."""
        self._closed.set()
        for thread in self._threads:
            thread.join(2 * self._patience.tick)

    def fail(self, failure: FacetrainError) -> NoReturn:
        """End the job for a failure that the other ranks do not know of. The main rank saves, and tells the user."""
        message = None if failure.is_reported else str(failure)
        if self._rank != 0:
            self._outbox[FAILURE_KEY] = json.dumps([failure.status, message and f"Rank {self._rank}: {message}"])
            # This process exits sooner than this, once the main rank has announced the end.
            time.sleep(RESCUE_SECONDS + 10 * self._patience.tick)
        self._end_job(failure.status, message)

    def yield_to_ending(self) -> None:
        """Call this after a collective has failed. If the cause is that the job is being ended, it does not return."""
        if self._rank != 0 and self._silent_ticks[0] >= self._patience.limit // 2:
            _exit(1)
        time.sleep(3 * self._patience.tick)

    def _exchange_reports(self) -> None:
        """Write this rank's report and read the watched ranks', once a tick.

        This blocks while the store's host is stopped, which is why another thread keeps the watch.
        """
        with suppress(RuntimeError):  # The store goes with its host, and silence then tells the rest.
            store = _connect_to_store()
            keys = [FAILURE_KEY, EXIT_STATUS_KEY, *map(str, self._reports)]
            for key in keys:
                store.compare_set(key, "", UNSET)  # Reading a key that nobody has set would block.
            for heartbeat in itertools.count():
                self._write_to(store, heartbeat)
                self._read_from(store, keys)
                if self._closed.wait(self._patience.tick):
                    return

    def _write_to(self, store: distributed.Store, heartbeat: int) -> None:
        report = Heartbeat(socket.gethostname(), heartbeat, *self._activity)
        store.set(str(self._rank), json.dumps(report))
        for key, value in self._outbox.copy().items():
            store.compare_set(key, UNSET, value)  # The first rank to set a key decides its value.

    def _read_from(self, store: distributed.Store, keys: list[str]) -> None:
        failure, exit_status, *reports = [json.loads(value) for value in store.multi_get(keys)]
        self._failure = failure
        self._exit_status = exit_status
        self._reports = {
            rank: Heartbeat(*fields) if fields else Heartbeat()
            for rank, fields in zip(self._reports, reports, strict=True)
        }

    def _watch(self) -> None:
        """Once a tick, count how long each watched rank has been silent, and act on the reports."""
        previous = self._reports
        while not self._closed.wait(self._patience.tick):
            current = self._reports
            for rank, report in current.items():
                if report.heartbeat == previous[rank].heartbeat:
                    self._silent_ticks[rank] += 1
                else:
                    self._silent_ticks[rank] = 0
            previous = current

            if self._rank == 0:
                self._check_all_ranks()
            elif self._exit_status is not None:
                _exit(self._exit_status)
            else:
                self._check_main_rank()

    def _check_all_ranks(self) -> None:
        if self._failure:
            self._end_job(*self._failure)
        longest_silence = max(self._silent_ticks.values())
        if longest_silence > self._patience.limit // 10:
            silent_ranks = [rank for rank, ticks in self._silent_ticks.items() if 2 * ticks > longest_silence]
            self._handle_silence(silent_ranks, longest_silence)
        else:
            self._check_waits()

    def _check_main_rank(self) -> None:
        """The store may have stopped with the main rank, so the others cannot agree who reports it. They take turns."""
        may_report = self._rank == 1 or os.environ.get("LOCAL_RANK") == "0"
        delay = min(MAX_STAGGER, STAGGER_PER_RANK * (self._rank - 1))
        if may_report and self._silent_ticks[0] > delay:
            self._handle_silence([0], self._silent_ticks[0] - delay)

    def _handle_silence(self, ranks: list[int], ticks: int) -> None:
        awaited = f"{self._describe(ranks)}, from which nothing has been heard for {self._patience.describe(ticks)}"
        self._warn_or_give_up(awaited, ticks, may_give_up=True)

    def _check_waits(self) -> None:
        """With all ranks alive, see who waits for whom. A wait for a busy rank is given up only within a step."""
        reports = self._reports  # The other thread may replace them meanwhile.
        activities = {report.activity for report in reports.values()}
        waiting_ranks = {
            rank: report.activity_number
            for rank, report in reports.items()
            if report.activity in (Activity.IN_STEP, Activity.IDLE)
        }
        is_same_wait = bool(waiting_ranks) and waiting_ranks == self._waiting_ranks
        if is_same_wait and Activity.LOADING not in activities:
            self._waiting_ticks += 1
        else:
            self._waiting_ticks = 0
        self._waiting_ranks = waiting_ranks

        busy_ranks = [rank for rank in reports if rank not in waiting_ranks]
        if not busy_ranks:
            awaited = "the GPUs or the links between the ranks, which all wait"
            may_give_up = True
        elif Activity.IN_STEP in activities:
            awaited = f"{self._describe(busy_ranks)} to finish a step"
            may_give_up = True
        else:
            awaited = f"{self._describe(busy_ranks)}, which is alive and at work"
            may_give_up = False
        duration = self._patience.describe(self._waiting_ticks)
        self._warn_or_give_up(f"{awaited} ({duration} so far)", self._waiting_ticks, may_give_up=may_give_up)

    def _warn_or_give_up(self, awaited: str, ticks: int, *, may_give_up: bool) -> None:
        """`awaited` completes "Waiting for ...", and `ticks` is how long that has lasted."""
        if may_give_up and ticks >= self._patience.limit:
            self._end_job(1, f"Gave up waiting for {awaited}. The same command carries on from the last checkpoint.")
        if self._patience.is_notice_due(ticks):
            log.warning(f"Waiting for {awaited}.")

    def _describe(self, ranks: list[int]) -> str:
        host = self._reports[ranks[0]].host
        others = f" and {len(ranks) - 1} more" if len(ranks) > 1 else ""
        return f"rank {ranks[0]} on {host or 'a node that has not reported'}{others}"

    def _end_job(self, status: int, message: str | None) -> NoReturn:
        """Save what can be saved, tell the user and the other ranks, and exit.

        The training thread may be stuck in a collective, so the process exits from here. There is no `message` if the
        user has been told already.
        """
        with self._ending_lock:
            if self.rescue:
                wait([in_background(self.rescue)], RESCUE_SECONDS)
            if message:
                log.error(message)
            self._outbox[EXIT_STATUS_KEY] = json.dumps(status)
            time.sleep(4 * self._patience.tick)  # For the others to read that, and exit with no message of their own.
            _exit(status)


def _connect_to_store() -> distributed.Store:
    """Open a connection of our own to the job's store, with keys that no earlier start of the job has used."""
    address = os.environ["MASTER_ADDR"]
    port = int(os.environ["MASTER_PORT"])
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    client = distributed.TCPStore(address, port, timeout=FOREVER, wait_for_workers=False)
    return distributed.PrefixStore(f"facetrain/{restarts}", client)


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
