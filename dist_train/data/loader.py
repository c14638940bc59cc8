"""The loader: splits, sampling, augmentation and prefetching, put together."""

import copy
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, path_text, takes_settings
from dist_train.config.sections import StorageSettings
from dist_train.config.sizing import MOST_VIEWS, USUAL_PASSES, batch_size_for, crop_fraction_for
from dist_train.config.training import LoaderSettings
from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import RandomCrop, augmentations_for
from dist_train.data.batches import Batch, Request, batch_starts, request_at
from dist_train.data.faces import FaceSet
from dist_train.data.framing import zoom_for
from dist_train.data.index import Rows
from dist_train.data.prefetch import Prefetcher
from dist_train.data.randomness import seed_for
from dist_train.data.sampling.dealing import positions_of_rank
from dist_train.data.sampling.sampler import Sampler
from dist_train.data.splitting.names import TRAIN_NAMES, choose_splits
from dist_train.data.splitting.splits import VERSION, Splits
from dist_train.runtime.hardware import device_named
from dist_train.runtime.process import library_call
from shards.common.options import validated
from shards.errors import InputError


class Loader:
    """One rank's batches from one split of an open shard set. Each pass over it is the next epoch."""

    def __init__(
        self,
        faces: FaceSet,
        settings: LoaderSettings,
        split: str,
        rank: int,
        world_size: int,
        device: torch.device,
        split_version: int = VERSION,
        *,
        numbers_as_classes: bool = False,
    ) -> None:
        self.faces = faces
        train_splits = choose_splits(faces.data, [], settings).train
        self.labels = faces.labels(
            settings.label_names, train_splits, balance_by=settings.balance_by, numbers_as_classes=numbers_as_classes
        )
        self.classes = self.labels.first.classes
        self.classes_by_label = {
            column.name: column.classes
            for column, is_number in zip(self.labels.columns, self.labels.are_numbers, strict=True)
            if not is_number
        }
        self.splits = Splits(faces, self.labels, settings, split_version)
        self.epoch = 0
        self._seed = settings.seed
        self._rank = rank
        self._world_size = world_size

        is_training = split == "train" or (split in TRAIN_NAMES and [split] == self.splits.names.train)
        self.rows = self.splits.train if is_training else self.labels.known(self.splits.rows(split))
        if not len(self.rows):
            raise InputError(f"No face in {split} has the label {self.labels.listed()}.")
        sampling = settings.sampling or ("auto" if is_training else "once")
        self._make_sampler = partial(
            Sampler,
            faces.index,
            self.labels.strata,
            sampling=sampling,
            seed=settings.seed,
            window=settings.shuffle_window,
        )
        batch_size, crop_fraction = settings.batch_size, settings.crop_fraction
        self.batch_size = batch_size_for(self._rows_in_use(sampling)) if batch_size == "auto" else batch_size
        self.crop_fraction = (
            crop_fraction_for(self._rows_in_use(sampling)) if crop_fraction == "auto" else crop_fraction
        )
        self._check_rank()
        # Under `once`, the rows come in order.
        self.sampler = None if sampling == "once" else self._make_sampler(self.rows, batch_size=self.batch_size)
        augment = settings.augment or ("vmer" if is_training and self.sampler else "none")
        self.augmentations = augmentations_for(settings.model_copy(update={"augment": augment}))

        self.image_size = settings.image_size
        self.uncropped_size = round(settings.image_size / self.crop_fraction)
        self.zoom = _zoom(faces, settings.face_ratio)
        self.prefetcher = self._make_prefetcher(settings, device)
        self._batch_starts = batch_starts(self.rows, self.prefetcher.batch_size, rank, world_size)

    def _rows_in_use(self, sampling: str) -> int:
        """A run that balances groups is as short as its smallest cell demands, and so is sized as for fewer rows."""
        if sampling == "once" or not self.labels.balance_by:
            return len(self.rows)
        images_in_epoch = self._make_sampler(self.rows, batch_size=1).images_in_epoch
        return min(len(self.rows), MOST_VIEWS * images_in_epoch // USUAL_PASSES)

    def drawing_from(self, rows: Rows) -> Self:
        """The same loader, but that its sampler takes only these of its rows."""
        loader = copy.copy(self)
        loader.sampler = self._make_sampler(rows, batch_size=self.batch_size)
        return loader

    def _check_rank(self) -> None:
        if not 0 <= self._rank < self._world_size <= self.batch_size:
            raise InputError(
                f"Rank {self._rank} of {self._world_size} cannot share a global batch of {self.batch_size}: "
                "ranks count from 0, and each needs at least one sample."
            )

    def _make_prefetcher(self, storage: StorageSettings, device: torch.device) -> Prefetcher:
        largest_share = -(-self.batch_size // self._world_size)
        return Prefetcher(
            self.faces.index,
            self.faces.store,
            self.rows,
            image_size=self.uncropped_size,
            batch_size=largest_share,
            zoom=self.zoom,
            labels=self.labels,
            loader=storage.loader,
            device=device,
            workers=storage.workers,
            augmentations=self.augmentations,
            shards_in_use=self.sampler.shards_in_use if self.sampler else 0,
        )

    @property
    def backend(self) -> str:
        """`cpu` or `dali`."""
        return self.prefetcher.decoder.name

    def __len__(self) -> int:
        """This rank's batches in an epoch. Under `once`, a rank may have one fewer than another."""
        return self.sampler.steps_per_epoch if self.sampler else len(self._batch_starts)

    def __iter__(self) -> Iterator[Batch]:
        start = self.epoch * len(self)
        self.epoch += 1
        return self.steps(start, start + len(self))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`, counted from 0."""
        self.epoch = epoch

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """This rank's batches for the steps `start` to `stop - 1`, across epochs. To resume, start later."""
        return self.prefetcher.batches(map(self.request, range(start, stop)))

    def positions(self, step: int) -> NDArray[np.intp]:
        """Where this rank's samples stand in the global batch of `step`."""
        return positions_of_rank(step, self.batch_size, self._rank, self._world_size)

    def request(self, step: int) -> Request:
        """What this rank's batch of `step` holds, and how it is augmented."""
        if not self.sampler:
            return self._request_in_order(step)
        positions = self.positions(step)
        augmentations = self.augmentations
        if self.uncropped_size > self.image_size:
            augmentations += (RandomCrop(self.image_size),)
        global_rows = self.sampler.batch(step)
        return Request(
            rows=global_rows[positions],
            augmentations=augmentations,
            draws=Draws.at(self._seed, step, positions),
            forecast=partial(self.sampler.forecast, step),
            known_counts=self.labels.known_counts(global_rows),
        )

    def _request_in_order(self, step: int) -> Request:
        epoch, number = divmod(step, len(self))
        start = self._batch_starts[number]
        plain = request_at(self.faces.index, self.rows, start, self.prefetcher.batch_size)
        draws = Draws.at(seed_for(self._seed, start), epoch, np.arange(len(plain.rows)))
        return plain._replace(augmentations=self.augmentations, draws=draws)


def _zoom(faces: FaceSet, face_ratio: float | None) -> float:
    """How much of each crop's side to keep."""
    return zoom_for(face_ratio, faces.manifest.framing.face_ratio, faces.data) if face_ratio else 1.0


class FaceLoader(Loader):
    """Batches of faces from a shard set, for a training loop of your own. Each pass over it is the next epoch.

    A batch has `images` (uint8, N×3×H×W, RGB), `labels` (positions in the loader's `classes`) and `rows`. With
    several labels or a number, `targets` has each by name, and the loader's `classes_by_label` has their classes.
    """

    @takes_settings(
        settings_of(LoaderSettings),
        positional=["label", "image_size", "batch_size", "sampling", "augment", "seed", "loader", "rank", "world_size"],
    )
    def __init__(
        self,
        data: StrPath,
        split: str | Sequence[str] = "train",
        *,
        rank: int = 0,
        world_size: int = 1,
        device: str | torch.device | None = None,
        **settings: Any,
    ) -> None:
        """Open the shard set `data`, a folder or a URL.

        `split` is `train` (the training splits, less the rows held out from them), `holdout` (the validation rows), the
        name of another split, or a list of splits to train on. Each of `world_size` ranks gets its share of a batch.
        `device` defaults to CUDA, if there is a GPU.
        """
        if not isinstance(split, str):
            settings["train_splits"] = list(split or settings.get("train_splits", []))
            split = "train"
        checked = validated(LoaderSettings, {**settings, "data": path_text(data)}).honouring_val_fraction(
            settings.keys()
        )
        with library_call():
            faces = FaceSet.open(checked, max(1, world_size))
            super().__init__(faces, checked, split, rank, world_size, device_named(device))
