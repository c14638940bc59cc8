"""Loss, speed and time spent waiting for data, over the steps since the last log line."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import torch

from dist_train.data.batches import Batch
from dist_train.data.storage.stores import Store, bytes_fetched_and_used
from dist_train.runs.folder import MetricsLine
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity
from dist_train.training.checkpoints import TrainerState
from dist_train.training.schedule import Schedule
from shards.common.progress import duration

STEPS_AHEAD = 2  # That the host may queue on a GPU.


class Reading(NamedTuple):
    """A training line of metrics.jsonl."""

    step: int
    epoch: int
    loss: float
    lr: float
    images_per_second: float
    data_wait: float  # As a share of the time.
    fetched_per_used: float | None  # Bytes, since this start. None unless the data is staged.

    def as_line(self) -> MetricsLine:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Meter:
    """Measures the steps between two log lines, and keeps the host from running far ahead of the device."""

    def __init__(self, schedule: Schedule, batch_size: int, store: Store, ranks: Ranks) -> None:
        self._schedule = schedule
        self._batch_size = batch_size
        self._store = store
        self._ranks = ranks
        self._queued_steps: deque[torch.cuda.Event] = deque()
        self.restart()

    def restart(self) -> None:
        """Call after anything that is not training, so that it does not count against the speed."""
        self._losses: list[torch.Tensor] = []
        self._seconds_waited = 0.0
        self._started_at = time.perf_counter()

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        """Take the next batch, and time the wait for it."""
        start = time.perf_counter()
        with self._ranks.doing(Activity.LOADING):
            batch = next(batches)
        self._seconds_waited += time.perf_counter() - start
        return batch

    def add(self, loss: torch.Tensor) -> None:
        """Count a step."""
        self._losses.append(loss)
        if loss.is_cuda:  # A host that ran far ahead would empty the loader's queue, and call that waiting for data.
            self._queued_steps.append(torch.cuda.current_stream().record_event())
            if len(self._queued_steps) > STEPS_AHEAD:
                with self._ranks.doing(Activity.IN_STEP):
                    self._queued_steps.popleft().synchronize()

    def read(self, state: TrainerState) -> Reading:
        """Means over the steps and the ranks. This is where the host waits for the device."""
        with self._ranks.doing(Activity.IN_STEP):
            own_loss = torch.stack(self._losses).mean().item()
        own_values = torch.tensor([own_loss, self._seconds_waited / self._ranks.count])
        loss, seconds_waited = self._ranks.sum(own_values, Activity.IN_STEP).tolist()
        elapsed = time.perf_counter() - self._started_at
        return Reading(
            step=state.step,
            epoch=self._schedule.epoch(state.step),
            loss=loss,
            lr=self._schedule.lr(state.step - 1, state.decays),
            images_per_second=round(len(self._losses) * self._batch_size / elapsed, 1),
            data_wait=round(min(1.0, seconds_waited / elapsed), 4),
            fetched_per_used=self._fetched_per_used(),
        )

    def _fetched_per_used(self) -> float | None:
        own_bytes = bytes_fetched_and_used(self._store)
        if own_bytes is None:
            return None
        fetched, used = self._ranks.sum(torch.tensor(own_bytes)).tolist()
        return float(round(fetched / (used or 1), 3))

    def describe(self, reading: Reading) -> str:
        """The log line."""
        total_steps = self._schedule.total_steps
        speed = max(reading.images_per_second, 0.01)
        seconds_left = (total_steps - reading.step) * self._batch_size / speed
        line = (
            f"step {reading.step:,}/{total_steps:,}  epoch {reading.epoch}  loss {reading.loss:.4f}  "
            f"lr {reading.lr:.2g}  {speed:,.0f} images/s  data wait {reading.data_wait:.0%}  "
            f"{duration(seconds_left)} left"
        )
        if reading.fetched_per_used is not None:
            line += f"  {reading.fetched_per_used:.2f} bytes fetched for each used"
        return line
