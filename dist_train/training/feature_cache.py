"""Training a head from a frozen trunk's features, which are computed once and kept on disk."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from dist_train.config.sections import NO_SPLIT
from dist_train.config.training import RunSettings
from dist_train.data.batches import Batch, Request, batch_starts
from dist_train.data.index import Rows
from dist_train.data.loader import Loader
from dist_train.data.randomness import seed_for, uniform
from dist_train.models.classifier import PREDICTION_VIEWS, Classifier
from dist_train.runtime.hardware import autocast
from dist_train.runtime.ranks import Ranks
from dist_train.training.sources import BatchSource
from shards.common import files, locks
from shards.common.progress import Progress, log
from shards.common.workers import ordered_map
from shards.errors import FacetrainError

CACHED_VIEWS = 5  # Crops of each image, if the model takes crops.
IMAGES_AT_A_TIME = 32
CHECKSUM_BYTES = 16
BATCHES_AHEAD = 2


class CachedFeatures(BatchSource):
    """Batches whose `images` are features. Making one computes those that are missing.

    There is a file for each shard (fp16 values, then their XXH3-128), shared by all runs on the same data and trunk.
    """

    def __init__(self, loader: Loader, ranks: Ranks, model: Classifier, settings: RunSettings, precision: str) -> None:
        super().__init__(loader, ranks)
        self._index = loader.faces.index
        self._model = model
        self._precision = precision
        self._seed = settings.seed
        self._view_count = CACHED_VIEWS if model.crop else 1
        self._width: int = model.network.width
        self._folder = Path(settings.feature_cache or "", self._cache_key(settings.backbone))
        self._folder.mkdir(parents=True, exist_ok=True)

        splits = list(settings.train_splits)
        if settings.val_split != NO_SPLIT:
            splits.append(settings.val_split)
        shards = self._index.shards_in(splits)
        self._fill(shards)
        model.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]  # As engines expect it.
        self._features = {shard: self._open(shard) for shard in shards}

    def _cache_key(self, backbone: str) -> str:
        """A hash of all that the features depend on."""
        key = xxhash.xxh3_128()
        trunk = self._model.network.trunk
        for value in trunk.state_dict().values():
            key.update(value.cpu().numpy().tobytes())
        loader = self.loader
        geometry = loader.image_size, loader.uncropped_size, loader.zoom
        key.update(repr([loader.faces.fingerprint, backbone, geometry, self._precision]).encode())
        return key.hexdigest()

    def _path(self, shard: int) -> Path:
        return self._folder / f"{shard:06}.fp16"

    def _fill(self, shards: list[int]) -> None:
        missing = [shard for shard in shards if not self._path(shard).exists()]
        total = sum(self._index.shards[shard].count for shard in missing)
        gigabytes = 2 * total * self._view_count * self._width / 1e9
        log.info(f"Features: {total:,} images ({gigabytes:.2f} GB) are still to be cached in {self._folder}.")
        done = 0
        with closing(Progress("Cached", "images")) as progress:
            for count in self._compute_missing(missing):
                done += count
                progress.advance(count, done / total)

    def _compute_missing(self, shards: list[int]) -> Iterator[int]:
        """Ranks, and other runs, each take whichever shards nobody has begun, and then wait for the rest."""
        for shard in shards:
            with suppress(locks.Taken):
                yield from self._compute_if_missing(shard, wait=False)
        for shard in shards:
            yield from self._compute_if_missing(shard, wait=True)

    def _compute_if_missing(self, shard: int, *, wait: bool) -> Iterator[int]:
        path = self._path(shard)
        with locks.claim(path.with_suffix(".lock"), str(path), wait=wait):
            if not path.exists():
                yield from self._compute(shard)

    def _compute(self, shard: int) -> Iterator[int]:
        """Write a shard's file, yielding the counts of images as they are done."""
        path = self._path(shard)
        for leftover in self._folder.glob(f".{path.name}.*{files.PARTIAL}"):
            leftover.unlink()
        self._model.on(self.ranks.device)
        checksum = xxhash.xxh3_128()
        with files.atomic(path) as temporary, temporary.open("wb") as file:
            for batch in self.loader.prefetcher.once(self._index.rows_of_shards([shard])):
                for images in batch.images.split(IMAGES_AT_A_TIME):
                    content = self._features_of(images).numpy().tobytes()
                    file.write(content)
                    checksum.update(content)
                    yield len(images)
            file.write(checksum.digest())

    @torch.no_grad()
    def _features_of(self, images: torch.Tensor) -> torch.Tensor:
        """N × views × width, in fp16 on the host."""
        with autocast(self._precision, self.ranks.device):
            by_view = [self._model.features(view) for view in self._model.views(images, self._view_count)]
            features = torch.stack(by_view, dim=1).half().cpu()
        if not features.isfinite().all():
            raise FacetrainError("The trunk's features do not fit fp16. Train without --feature-cache.")
        return features

    def _open(self, shard: int) -> NDArray[np.float16]:
        path = self._path(shard)
        content = np.memmap(path, np.uint8, "r") if path.stat().st_size else np.zeros(0, np.uint8)
        values, checksum = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
        if xxhash.xxh3_128_digest(values.data) != checksum.tobytes():
            raise FacetrainError(f"{path} is damaged. Delete it, and the same command computes it again.")
        return values.view(np.float16).reshape(-1, self._view_count, self._width)

    def _batch(self, request: Request, views: Sequence[int | slice]) -> Batch:
        """With one view, or a slice of views, for each row."""
        shards, positions = self._index.locate(request.rows)
        samples = zip(shards.tolist(), positions.tolist(), views, strict=True)
        features = np.stack([self._features[shard][position, view] for shard, position, view in samples])
        on_device = torch.from_numpy(features).to(self.ranks.device).float()
        return next(Batch.for_each([request], on_device, self.loader.labels))

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        def batch_of(step: int) -> Batch:
            drawn = uniform(seed_for(self._seed, "view", step), self.loader.positions(step))
            return self._batch(self.loader.request(step), (drawn * self._view_count).astype(int).tolist())

        with ThreadPoolExecutor(1) as pool:
            yield from ordered_map(pool, batch_of, range(start, stop), BATCHES_AHEAD)

    def once(self, rows: Rows) -> Iterator[Batch]:
        size = self.loader.prefetcher.inference_batch_size
        for start in batch_starts(rows, size, self.ranks.rank, self.ranks.count):
            batch_rows = rows[start : start + size]
            yield self._batch(Request(batch_rows), [slice(PREDICTION_VIEWS)] * len(batch_rows))
