"""Everything that a run needs before its first step, with all checks made before anything is written."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from dist_train.config import CARVING, TrainSettings
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.loader import FaceLoader
from dist_train.data.randomness import seed_for
from dist_train.evaluation.evaluate import groups_of
from dist_train.models import backbones
from dist_train.models.classifier import Classifier
from dist_train.models.store import About, Preprocessing, TrainingData
from dist_train.ranks import Ranks
from dist_train.training import origin
from dist_train.training.engine import needs_sync_batchnorm
from dist_train.training.schedule import Schedule, stretch
from dist_train.training.trackers import check_installed
from shards.errors import InputError
from shards.info import aligned
from shards.progress import log

COSINE_WARMUP = 0.15  # of the run
SMALL_LABEL = 12  # classes


@dataclass
class Job:
    """A run's data and schedule. Its settings have every default filled in."""

    settings: TrainSettings
    loader: FaceLoader
    schedule: Schedule

    @property
    def fingerprint(self) -> str:
        return self.loader.index.data.fingerprint


def prepare(settings: TrainSettings, flags: Mapping[str, Any], ranks: Ranks) -> Job:
    settings = settings.model_copy(update={"backbone": origin.backbone(settings, flags)})
    backbones.architecture(settings.backbone)
    if settings.feature_cache and (not settings.freeze_trunk or settings.augment != "none"):
        raise InputError("--feature-cache holds features of unchanging images: add --freeze-trunk --augment none.")
    check_installed(settings)
    shared = {"label", "image_size", "batch_size", "sampling", "augment", "seed", "loader", "shuffle_window"}
    shared |= {"cache", "cache_gb", "crop_fraction", "face_ratio"}
    loader = FaceLoader(
        settings.data,
        **settings.model_dump(include=shared | CARVING),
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
    factor = stretch(loader.sampler, settings.batch_size)
    epochs = settings.epochs * (1 if "epochs" in flags else factor)
    if settings.schedule == "cosine":
        warmup = round(COSINE_WARMUP * min(epochs * len(loader), settings.max_steps or math.inf))
    filled = {
        "label": loader.index.label,
        "by": _audited(settings, loader),
        "train_splits": loader.splits.train_splits,
        "test_split": loader.splits.test_split,
        "warmup_steps": warmup if settings.warmup_steps is None else settings.warmup_steps,
        "epochs": epochs,
    }
    settings = settings.model_copy(update=filled)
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


def outline(job: Job) -> Iterator[str]:
    """Rows, quotas and steps, and whatever about the data the user might not expect."""
    loader, settings, schedule = job.loader, job.settings, job.schedule
    assert loader.sampler
    trained, held = loader.sampler.counts.tolist(), loader.index.counts(loader.splits.holdout).tolist()
    quotas = iter(loader.sampler.quotas.before(1000) / 1000)
    shares = [f"{next(quotas):.4g}" if count and settings.sampling != "shuffle" else "-" for count in trained]
    rows = list(zip(loader.classes, trained, held, shares, strict=True))
    tested = "a part carved from it" if loader.splits.test_is_carved else settings.test_split or "nothing"
    yield f"The run trains on {', '.join(settings.train_splits)}, and is tested on {tested}."
    yield aligned([[settings.label, "training", "validation", "in a batch"], *rows[:30]])
    yield f"{schedule.total_steps:,} steps of {settings.batch_size} images at most, {len(loader):,} to an epoch."
    if schedule.stretch > 1:
        yield f"Epochs are so short that {schedule.stretch} count as one for validation and learning-rate decay."
    if absent := [name for name, count, _, _ in rows if not count]:
        yield f"No training image is {', '.join(absent[:30])}: the model cannot learn to predict that."
    if not any(held):
        yield "No group can be spared for validation, so the last model is kept rather than the best."
    elif unchecked := [name for name, count, spared, _ in rows if count and not spared]:
        yield f"Validation lacks {', '.join(unchecked[:30])}: no group of it can be spared from training."
    if not settings.test_split:
        yield "There is no test split, so the run ends without a test score."


def make_model(job: Job, ranks: Ranks, *, load_weights: bool) -> Classifier:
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
    has_batchnorm = any(isinstance(layer, _BatchNorm) and layer.training for layer in model.modules())
    if needs_sync_batchnorm(settings, ranks.count, ranks.device.type, has_batchnorm=has_batchnorm):
        log.info("Each rank's share of a batch is small, so BatchNorm's statistics are pooled over the ranks.")
        model.synchronise_batchnorm()
    return model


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
