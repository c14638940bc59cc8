"""Filling in the settings that are left to the data and the backbone."""

from collections.abc import Set
from typing import Any

from dist_train.config.sizing import affordable_images, rate_for
from dist_train.config.training import RunSettings, TrainSettings
from dist_train.data.index import Rows
from dist_train.data.labels import DEMOGRAPHIC, MANY_LABELS
from dist_train.data.loader import Loader
from dist_train.models import backbones
from dist_train.models.families import UNNORMALISED, Family
from dist_train.scores.audit import is_nested
from dist_train.tasks.groups import groups_of, is_measured
from dist_train.training.initial_weights import RANDOM
from dist_train.training.schedule import total_steps

WARMUP_SHARE = 0.15  # of the run
SMALL_LABEL = 12  # classes
MOST_AUDITED = 3  # labels


def family_to_fit(settings: TrainSettings, chosen: Set[str]) -> Family | None:
    """The backbone's family, if pretrained layers are fine-tuned at a rate that the user has left to our recipe."""
    is_left_to_us = settings.fit_backbone and (settings.lr == "auto" or "lr" not in chosen)
    if not is_left_to_us or settings.freeze_trunk or settings.weights == RANDOM:
        return None
    return backbones.family(settings.backbone, settings.image_size)


def filled_in(
    settings: TrainSettings, loader: Loader, family: Family | None, epochs: int, epochs_per_validation: int
) -> RunSettings:
    """The settings with a value for each `auto`, and for each default that depends on the data."""
    assert loader.sampler
    sampling = loader.sampler.sampling
    splits = loader.splits.names
    values: dict[str, Any] = {
        "label": loader.labels.names,
        "balance_by": list(loader.labels.strata.by),
        "by": _audited_labels(settings.by, loader),
        "train_splits": splits.train,
        "test_split": splits.test,
        "val_split": splits.validation,
        "sampling": sampling,
        "epochs": epochs,
        "batch_size": loader.batch_size,
        "crop_fraction": loader.crop_fraction,
        "lr": _peak_rate(settings, family, loader.batch_size),
        "layer_decay": settings.layer_decay or (family.layer_decay if family else 1.0),
    }
    if settings.warmup_steps is None:
        values["warmup_steps"] = _warmup_steps(settings, family, total_steps(epochs, len(loader), settings.max_steps))
    if settings.select_by == "auto" and settings.balance_by:
        values["select_by"] = "worst_group"
    elif settings.select_by == "auto":
        values["select_by"] = "accuracy" if sampling in ("prior", "shuffle") else "balanced_accuracy"
    if settings.val_images == "auto":
        values["val_images"] = affordable_images(epochs_per_validation * len(loader) * loader.batch_size)
    return RunSettings(**settings.model_dump() | values)


def _peak_rate(settings: TrainSettings, family: Family | None, batch_size: int) -> float:
    rate = rate_for(batch_size) if settings.lr == "auto" else settings.lr
    if family and family.rate_factor != 1:
        return float(f"{rate * family.rate_factor:.2g}")
    return rate


def _warmup_steps(settings: TrainSettings, family: Family | None, steps: int) -> int:
    longest = round(WARMUP_SHARE * steps)
    if settings.decays_to_zero:
        return longest
    if family:
        return min(family.warmup_steps, longest)
    if settings.backbone in backbones.VGGS and not settings.freeze_trunk:  # Even at a paper's rate, or the user's.
        return UNNORMALISED.warmup_steps
    return 0


def _audited_labels(given: list[str] | None, loader: Loader) -> list[str]:
    """The labels that the test score is broken down by. A mistake in them must not wait for the end of the run."""
    splits = loader.splits
    test = splits.names.test
    if given is None:
        return list(loader.labels.strata.by) or _small_labels(loader, splits.rows(test) if test else splits.holdout)
    names = [name for name in given if name != "none"]
    if names and test:
        groups_of(loader.faces, [name for name in names if not is_measured(loader.faces, name)], splits.rows(test))
    return names


def _small_labels(loader: Loader, rows: Rows) -> list[str]:
    """Labels of a few classes, other than those that say the same as an earlier one, or as a lone predicted one.

    Of several predicted labels, each is audited by the others.
    """
    faces, labels = loader.faces, loader.labels
    small = [name for name, info in faces.manifest.labels.items() if 2 <= len(info.classes) <= SMALL_LABEL]
    if len(small) > MANY_LABELS:
        small = [name for name in small if DEMOGRAPHIC.search(name)] or small
    codes_of_taken = []
    if len(labels.names) == 1:
        codes_of_taken.append(labels.first.codes[rows])
    else:
        small.sort(key=lambda name: name not in labels.names)
    names = []
    for name in small:
        codes = faces.label(name).codes[rows]
        if not any(is_nested(codes, other) for other in codes_of_taken):
            codes_of_taken.append(codes)
            names.append(name)
        if len(names) == MOST_AUDITED:
            break
    return names
