"""A batch, a request for one, and how small requests are joined."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import Augmentation
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.labels import UNKNOWN, Labels
from dist_train.data.storage.staging import Forecast
from shards.errors import InputError

SHARDS_AHEAD = 4  # That a pass through the rows tells the store to expect.


class _Fields(NamedTuple):
    images: torch.Tensor  # uint8, N×3×H×W, RGB, in channels-last memory order
    labels: torch.Tensor  # int64 class numbers of the first label
    rows: torch.Tensor  # int64 row numbers in the index, on the CPU


class Batch(_Fields):
    """One rank's samples for one step. It unpacks as `images, labels, rows`.

    Attributes:
        images: uint8, N×3×H×W, RGB.
        labels: The first label, as positions in the loader's `classes`, or -1 where it is unknown.
        rows: The samples' numbers in the index.
        targets: Each label by name: int64 positions of classes, or -1; or float32 numbers, or NaN.
    """

    truth: torch.Tensor  # N × labels, as `Labels.truth` has them.
    # Likewise, each sample's share of the global batch's samples that have the label, or 0 if it lacks it.
    weights: torch.Tensor
    _is_number: Mapping[str, bool] = {}  # By label.

    @classmethod
    def for_each(cls, requests: Sequence["Request"], images: torch.Tensor, labels: Labels | None) -> Iterator["Batch"]:
        """Cut the `images` of some requests into their batches. The labels go to the images' device all at once."""
        rows = np.concatenate([request.rows for request in requests])
        sizes = [len(request.rows) for request in requests]
        codes = labels.first.codes[rows] if labels else np.full(len(rows), UNKNOWN)
        truth = labels.truth(rows) if labels else np.empty((len(rows), 0), np.float32)
        is_known = ~np.isnan(truth)
        counts = [
            of_request.sum(axis=0) if request.known_counts is None else request.known_counts
            for request, of_request in zip(requests, np.split(is_known, np.cumsum(sizes)[:-1]), strict=True)
        ]
        weights = (is_known / np.repeat(counts, sizes, axis=0).clip(min=1)).astype(np.float32)

        def on_device(values: NDArray[Any]) -> Sequence[torch.Tensor]:
            return torch.from_numpy(values).to(images.device, non_blocking=True).split(sizes)

        is_number = dict(zip(labels.names, labels.are_numbers, strict=True)) if labels else {}
        row_numbers = torch.from_numpy(rows.astype(np.int64)).split(sizes)
        batches = map(cls, images.split(sizes), on_device(codes.astype(np.int64)), row_numbers)
        for batch, own_truth, own_weights in zip(batches, on_device(truth), on_device(weights), strict=True):
            batch.truth = own_truth
            batch.weights = own_weights
            batch._is_number = is_number
            yield batch

    def _replace(self, **changes: Any) -> "Batch":
        """The same with other images, say. It keeps its targets."""
        batch = super()._replace(**changes)
        vars(batch).update(vars(self))
        return batch

    @cached_property
    def targets(self) -> dict[str, torch.Tensor]:
        if "truth" not in vars(self):
            raise InputError(
                "This batch was made anew from its three fields, and so has no targets. Take them from the loader's "
                "own batch, or give the loader a `device` so that nothing has to move it."
            )
        codes = self.truth.nan_to_num(UNKNOWN).long()
        return {
            name: (self.truth if is_number else codes)[:, column]
            for column, (name, is_number) in enumerate(self._is_number.items())
        }


class Request(NamedTuple):
    """The rows of a batch, and what is to be done to them."""

    rows: Rows
    augmentations: tuple[Augmentation, ...] = ()
    draws: Draws = Draws([])  # Needed only with augmentations.
    forecast: Forecast = dict  # The shards that later requests will read.
    known_counts: NDArray[np.intp] | None = None  # The samples with each label, if the rows are part of a larger batch.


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
