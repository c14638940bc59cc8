"""What a long job tells its user: a progress bar on a terminal or in a notebook, and plain lines in a log."""

import logging
import shutil
import sys
import threading
import time
from functools import cache
from typing import Any

log = logging.getLogger("facetrain")

LOG_EVERY = 10  # seconds


def duration(seconds: float) -> str:
    """Format as H:MM:SS."""
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def is_interactive() -> bool:
    """Whether a person is watching standard error, on a terminal or in a Jupyter notebook."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@cache
def _tqdm() -> Any:
    """tqdm, without the monitor thread and the multiprocessing lock that it would leave in the user's process."""
    from tqdm import tqdm

    bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar_class.set_lock(threading.RLock())
    return bar_class


def _format_for(fraction: float | None) -> str:
    if fraction is None:
        return "{desc} {elapsed}{postfix}"
    return "{desc} {percentage:3.0f}%|{bar:24}| {elapsed}<{remaining}{postfix}"


class ConsoleHandler(logging.Handler):
    """Writes log lines to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if is_interactive():
                _tqdm().write(self.format(record), sys.stderr)
            else:
                sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except OSError:  # A closed pipe or a full disk must not end the work.
            self.handleError(record)


class ProgressBar:
    """A bar that is drawn only where a person is watching, and only if the log shows INFO lines. Close it."""

    def __init__(self, title: str, fraction: float | None = 0.0) -> None:
        """`fraction` is the share of the work that had been done before, or None if the work's length is unknown."""
        self.is_shown = is_interactive() and log.isEnabledFor(logging.INFO)
        if not self.is_shown:
            return
        # tqdm draws nothing on a terminal that reports no size, as a container's may. shutil has a default.
        columns, rows = shutil.get_terminal_size()
        self._bar = _tqdm()(
            desc=title,
            total=1.0,
            initial=fraction or 0.0,
            bar_format=_format_for(fraction),
            file=sys.stderr,
            ncols=columns - 1,
            nrows=rows,
            leave=False,
            mininterval=0.2,
            miniters=0,
        )

    def show(self, fraction: float | None, detail: str) -> None:
        if self.is_shown:
            self._bar.bar_format = _format_for(fraction)
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(min(1.0, fraction or 0.0) - self._bar.n)

    def close(self) -> None:
        if self.is_shown:
            self._bar.close()


class Progress:
    """Counts items as they are done. It shows them on a bar, or else logs a line every ten seconds. Close it."""

    def __init__(self, verb: str, unit: str) -> None:
        self._verb = verb
        self._unit = unit
        self._count = 0
        self._started_at = self._logged_at = time.monotonic()
        self._start_fraction = 0.0
        self._bar: ProgressBar | None = None

    def advance(self, count: int, fraction: float) -> None:
        """Note `count` more items done, which brings the whole job to `fraction` (0 if unknown)."""
        now = time.monotonic()
        self._count += count
        if not self._bar:  # A resumed job starts part of the way in, so speeds count from the first call.
            self._bar = ProgressBar(self._verb, fraction or None)
            self._start_fraction = fraction
            self._started_at = now
        if self._bar.is_shown:
            self._bar.show(fraction or None, f"{self._count:,} {self._unit}")
        elif now - self._logged_at >= LOG_EVERY and now > self._started_at:
            self._logged_at = now
            log.info(self._line(fraction, now - self._started_at))

    def _line(self, fraction: float, elapsed: float) -> str:
        line = f"{self._verb} {self._count:,} {self._unit}, {self._count / elapsed:,.0f} a second"
        gained = fraction - self._start_fraction
        if gained > 0:
            line += f", {fraction:.0%} done, about {duration(elapsed * (1 - fraction) / gained)} left"
        return line

    def close(self) -> None:
        if self._bar:
            self._bar.close()
