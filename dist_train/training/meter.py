"""Loss, speed and time spent waiting for data, over the steps since the last log line."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from dist_train.data.prefetch import Batch
from dist_train.data.storage.reader import LocalStore
from dist_train.data.storage.staging import StagedStore
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity
from dist_train.training.checkpoints import TrainerState
from dist_train.training.schedule import Schedule
from shards.common.progress import duration

STEPS_AHEAD = 2


class Meter:
    """Measures the steps between two log lines, and keeps the host from running far ahead of the device."""

    def __init__(self, schedule: Schedule, ranks: Ranks, store: LocalStore | StagedStore) -> None:
        self._schedule, self._ranks, self._store = schedule, ranks, store
        self._under_way = deque[torch.cuda.Event]()
        self.restart()

    def restart(self) -> None:
        """Call after anything that is not training, so that it does not count against the speed."""
        self._losses: list[torch.Tensor] = []
        self._waited, self._start = 0.0, time.perf_counter()

    def fetch(self, batches: Iterator[Batch]) -> Batch:
        start = time.perf_counter()
        with self._ranks.doing(Activity.LOADING):
            batch = next(batches)
        self._waited += time.perf_counter() - start
        return batch

    def add(self, loss: torch.Tensor) -> None:
        self._losses.append(loss)
        if loss.is_cuda:  # A host that ran far ahead would empty the loader's queue, and call that waiting for data.
            self._under_way.append(torch.cuda.current_stream().record_event())
            if len(self._under_way) > STEPS_AHEAD:
                with self._ranks.doing(Activity.IN_STEP):
                    self._under_way.popleft().synchronize()

    def line(self, position: TrainerState) -> dict[str, Any]:
        """Means over the steps and the ranks. This is where the host waits for the device."""
        with self._ranks.doing(Activity.IN_STEP):
            own = torch.stack(self._losses).mean().item()
        loss, waited = self._ranks.sum(torch.tensor([own, self._waited / self._ranks.count]), Activity.IN_STEP).tolist()
        elapsed = time.perf_counter() - self._start
        step = position.step
        line = {
            "step": step,
            "epoch": self._schedule.epoch(step),
            "loss": loss,
            "lr": self._schedule.lr(step - 1, position.decays),
            "images_per_second": round(len(self._losses) * self._schedule.settings.batch_size / elapsed, 1),
            "data_wait": round(min(1.0, waited / elapsed), 4),
        }
        if isinstance(self._store, StagedStore):
            fetched, used = self._ranks.sum(torch.tensor([self._store.remote.fetched, self._store.used])).tolist()
            line["fetched_per_used"] = round(fetched / (used or 1), 3)  # Bytes, since this start.
        return line

    def describe(self, line: dict[str, Any]) -> str:
        total, speed = self._schedule.total_steps, max(line["images_per_second"], 0.01)
        left = (total - line["step"]) * self._schedule.settings.batch_size / speed
        return (
            f"step {line['step']:,}/{total:,}  epoch {line['epoch']}  loss {line['loss']:.4f}  lr {line['lr']:.2g}  "
            f"{speed:,.0f} images/s  data wait {line['data_wait']:.0%}  {duration(left)} left"
            + (f"  {line['fetched_per_used']:.2f} bytes fetched for each used" if "fetched_per_used" in line else "")
        )
