"""`FaceLoader`: the trainer's loader, and the one for people with their own training loop."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.config import NO_SPLIT
from dist_train.data.augment import AUGMENTATIONS, RandomCrop, draw, draw_corners
from dist_train.data.copies import Copies, CopyGroups
from dist_train.data.framing import zoom_for
from dist_train.data.index import FaceIndex
from dist_train.data.prefetch import Batch, Prefetcher, Request, batch_starts
from dist_train.data.randomness import seed_for
from dist_train.data.sampling.dealing import places_of_rank
from dist_train.data.sampling.sampler import Sampler
from dist_train.data.sizing import batch_size_for
from dist_train.data.splitting.splits import TRAIN_NAMES, VERSION, Splits
from dist_train.data.storage.reader import open_shards
from dist_train.runtime.hardware import default_device
from shards.common.workers import cores_of_rank
from shards.errors import InputError, unknown_name


class SplitRules(NamedTuple):
    """What a run's splits depend on, besides its settings. It keeps them, so as to resume on the same rows."""

    version: int = VERSION
    copy_groups: CopyGroups | None = None  # Those that were found in a shard set that does not record them.


class FaceLoader:
    """Batches of faces from a shard set. Each pass over it is the next epoch. See docs/loader.md.

    `split` is `train` (the training splits, less the rows carved from them), `holdout` (the validation rows),
    the name of another split, or a list of splits to train on. `batch_size` is the global batch, over all ranks;
    `auto` takes it from the number of rows. The training split defaults to `auto` sampling with `vmer`
    augmentation; any other to `once`, which serves each labelled row exactly once over the ranks, unaugmented.
    """

    def __init__(
        self,
        data: str | Path,
        split: str | Sequence[str] = "train",
        label: str | None = None,
        image_size: int = 224,
        batch_size: int | Literal["auto"] = 64,
        sampling: str | None = None,
        augment: str | None = None,
        seed: int = 0,
        loader: str = "auto",
        rank: int = 0,
        world_size: int = 1,
        *,
        device: str | torch.device | None = None,
        workers: int | None = None,
        train_splits: Sequence[str] = (),
        test_split: str | None = None,
        val_split: str | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.1,
        shuffle_window: int = 16,
        crop_fraction: float = 1.0,
        face_ratio: float | None = None,
        cache: str | Path | None = None,
        cache_gb: float | None = None,
        rules: SplitRules | None = None,
    ) -> None:
        if val_fraction is None:
            val_fraction = 0.1
        elif not val_split:  # Whoever asks for a share wants it carved.
            val_split = NO_SPLIT
        if min(image_size, shuffle_window) < 1 or not (0 <= val_fraction <= 0.5 and 0 <= test_fraction <= 0.5):
            raise InputError("image_size and shuffle_window must be positive, and the fractions between 0 and 0.5.")
        if not 0.5 <= crop_fraction <= 1:
            raise InputError(f"crop_fraction is {crop_fraction}, and must be between 0.5 and 1.")
        self.opened = shard_set, store = open_shards(data, cache, cache_gb, world_size)
        self.index = index = FaceIndex(shard_set, label)
        self.classes = index.classes
        if not isinstance(split, str):
            train_splits, split = split, "train"
        version, copy_groups = rules or SplitRules()
        self.copies = Copies(self.opened, copy_groups)
        self.splits = Splits(
            index, train_splits, test_split, val_fraction, test_fraction, val_split, copies=self.copies, version=version
        )
        training = split == "train" or (split in TRAIN_NAMES and [split] == self.splits.train_splits)
        sampling = sampling or ("auto" if training else "once")
        augment = augment or ("vmer" if training and sampling != "once" else "none")
        for kind, name, valid in (
            ("sampling", sampling, ("auto", "balanced", "capped", "balanced-subset", "prior", "shuffle", "once")),
            ("augmentation", augment, AUGMENTATIONS),
            ("loader", loader, ("auto", "dali", "cpu")),
        ):
            if name not in valid:
                raise unknown_name(kind, name, valid)
        self.rows = self.splits.train if training else index.labelled(self.splits.rows(split))
        if not len(self.rows):
            raise InputError(f"No face in {split} has the label {index.label!r}.")
        self.batch_size = batch_size = batch_size_for(len(self.rows)) if batch_size == "auto" else batch_size
        if not 0 <= rank < world_size <= batch_size:
            raise InputError(
                f"Rank {rank} of {world_size} cannot share a global batch of {batch_size}: "
                "ranks count from 0, and each needs at least one sample."
            )
        self.sampler = (
            None if sampling == "once" else Sampler(index, self.rows, sampling, batch_size, seed, shuffle_window)
        )
        self.image_size, self.uncropped_size = image_size, round(image_size / crop_fraction)
        self.feed = Prefetcher(
            index,
            store,
            self.rows,
            image_size=self.uncropped_size,
            batch_size=-(-batch_size // world_size),
            loader=loader,
            device=torch.device(device or default_device()),
            workers=workers or cores_of_rank(),
            shards_in_use=self.sampler.shards_in_use if self.sampler else 0,
            zoom=zoom_for(face_ratio, shard_set.manifest.framing.face_ratio, shard_set) if face_ratio else 1.0,
        )
        self._starts = batch_starts(self.rows, self.feed.batch_size, rank, world_size)
        self.epoch = 0
        self._augmentation, self._seed = AUGMENTATIONS[augment], seed
        self._rank, self._world_size = rank, world_size

    def __len__(self) -> int:
        """This rank's batches in an epoch. Under `once`, a rank may have one fewer than another."""
        if self.sampler:
            return self.sampler.steps_per_epoch
        return len(self._starts)

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return self.steps((self.epoch - 1) * len(self), self.epoch * len(self))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`, counted from 0."""
        self.epoch = epoch

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """This rank's batches for the steps `start` to `stop - 1`, across epochs. To resume, start later."""
        return self.feed.batches(map(self.request, range(start, stop)))

    def places(self, step: int) -> NDArray[np.intp]:
        """Where this rank's samples stand in the global batch of `step`."""
        return places_of_rank(step, self.batch_size, self._rank, self._world_size)

    def request(self, step: int) -> Request:
        if self.sampler:
            places, slack = self.places(step), self.uncropped_size - self.image_size
            return Request(
                rows=self.sampler.batch(step)[places],
                augmentation=self._augmentation,
                draws=draw(self._seed, step, places),
                forecast=partial(self.sampler.forecast, step),
                crop=RandomCrop(self.image_size, draw_corners(self._seed, step, places, slack)) if slack else None,
            )
        start = self._starts[step % len(self)]
        plain = self.feed.request_at(self.rows, start, self.feed.batch_size)
        draws = draw(seed_for(self._seed, start), step // len(self), len(plain.rows))
        return plain._replace(augmentation=self._augmentation, draws=draws)
