"""Turning requests for rows into batches on the device, a few ahead of their use."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.augment import AUGMENTATIONS, TRIAL, Augmentation, Plan, draw, plan
from dist_train.data.decoders import choose_decoder
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.reader import LocalStore, Reader
from dist_train.data.staging import Forecast, StagedStore
from shards.workers import in_order

MAX_BYTES_AHEAD = 1 << 30
SHARDS_AHEAD = 4
TRIAL_SAMPLES = 64


class Batch(NamedTuple):
    images: torch.Tensor  # uint8, N×3×H×W, RGB, in channels-last memory order
    labels: torch.Tensor  # int64 class numbers
    rows: torch.Tensor  # int64 row numbers in the index, on the CPU


class Request(NamedTuple):
    rows: Rows
    augmentation: Augmentation = AUGMENTATIONS["none"]
    draws: NDArray[np.float64] | None = None
    forecast: Forecast = dict
    crop: tuple[int, NDArray[np.int64]] | None = None  # A side, and each sample's top and left.


class Feed:
    def __init__(
        self,
        index: FaceIndex,
        store: LocalStore | StagedStore,
        trial_rows: Rows,
        *,
        image_size: int,
        batch_size: int,
        loader: str,
        device: torch.device,
        workers: int,
        zoom: float = 1.0,
        shards_in_use: int = 0,
    ) -> None:
        """`batch_size` is the largest request. `trial_rows` are the rows that DALI is first tried on."""
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.index, self.device, self.batch_size = index, device, batch_size
        self._size, self.zoom = image_size, zoom
        self.reader = Reader(index, store, shards_in_use)

        def trial() -> tuple[list[bytes], Plan]:
            rows = trial_rows[:: -(-len(trial_rows) // min(batch_size, TRIAL_SAMPLES))]
            return self._load(Request(rows, TRIAL, draw(0, 0, len(rows))))

        self.decoder = choose_decoder(loader, image_size, device, workers, batch_size, trial)

    def _load(self, request: Request) -> tuple[list[bytes], Plan]:
        draws = draw(0, 0, len(request.rows)) if request.draws is None else request.draws
        jpegs, sides = self.reader.read(request.rows)
        return jpegs, plan(request.augmentation, draws, sides, self._size, self.zoom)

    def batches(self, requests: Iterable[Request]) -> Generator[Batch, None, None]:
        def work(request: Request) -> tuple[Request, Any]:
            self.reader.store.expect(request.forecast)
            return request, self.decoder.decode(*self._load(request))

        threads = self.decoder.threads
        ahead = max(2, min(2 * threads, MAX_BYTES_AHEAD // (3 * self.batch_size * self._size**2)))
        with ThreadPoolExecutor(threads, "facetrain-loader") as pool:
            for request, decoded in in_order(pool, work, requests, ahead):
                images = self.decoder.deliver(decoded)
                if request.crop:
                    side, corners = request.crop
                    places = zip(images, corners.tolist(), strict=True)
                    images = torch.stack([image[top : top + side, left : left + side] for image, (top, left) in places])
                yield self.batch(images.permute(0, 3, 1, 2), request.rows)

    def batch(self, inputs: torch.Tensor, rows: Rows) -> Batch:
        labels = torch.from_numpy(self.index.codes[rows].astype(np.int64))
        return Batch(inputs, labels.to(self.device, non_blocking=True), torch.from_numpy(rows.astype(np.int64)))

    def once(self, rows: Rows, rank: int = 0, world_size: int = 1) -> Generator[Batch, None, None]:
        """Each row exactly once over the ranks, unaugmented, in batches that are the same at any number of ranks."""
        return self.batches(self.stretch(rows, start) for start in self.starts(rows, rank, world_size))

    def starts(self, rows: Rows, rank: int, world_size: int) -> range:
        """Where a rank's batches begin in a pass through `rows`."""
        return range(0, len(rows), self.batch_size)[rank::world_size]

    def stretch(self, rows: Rows, start: int) -> Request:
        """The batch that begins at `start` in a pass through ascending `rows`."""

        def forecast() -> dict[int, float]:
            counts = np.diff(np.searchsorted(rows[start:], self.index.starts.astype(rows.dtype)))
            return {int(shard): float(counts[shard]) for shard in np.flatnonzero(counts)[:SHARDS_AHEAD]}

        return Request(rows[start : start + self.batch_size], forecast=forecast)
