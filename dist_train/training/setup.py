"""Everything that a run needs before its first step, with all checks made before anything is written."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dist_train.config import CARVING, RunSettings, TrainSettings
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.loader import FaceLoader
from dist_train.data.randomness import seed_for
from dist_train.data.sizing import rate_for
from dist_train.evaluation.evaluate import groups_of
from dist_train.models import backbones
from dist_train.models.classifier import Classifier
from dist_train.models.store import About, Preprocessing, TrainingData
from dist_train.ranks import Ranks
from dist_train.tasks.task import Task
from dist_train.training import origin
from dist_train.training.schedule import Schedule, stretch
from dist_train.training.trackers import check_installed
from dist_train.training.validation import affordable_images
from shards.errors import InputError

COSINE_WARMUP = 0.15  # of the run
SMALL_LABEL = 12  # classes


@dataclass
class Job:
    """A run's data and schedule. Its settings have every default filled in."""

    settings: RunSettings
    loader: FaceLoader
    schedule: Schedule

    @property
    def fingerprint(self) -> str:
        return self.loader.index.data.fingerprint

    @property
    def loader_name(self) -> str:
        """`cpu` or `dali`."""
        return self.loader.feed.decoder.name


def prepare(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks, loader_name: str) -> Job:
    """`loader_name` takes the place of --loader."""
    settings = settings.model_copy(update={"backbone": origin.backbone(settings, flags)})
    backbones.architecture(settings.backbone)
    if settings.feature_cache and (not settings.freeze_trunk or settings.augment != "none"):
        raise InputError("--feature-cache holds features of unchanging images: add --freeze-trunk --augment none.")
    check_installed(settings)
    shared = {"label", "image_size", "batch_size", "sampling", "augment", "seed", "shuffle_window"}
    shared |= {"cache", "cache_gb", "crop_fraction", "face_ratio"}
    loader = FaceLoader(
        settings.data,
        **settings.model_dump(include=shared | CARVING),
        loader=loader_name,
        rank=ranks.rank,
        world_size=ranks.count,
        device=ranks.device,
        workers=settings.workers or ranks.cores,
    )
    assert loader.sampler
    if (loader.sampler.counts > 0).sum() < 2:
        raise InputError(f"The training rows have only one class of {loader.index.label!r}; there is nothing to learn.")
    if settings.schedule == "plateau" and not len(loader.splits.holdout):
        raise InputError("--schedule plateau watches validation, and no rows can be spared for it. Use `step`.")
    warmup = 0 if settings.freeze_trunk else backbones.WARMUP_STEPS.get(settings.backbone, 0)
    factor = stretch(loader.sampler, loader.batch_size)
    epochs = settings.epochs * (1 if "epochs" in flags else factor)
    if settings.schedule == "cosine":
        warmup = round(COSINE_WARMUP * min(epochs * len(loader), settings.max_steps or math.inf))
    filled: dict[str, Any] = {
        "label": loader.index.label,
        "by": _audited(settings, loader),
        "train_splits": loader.splits.train_splits,
        "test_split": loader.splits.test_split,
        "warmup_steps": warmup if settings.warmup_steps is None else settings.warmup_steps,
        "epochs": epochs,
        "batch_size": loader.batch_size,
    }
    if settings.lr == "auto":
        filled["lr"] = rate_for(loader.batch_size)
    if settings.val_images == "auto":
        filled["val_images"] = affordable_images(factor * len(loader) * loader.batch_size)
    settings = RunSettings(**settings.model_dump() | filled)
    return Job(settings, loader, Schedule(settings, len(loader), factor))


def _audited(settings: TrainSettings, loader: FaceLoader) -> list[str]:
    """The labels that the test score is broken down by. A mistake in them must not wait for the end of the run."""
    index, splits = loader.index, loader.splits
    if settings.by is None:
        small = [name for name, about in index.data.manifest.labels.items() if 2 <= len(about.classes) <= SMALL_LABEL]
        rows, chosen = splits.rows(splits.test_split) if splits.test_split else splits.holdout, [index.label]
        codes = {name: FaceIndex(index.data, name).codes[rows] for name in small if name != index.label}
        codes[index.label] = index.codes[rows]
        for name in small:
            if not any(_nested(codes[name], codes[other]) for other in chosen):
                chosen.append(name)
        return chosen[1:4]
    by = [name for name in settings.by if name != "none"]
    if by and splits.test_split:
        groups_of(index.data, by, splits.rows(splits.test_split))
    return by


def _nested(one: Rows, other: Rows) -> bool:
    """Whether one label is the other, or only cuts it finer, as FairFace's races do its ethnicities."""
    pairs = len(np.unique(one.astype(np.int32) << 16 | (other + 1)))
    return pairs == max(len(np.unique(one)), len(np.unique(other)))


def make_task(job: Job, *, load_weights: bool) -> Task:
    settings = job.settings
    name = backbones.architecture(settings.backbone)
    weights = origin.weights_file(settings) if load_weights else None
    torch.manual_seed(seed_for(settings.seed, "model"))
    classes = len(job.loader.classes)
    model = backbones.create(name, classes, settings.image_size, settings.dropout, weights, settings.head_widths)
    model.crop = settings.image_size if job.loader.uncropped_size > settings.image_size else None
    if settings.freeze_stride:
        model.freeze_early_layers(settings.image_size, settings.freeze_stride)
    if settings.freeze_trunk:
        model.network.freeze_trunk()
    return Task(model, settings.batch_size, settings.label_smoothing)


def describe_model(job: Job, model: Classifier) -> About:
    settings, index = job.settings, job.loader.index
    assert job.loader.sampler
    manifest, (mean, std) = index.data.manifest, model.normalisation
    framing = manifest.framing.reframed(settings.face_ratio)
    return About(
        backbone=settings.backbone,
        architecture=backbones.architecture(settings.backbone),
        head=settings.head_widths,
        origin=origin.describe(settings),
        label=index.label,
        classes=index.classes,
        ordinal=index.ordinal,
        preprocessing=Preprocessing(
            framing=framing,
            image_size=job.loader.uncropped_size,
            crop_size=model.crop,
            mean=mean,
            std=std,
        ),
        data=TrainingData(
            fingerprint=job.fingerprint,
            build_settings=manifest.settings,
            counts=dict(zip(index.classes, job.loader.sampler.counts.tolist(), strict=True)),
            **settings.model_dump(include=CARVING),
        ),
    )
