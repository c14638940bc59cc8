"""A batch, a request for one, and how small requests are joined."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import Augmentation
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.labels import UNKNOWN, LabelColumn
from dist_train.data.storage.staging import Forecast

SHARDS_AHEAD = 4  # That a pass through the rows tells the store to expect.


class Batch(NamedTuple):
    """One rank's samples for one step."""

    images: torch.Tensor  # uint8, N×3×H×W, RGB, in channels-last memory order
    labels: torch.Tensor  # int64 class numbers
    rows: torch.Tensor  # int64 row numbers in the index, on the CPU

    @classmethod
    def of(cls, images: torch.Tensor, rows: Rows, label: LabelColumn | None) -> "Batch":
        """The labels go to the device of the images. With no `label`, all are unknown."""
        codes = label.codes[rows] if label else np.full(len(rows), UNKNOWN)
        labels = torch.from_numpy(codes.astype(np.int64)).to(images.device, non_blocking=True)
        return cls(images, labels, torch.from_numpy(rows.astype(np.int64)))


class Request(NamedTuple):
    """The rows of a batch, and what is to be done to them."""

    rows: Rows
    augmentations: tuple[Augmentation, ...] = ()
    draws: Draws = Draws([])  # Needed only with augmentations.
    forecast: Forecast = dict  # The shards that later requests will read.


def batch_starts(rows: Rows, size: int, rank: int = 0, world_size: int = 1) -> range:
    """Where a rank's batches begin in a pass through `rows`. The batches are the same at any number of ranks."""
    return range(0, len(rows), size)[rank::world_size]


def request_at(index: FaceIndex, rows: Rows, start: int, size: int) -> Request:
    """The unaugmented batch that begins at `start` in a pass through ascending `rows`."""

    def forecast() -> dict[int, float]:
        rows_to_come = np.diff(np.searchsorted(rows[start:], index.starts.astype(rows.dtype)))  # In each shard.
        return {int(shard): float(rows_to_come[shard]) for shard in np.flatnonzero(rows_to_come)[:SHARDS_AHEAD]}

    return Request(rows[start : start + size], forecast=forecast)


def grouped(requests: Iterable[Request], most_rows: int) -> Iterator[list[Request]]:
    """Runs of requests that can be decoded as one. The first runs are short, so that the first batches come soon."""
    group: list[Request] = []
    rows_in_group = 0
    rows_before = 0
    for request in requests:
        is_full = rows_in_group + len(request.rows) > min(most_rows, rows_before)
        if group and (is_full or request.augmentations != group[0].augmentations):
            yield group
            rows_before += rows_in_group
            rows_in_group = 0
            group = []
        group.append(request)
        rows_in_group += len(request.rows)
    if group:
        yield group


def joined(group: list[Request]) -> Request:
    """One request for all the rows of a group."""
    rows = np.concatenate([request.rows for request in group])
    return group[0]._replace(rows=rows, draws=Draws.joined([request.draws for request in group]))
