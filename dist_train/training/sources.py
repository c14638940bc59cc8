"""What the loop draws its batches from: the loader's images, or a frozen trunk's cached features of them."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from dist_train.data.index import Rows
from dist_train.data.loader import FaceLoader
from dist_train.data.prefetch import Batch, batch_starts
from dist_train.data.randomness import seed_for, uniform
from dist_train.models.classifier import PREDICTION_VIEWS, Classifier
from dist_train.runtime.hardware import autocast
from dist_train.runtime.ranks import Ranks
from dist_train.training.setup import Job
from shards.common import files, locks
from shards.common.progress import Progress, log
from shards.common.workers import ordered_map
from shards.errors import FacetrainError

CACHED_VIEWS = 5
IMAGES_AT_A_TIME = 32


class BatchSource:
    """Batches of images, for training steps and for validation."""

    def __init__(self, loader: FaceLoader, ranks: Ranks) -> None:
        self.loader, self.ranks = loader, ranks

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        return self.loader.steps(start, stop)

    def once(self, rows: Rows) -> Iterator[Batch]:
        """This rank's part of a pass through `rows`, as the model predicts from them."""
        feed = self.loader.feed
        return feed.once(rows, self.ranks.rank, self.ranks.count, feed.inference_batch_size)


class CachedFeatures(BatchSource):
    """A file for each shard (fp16 values, then their XXH3-128), shared by all runs on the same data and trunk."""

    def __init__(self, job: Job, model: Classifier, precision: str, ranks: Ranks) -> None:
        super().__init__(job.loader, ranks)
        settings, index = job.settings, job.loader.index
        self._settings, self._model = settings, model
        self._precision = precision
        self._views = CACHED_VIEWS if model.crop else 1
        key = xxhash.xxh3_128()
        for value in model.network.trunk.state_dict().values():
            key.update(value.cpu().numpy().tobytes())
        geometry = settings.image_size, job.loader.uncropped_size, job.loader.feed.zoom
        key.update(repr([job.fingerprint, settings.backbone, geometry, self._precision]).encode())
        self._folder = Path(settings.feature_cache or "", key.hexdigest())
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = index.shards_in(settings.train_splits)
        self._fill(needed)
        model.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]  # As engines expect it.
        self._arrays = {shard: self._open(shard) for shard in needed}

    def _path(self, shard: int) -> Path:
        return self._folder / f"{shard:06}.fp16"

    def _fill(self, needed: list[int]) -> None:
        """Ranks, and other runs, each take whichever shards nobody has begun, and then wait for the rest."""
        missing = [shard for shard in needed if not self._path(shard).exists()]
        total = sum(self.loader.index.shards[shard].count for shard in missing)
        gigabytes = 2 * total * self._views * self._model.network.width / 1e9
        log.info(f"Features: {total:,} images ({gigabytes:.2f} GB) are still to be cached in {self._folder}.")
        with closing(Progress("Cached", "images")) as progress:
            done = 0
            for wait in (False, True):
                for shard in missing:
                    lock = self._path(shard).with_suffix(".lock")
                    with suppress(locks.Taken), locks.claim(lock, str(self._path(shard)), wait=wait):
                        if not self._path(shard).exists():
                            for count in self._compute(shard):
                                progress.advance(count, (done := done + count) / total)

    @torch.no_grad()
    def _compute(self, shard: int) -> Iterator[int]:
        model, device = self._model.on(self.ranks.device), self.ranks.device
        rows = np.arange(*self.loader.index.starts[shard : shard + 2])
        for leftover in self._folder.glob(f".{self._path(shard).name}.*{files.PARTIAL}"):
            leftover.unlink()
        with files.atomic(self._path(shard)) as temporary, temporary.open("wb") as file:
            digest = xxhash.xxh3_128()
            for batch in self.loader.feed.once(rows):
                for images in batch.images.split(IMAGES_AT_A_TIME):
                    with autocast(self._precision, device):
                        maps = (
                            model.network.forward_features(model.normalised(view))
                            for view in model.views(images, self._views)
                        )
                        features = torch.stack(list(map(model.network.embed, maps)), dim=1).half().cpu()
                    if not features.isfinite().all():
                        raise FacetrainError("The trunk's features do not fit fp16. Train without --feature-cache.")
                    file.write(content := features.numpy().tobytes())
                    digest.update(content)
                    yield len(images)
            file.write(digest.digest())

    def _open(self, shard: int) -> np.ndarray:
        path = self._path(shard)
        content = np.memmap(path, np.uint8, "r") if path.stat().st_size else np.zeros(0, np.uint8)
        if xxhash.xxh3_128_digest(content[:-16].data) != content[-16:].tobytes():
            raise FacetrainError(f"{path} is damaged. Delete it, and the same command computes it again.")
        return content[:-16].view(np.float16).reshape(-1, self._views, self._model.network.width)

    def _batch(self, rows: Rows, views: list[Any]) -> Batch:
        places = zip(self.loader.index.locate(rows), views, strict=True)
        features = np.stack([self._arrays[shard][place, view] for (shard, place), view in places])
        return self.loader.feed.batch(torch.from_numpy(features).to(self.ranks.device).float(), rows)

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        def batch(step: int) -> Batch:
            drawn = uniform(seed_for(self._settings.seed, "view", step), self.loader.places(step)) * self._views
            return self._batch(self.loader.request(step).rows, drawn.astype(int).tolist())

        with ThreadPoolExecutor(1) as pool:
            yield from ordered_map(pool, batch, range(start, stop), 2)

    def once(self, rows: Rows) -> Iterator[Batch]:
        size = self.loader.feed.inference_batch_size
        for start in batch_starts(rows, size, self.ranks.rank, self.ranks.count):
            some = rows[start : start + size]
            yield self._batch(some, [slice(PREDICTION_VIEWS)] * len(some))
