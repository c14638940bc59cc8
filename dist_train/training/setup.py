"""Everything that a run needs before its first step, with all checks made before anything is written."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from dist_train import config
from dist_train.config import AUTO_SPLIT, CARVING, RunSettings, TrainSettings
from dist_train.data.framing import framing_of
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.loader import FaceLoader, SplitRules
from dist_train.data.randomness import seed_for
from dist_train.data.sizing import rate_for
from dist_train.evaluation.selection import groups_of
from dist_train.models import backbones
from dist_train.models.classifier import Classifier
from dist_train.models.families import UNNORMALISED, Family
from dist_train.models.store import ModelMetadata, Preprocessing, TrainingData
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Task
from dist_train.training import initial_weights
from dist_train.training.schedule import USUAL_EPOCHS, Schedule, epochs_per_validation
from dist_train.training.trackers import check_installed
from dist_train.training.validation import affordable_images
from shards.errors import InputError
from shards.tables import identity_columns

COSINE_WARMUP = 0.15  # of the run
SMALL_LABEL = 12  # classes


class Precedent(NamedTuple):
    """What a run that has begun keeps, besides its settings."""

    rules: SplitRules = SplitRules()
    epochs_per_validation: int | None = (
        None  # None for a new run, and for one of version 1 or 2, which did not record it.
    )


@dataclass
class Job:
    """A run's data and schedule. Its settings have every default filled in."""

    settings: RunSettings
    loader: FaceLoader
    schedule: Schedule
    family: Family | None  # That of its backbone, if the recipe was fitted to it.

    @property
    def fingerprint(self) -> str:
        return self.loader.index.data.fingerprint

    @property
    def loader_name(self) -> str:
        """`cpu` or `dali`."""
        return self.loader.feed.decoder.name

    @property
    def precedent(self) -> Precedent:
        found_copies = None if self.loader.index.data.knows_copies else self.loader.copies.known
        return Precedent(SplitRules(self.loader.splits.version, found_copies), self.schedule.epochs_per_validation)


def prepare(
    settings: TrainSettings,
    flags: Mapping[str, Any],
    ranks: Ranks,
    loader_name: str,
    precedent: Precedent | None = None,
) -> Job:
    """`loader_name` takes the place of --loader."""
    rules, factor = precedent or Precedent()
    chosen = config.choices(flags).chosen
    settings = settings.model_copy(update={"backbone": initial_weights.backbone(settings, flags)})
    backbones.architecture(settings.backbone)
    if settings.feature_cache and (not settings.freeze_trunk or settings.augment != "none"):
        raise InputError("--feature-cache holds features of unchanging images: add --freeze-trunk --augment none.")
    check_installed(settings)
    loader = _make_loader(settings, chosen, ranks, loader_name, rules)
    assert loader.sampler
    recipe_epochs = USUAL_EPOCHS if "epochs" in flags else settings.epochs
    factor = factor or epochs_per_validation(
        loader.sampler, loader.batch_size, recipe_epochs if rules.version >= 2 else None
    )
    epochs = settings.epochs * (1 if "epochs" in flags else factor)
    filled: dict[str, Any] = {
        "label": loader.index.label,
        "by": _audited(settings, loader),
        "train_splits": loader.splits.train_splits,
        "test_split": loader.splits.test_split,
        "val_split": loader.splits.val_split,
        "sampling": loader.sampler.sampling,
        "epochs": epochs,
        "batch_size": loader.batch_size,
    }
    if settings.select_by == "auto":
        filled["select_by"] = "accuracy" if loader.sampler.sampling in ("prior", "shuffle") else "balanced_accuracy"
    if settings.val_images == "auto":
        filled["val_images"] = affordable_images(factor * len(loader) * loader.batch_size)
    family = _family_to_fit(settings, chosen)
    steps = min(epochs * len(loader), settings.max_steps or epochs * len(loader))
    settings = RunSettings(**settings.model_dump() | filled | _rates(settings, family, loader.batch_size, steps))
    return Job(settings, loader, Schedule(settings, len(loader), factor), family)


