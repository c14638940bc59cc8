"""What a long job tells its user: one line rewritten on a terminal, an occasional plain line in a log."""

import logging
import sys
import time

log = logging.getLogger("facetrain")


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


class Progress:
    def __init__(self, verb: str, unit: str) -> None:
        self._verb, self._unit = verb, unit
        self._live = sys.stderr.isatty()
        self._count = 0
        self._shown = self._start = time.monotonic()
        self._start_fraction: float | None = None

    def advance(self, count: int, fraction: float) -> None:
        """Note `count` more items done, which brings the whole job to `fraction` (0 if unknown)."""
        now = time.monotonic()
        if self._start_fraction is None:  # A resumed job starts part of the way in.
            self._start_fraction, self._start = fraction, now
        self._count += count
        if now - self._shown < (0.2 if self._live else 10) or now == self._start:
            return
        self._shown = now
        elapsed, gained = now - self._start, fraction - self._start_fraction
        line = f"{self._verb} {self._count:,} {self._unit}, {self._count / elapsed:,.0f} a second"
        if gained > 0:
            line += f", {fraction:.0%} done, about {duration(elapsed * (1 - fraction) / gained)} left"
        if self._live:
            print(f"\x1b[K{line}\r", end="", file=sys.stderr, flush=True)
        else:
            log.info(line)

    def close(self) -> None:
        if self._live:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
