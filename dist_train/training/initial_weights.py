"""Where a run's first weights come from: a publisher, a file, an earlier run, or nowhere."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dist_train.config import TrainSettings
from dist_train.models import backbones
from dist_train.models.store import METADATA, MODEL, WEIGHTS, ModelMetadata, StoredModel
from shards.errors import InputError


def earlier_model(weights: str | None) -> Path | None:
    """The model folder of the run that `weights` names, or lies in."""
    if not weights or weights == "none":
        return None
    path = Path(weights).resolve()
    if path.is_dir():
        return StoredModel.open(path).folder
    folder = path.parents[2] / MODEL if path.match("checkpoints/*/*") else path.parent
    return folder if (folder / METADATA).is_file() else None


def _own_model(settings: TrainSettings) -> ModelMetadata | None:
    """A run that resumes no longer needs its --weights. If they are gone, its own model says what they were."""
    gone = settings.weights not in (None, "none") and not Path(settings.weights or "").exists()
    return (
        StoredModel.open(Path(settings.out)).about if gone and Path(settings.out, MODEL, METADATA).is_file() else None
    )


def backbone(settings: TrainSettings, flags: Mapping[str, Any]) -> str:
    """An earlier run brings its own."""
    if "backbone" not in flags and (own := _own_model(settings)):
        return own.backbone
    if not (folder := earlier_model(settings.weights)):
        return settings.backbone
    about = StoredModel.open(folder).about
    if "backbone" not in flags and backbones.architecture(settings.backbone) != about.architecture:
        return about.backbone
    if backbones.architecture(settings.backbone).partition(".")[0] != about.architecture.partition(".")[0]:
        raise InputError(f"{settings.weights} is a {about.backbone}, not a {settings.backbone}. Leave --backbone out.")
    return settings.backbone


def weights_file(settings: TrainSettings) -> Path | None:
    if not settings.weights:
        return backbones.pretrained_file(backbones.architecture(settings.backbone))
    if settings.weights == "none":
        return None
    path = Path(settings.weights)
    return StoredModel.open(path).folder / WEIGHTS if path.is_dir() else path


def describe(settings: TrainSettings) -> str:
    """For the model's card. It names no path."""
    name = backbones.architecture(settings.backbone)
    if not settings.weights:
        return backbones.terms(name)
    if settings.weights == "none":
        return "random weights"
    if folder := earlier_model(settings.weights):
        about = StoredModel.open(folder).about
        return f"an earlier model of {about.label}, which started from {about.origin}"
    if own := _own_model(settings):
        return own.origin
    known = f" (the published ones are {backbones.terms(name)})" if settings.backbone in backbones.BACKBONES else ""
    return f"the file {Path(settings.weights).name}, under its own terms{known}"