def _make_loader(settings: TrainSettings, chosen: Set[str], ranks: Ranks, name: str, rules: SplitRules) -> FaceLoader:
    shared = {"label", "image_size", "batch_size", "sampling", "augment", "seed", "shuffle_window"}
    shared |= {"cache", "cache_gb", "crop_fraction", "face_ratio", *CARVING}
    if not settings.val_split and "val_fraction" not in chosen:  # A recipe's share yields to the dataset's own `val`.
        settings = settings.model_copy(update={"val_split": AUTO_SPLIT})
    loader = FaceLoader(
        settings.data,
        **settings.model_dump(include=shared),
        loader=name,
        rank=ranks.rank,
        world_size=ranks.count,
        device=ranks.device,
        workers=settings.workers or ranks.cores,
        rules=rules,
    )
    assert loader.sampler
    label = loader.index.label
    if identity_columns([label]) and rules.version >= 2:
        others = [name for name in loader.index.data.manifest.labels if not identity_columns([name])]
        raise InputError(f"{label!r} says who is shown, which is never learned. Give --label: {', '.join(others)}.")
    if (loader.sampler.counts > 0).sum() < 2:
        raise InputError(f"The training rows have only one class of {label!r}; there is nothing to learn.")
    if settings.schedule == "plateau" and not len(loader.splits.holdout):
        raise InputError("--schedule plateau watches validation, and no rows can be spared for it. Use `step`.")
    return loader


def _family_to_fit(settings: TrainSettings, chosen: Set[str]) -> Family | None:
    """None unless pretrained layers are fine-tuned, at a rate that the user has left to one of our own recipes."""
    is_left_to_us = settings.fit_backbone and (settings.lr == "auto" or "lr" not in chosen)
    if not is_left_to_us or settings.freeze_trunk or settings.weights == "none":
        return None
    return backbones.family(settings.backbone, settings.image_size)


def _rates(settings: TrainSettings, family: Family | None, batch_size: int, steps: int) -> dict[str, float]:
    lr = rate_for(batch_size) if settings.lr == "auto" else settings.lr
    layer_decay, warmup = 1.0, 0
    if family:
        lr, layer_decay = lr if family.rate_factor == 1 else float(f"{lr * family.rate_factor:.2g}"), family.layer_decay
        warmup = min(family.warmup_steps, round(COSINE_WARMUP * steps))
    elif settings.backbone in backbones.VGGS and not settings.freeze_trunk:
        warmup = UNNORMALISED.warmup_steps
    if settings.schedule == "cosine":
        warmup = round(COSINE_WARMUP * steps)
    return {
        "lr": lr,
        "layer_decay": settings.layer_decay or layer_decay,
        "warmup_steps": warmup if settings.warmup_steps is None else settings.warmup_steps,
    }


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
    weights = initial_weights.weights_file(settings) if load_weights else None
    torch.manual_seed(seed_for(settings.seed, "model"))
    classes = len(job.loader.classes)
    model = backbones.create(name, classes, settings.image_size, settings.dropout, weights, settings.head_widths)
    model.crop = settings.image_size if job.loader.uncropped_size > settings.image_size else None
    if settings.freeze_stride:
        model.freeze_early_layers(settings.image_size, settings.freeze_stride)
    if settings.freeze_trunk:
        model.network.freeze_trunk()
    return Task(model, settings.batch_size, settings.label_smoothing, settings.layer_decay)


def describe_model(job: Job, model: Classifier) -> ModelMetadata:
    settings, index = job.settings, job.loader.index
    assert job.loader.sampler
    manifest, (mean, std) = index.data.manifest, model.normalisation
    framing = framing_of(job.loader.opened).reframed(settings.face_ratio)
    return ModelMetadata(
        backbone=settings.backbone,
        architecture=backbones.architecture(settings.backbone),
        head=settings.head_widths,
        origin=initial_weights.describe(settings),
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
            split_version=job.loader.splits.version,
            counts=dict(zip(index.classes, job.loader.sampler.counts.tolist(), strict=True)),
            **settings.model_dump(include=CARVING),
        ),
    )
