"""Turning requests for rows into batches on the device, a few ahead of their use."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

import numpy as np
import torch

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import FREQUENT, Augmentation, make_plan
from dist_train.data.batches import Batch, Request, batch_starts, grouped, joined, request_at
from dist_train.data.decode.cpu import CpuDecoder
from dist_train.data.decode.decoders import ProbeBatch, choose_decoder
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.labels import Labels
from dist_train.data.storage.reader import SampleReader
from dist_train.data.storage.stores import Store
from dist_train.runtime.hardware import inference_batch_size
from shards.common.waiting import in_background, wait_for
from shards.common.workers import cores_of_rank

CPU = torch.device("cpu")
THREAD_NAME = "facetrain-loader"
MAX_BYTES_AHEAD = 1 << 30
GROUP_SAMPLES, GROUP_PIXELS = 1024, 1024 * 112**2  # The most that small requests are joined up to.
PROBE_SAMPLES = 64
WIND_DOWN = 5  # seconds for batches that are under way when their stream is closed


class Prefetcher:
    """Reads, decodes and delivers batches in the background. Its own threads only do what is done once a batch."""

    def __init__(
        self,
        index: FaceIndex,
        store: Store,
        rows: Rows,
        *,
        image_size: int,
        batch_size: int,
        zoom: float = 1.0,
        labels: Labels | None = None,
        loader: str = "cpu",
        device: torch.device = CPU,
        workers: int | None = None,
        augmentations: tuple[Augmentation, ...] = (),
        shards_in_use: int = 0,
    ) -> None:
        """No request may be larger than both `batch_size` and a batch for inference.

        A faster decoder is checked on the first of `rows`, with the `augmentations` that requests will ask for.
        """
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        workers = workers or cores_of_rank()
        self.batch_size = batch_size
        self.inference_batch_size = inference_batch_size(image_size, device)
        self._index = index
        self._store = store
        self._labels = labels
        self._image_size = image_size
        self._zoom = zoom
        self._group_size = min(GROUP_SAMPLES, GROUP_PIXELS // image_size**2)
        self._largest_decode = max(batch_size, self.inference_batch_size, self._group_size)
        self.reader = SampleReader(index, store, shards_in_use)
        self.processes = LoaderProcesses(store.files, workers, at_once=device.type == "cuda")
        cpu = CpuDecoder(device, workers, self.processes)
        self.decoder = choose_decoder(loader, cpu, self._largest_decode, lambda: self.probe(rows, augmentations))

    def probe(self, rows: Rows, augmentations: tuple[Augmentation, ...] = ()) -> ProbeBatch:
        """A few of `rows`, heavily augmented, on which to compare decoders."""
        rows = rows[: min(self.batch_size, PROBE_SAMPLES)]  # Neighbours, since a remote store may send whole shards.
        jpegs, sides = self._wait_for(in_background(lambda: self.reader.read(rows)))
        draws = Draws.at(0, 0, np.arange(len(rows)))
        return ProbeBatch(jpegs, make_plan(sides, self._image_size, self._zoom, augmentations + FREQUENT, draws))

    def once(self, rows: Rows, rank: int = 0, world_size: int = 1, size: int = 0) -> Generator[Batch, None, None]:
        """This rank's part of one pass through ascending `rows`, unaugmented, in batches of `size` or `batch_size`."""
        size = size or self.batch_size
        starts = batch_starts(rows, size, rank, world_size)
        return self.batches(request_at(self._index, rows, start, size) for start in starts)

    def batches(self, requests: Iterable[Request]) -> Generator[Batch, None, None]:
        """A batch for each request. Small ones are decoded together, since a decode has a fixed cost under the GIL."""
        threads = self.decoder.threads
        largest_bytes = 3 * self._largest_decode * self._image_size**2
        groups_ahead = max(2, min(threads + 1, MAX_BYTES_AHEAD // largest_bytes))
        pool = ThreadPoolExecutor(threads, THREAD_NAME)
        submitted = ((group, pool.submit(self._decode, group)) for group in grouped(requests, self._group_size))
        under_way: deque[tuple[list[Request], Future[Any]]] = deque()
        try:
            under_way.extend(islice(submitted, groups_ahead))
            while under_way:
                under_way.extend(islice(submitted, 1))
                group, decoding = under_way.popleft()
                yield from self._deliver(group, self._wait_for(decoding))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # A stalled store may hold its threads for ever.
            wait([future for _, future in under_way if not future.cancelled()], WIND_DOWN)

    def _wait_for[T](self, future: Future[T]) -> T:
        return wait_for(future, f"images from {self._index.data.name}", self._store.progress)

    def _decode(self, group: list[Request]) -> Any:
        request = joined(group)
        samples, sides = self.reader.locate(request.rows)
        self._store.expect(request.forecast, samples)
        plan = make_plan(sides, self._image_size, self._zoom, request.augmentations, request.draws)
        return self.reader.supply(request.rows, samples, lambda jpegs: self.decoder.decode(jpegs, plan))

    def _deliver(self, group: list[Request], decoded: Any) -> Iterator[Batch]:
        images = self.decoder.deliver(decoded).permute(0, 3, 1, 2)
        return Batch.for_each(group, images, self._labels)
