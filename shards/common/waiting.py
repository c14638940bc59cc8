"""Waiting that is neither silent nor endless."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from shards.common.progress import log
from shards.errors import FacetrainError, InputError

PATIENCE = "FACETRAIN_PATIENCE"
DEFAULT_PATIENCE = 180.0  # seconds; that leaves time to save and to be cleared away within five minutes


class Stalled(FacetrainError):
    """Something that the job needs has shown no sign of life for too long."""


class Patience:
    """Says when to tell the user about a wait, and when to give it up. FACETRAIN_PATIENCE sets the limit.

    Waits are counted in ticks, not read from a clock, so that the time for which a whole job is suspended is left out.
    """

    def __init__(self) -> None:
        given = os.environ.get(PATIENCE) or str(DEFAULT_PATIENCE)
        is_number = given.replace(".", "", 1).isdecimal()
        if not is_number or float(given) == 0:
            raise InputError(f"{PATIENCE} is {given!r}, and must be a positive number of seconds.")
        self.seconds = float(given)
        self.tick = min(1.0, self.seconds / 30)  # seconds
        self.limit = round(self.seconds / self.tick)  # ticks
        self._first_notice = min(30, self.limit // 6)  # ticks

    def is_notice_due(self, ticks: int) -> bool:
        """Tell whether to mention the wait now. By default that is after half a minute, and then every minute."""
        return ticks % (2 * self._first_notice) == self._first_notice

    def describe(self, ticks: int) -> str:
        """Return a wait's length in seconds, for a message."""
        return f"{ticks * self.tick:.0f} s"


def wait_for[T](future: Future[T], what: str, progress: Callable[[], object] = lambda: None) -> T:
    """Return the future's result, or raise `Stalled` once the value of `progress` has not changed for too long.

    `what` completes "Waiting for ...".
    """
    if future.done():
        return future.result()
    patience = Patience()
    waited = 0  # ticks
    idle = 0  # ticks since the last progress
    last_seen = None
    while not wait([future], patience.tick).done:
        seen = progress()
        waited += 1
        idle = idle + 1 if seen == last_seen else 0
        last_seen = seen
        if idle >= patience.limit:
            raise Stalled(
                f"Gave up waiting for {what}, since nothing came for {patience.describe(idle)}. "
                "The same command carries on once it answers."
            )
        if patience.is_notice_due(waited):
            log.warning(f"Waiting for {what} ({patience.describe(waited)} so far).")
    return future.result()


def in_background[T](action: Callable[[], T]) -> Future[T]:
    """Run `action` in a thread that can be abandoned: it does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="facetrain-background", daemon=True).start()
    return future
