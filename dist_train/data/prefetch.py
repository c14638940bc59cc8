"""Turning requests for rows into batches on the device, a few ahead of their use."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.augment import AUGMENTATIONS, TRIAL, Augmentation, RandomCrop, draw, plan
from dist_train.data.decode.cpu import CpuDecoder
from dist_train.data.decode.decoders import ProbeBatch, choose_decoder
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.storage.reader import LocalStore, SampleReader
from dist_train.data.storage.staging import Forecast, StagedStore
from dist_train.runtime.hardware import inference_batch_size
from shards.common.waiting import in_background, wait_for

T = TypeVar("T")
MAX_BYTES_AHEAD = 1 << 30
GROUP_SAMPLES, GROUP_PIXELS = 1024, 1024 * 112**2  # The most that small requests are joined up to.
SHARDS_AHEAD = 4
TRIAL_SAMPLES = 64
WIND_DOWN = 5  # seconds for batches that are under way when their stream is closed


class Batch(NamedTuple):
    """One rank's samples for one step."""

    images: torch.Tensor  # uint8, N×3×H×W, RGB, in channels-last memory order
    labels: torch.Tensor  # int64 class numbers
    rows: torch.Tensor  # int64 row numbers in the index, on the CPU


class Request(NamedTuple):
    """The rows of a batch, and what is to be done to them."""

    rows: Rows
    augmentation: Augmentation = AUGMENTATIONS["none"]
    draws: NDArray[np.float64] | None = None
    forecast: Forecast = dict
    crop: RandomCrop | None = None


class Prefetcher:
    """Reads, decodes and delivers batches in the background. Its own threads only do what is done once a batch."""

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
        """No request may be larger than both `batch_size` and a batch for inference. DALI is tried on `trial_rows`."""
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self.index, self.device, self.batch_size = index, device, batch_size
        self.inference_batch_size = inference_batch_size(image_size, device)
        self._group_size = min(GROUP_SAMPLES, GROUP_PIXELS // image_size**2)
        self._largest = max(batch_size, self.inference_batch_size, self._group_size)
        self._size, self.zoom = image_size, zoom
        self.reader = SampleReader(index, store, shards_in_use)
        self.processes = LoaderProcesses(store.files, workers, at_once=device.type == "cuda")
        cpu = CpuDecoder(image_size, device, workers, self.processes)
        self.decoder = choose_decoder(loader, cpu, image_size, device, self._largest, lambda: self.trial(trial_rows))

    def trial(self, rows: Rows) -> ProbeBatch:
        """A few of `rows`, with every augmentation, on which to compare decoders."""
        rows = rows[: min(self.batch_size, TRIAL_SAMPLES)]  # Neighbours, since a far store may send whole shards.
        jpegs, sides = self._result_of(in_background(lambda: self.reader.read(rows)))
        return jpegs, plan(TRIAL, draw(0, 0, len(rows)), sides, self._size, self.zoom)

    def _result_of(self, future: Future[T]) -> T:
        return wait_for(future, f"images from {self.index.data.name}", self.reader.store.progress)

    def _decode(self, group: list[Request]) -> Any:
        request = _joined(group)
        samples, sides = self.reader.locate(request.rows)
        self.reader.store.expect(request.forecast, samples)
        draws = draw(0, 0, len(request.rows)) if request.draws is None else request.draws
        how = plan(request.augmentation, draws, sides, self._size, self.zoom)
        return self.reader.supply(request.rows, samples, lambda jpegs: self.decoder.decode(jpegs, how, request.crop))

    def batches(self, requests: Iterable[Request]) -> Generator[Batch, None, None]:
        """Small requests are decoded several at a time, since each decode has a fixed cost under the GIL."""
        threads = self.decoder.threads
        ahead = max(2, min(threads + 1, MAX_BYTES_AHEAD // (3 * self._largest * self._size**2)))
        pool = ThreadPoolExecutor(threads, "facetrain-loader")
        submitted = ((group, pool.submit(self._decode, group)) for group in _groups(requests, self._group_size))
        under_way = deque[tuple[list[Request], Future[Any]]]()
        try:
            under_way.extend(islice(submitted, ahead))
            while under_way:
                under_way.extend(islice(submitted, 1))
                group, decoding = under_way.popleft()
                images = self.decoder.deliver(self._result_of(decoding))
                whole = self.batch(images.permute(0, 3, 1, 2), np.concatenate([request.rows for request in group]))
                sizes = [len(request.rows) for request in group]
                yield from map(Batch, *(part.split(sizes) for part in whole))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # A stalled store may hold its threads for ever.
            wait([future for _, future in under_way if not future.cancelled()], WIND_DOWN)

    def batch(self, inputs: torch.Tensor, rows: Rows) -> Batch:
        labels = torch.from_numpy(self.index.codes[rows].astype(np.int64))
        return Batch(inputs, labels.to(self.device, non_blocking=True), torch.from_numpy(rows.astype(np.int64)))

    def once(self, rows: Rows, rank: int = 0, world_size: int = 1, size: int = 0) -> Generator[Batch, None, None]:
        """Each row exactly once over the ranks, unaugmented, in batches that are the same at any number of ranks."""
        size = size or self.batch_size
        return self.batches(self.request_at(rows, start, size) for start in batch_starts(rows, size, rank, world_size))

    def request_at(self, rows: Rows, start: int, size: int) -> Request:
        """The batch that begins at `start` in a pass through ascending `rows`."""

        def forecast() -> dict[int, float]:
            counts = np.diff(np.searchsorted(rows[start:], self.index.starts.astype(rows.dtype)))
            return {int(shard): float(counts[shard]) for shard in np.flatnonzero(counts)[:SHARDS_AHEAD]}

        return Request(rows[start : start + size], forecast=forecast)


def _groups(requests: Iterable[Request], most: int) -> Iterator[list[Request]]:
    """Runs of like requests, with at most `most` rows between them. The first are short, so that they come soon."""
    group: list[Request] = []
    rows = served = 0
    for request in requests:
        is_full = rows + len(request.rows) > min(most, served)
        if group and (is_full or request.augmentation != group[0].augmentation):
            yield group
            group, rows, served = [], 0, served + rows
        group.append(request)
        rows += len(request.rows)
    if group:
        yield group


def _joined(group: list[Request]) -> Request:
    first = group[0]
    crops = [request.crop for request in group if request.crop]
    draws = [request.draws for request in group if request.draws is not None]
    return first._replace(
        rows=np.concatenate([request.rows for request in group]),
        draws=np.concatenate(draws) if draws else None,
        crop=RandomCrop(crops[0].side, np.concatenate([crop.corners for crop in crops])) if crops else None,
    )


def batch_starts(rows: Rows, size: int, rank: int, world_size: int) -> range:
    """Where a rank's batches begin in a pass through `rows`."""
    return range(0, len(rows), size)[rank::world_size]
