"""The model of a run: building it with its loss, and describing it for model.json."""

from pathlib import Path

import torch

from dist_train.config.sections import SplitSettings
from dist_train.config.training import RunSettings
from dist_train.data.loader import Loader
from dist_train.data.randomness import seed_for
from dist_train.models import backbones
from dist_train.models.classifier import Classifier
from dist_train.models.metadata import ModelMetadata, Preprocessing, TrainingData
from dist_train.tasks.losses import loss_for
from dist_train.tasks.target import target_for
from dist_train.tasks.task import TrainingTask


def make_task(settings: RunSettings, loader: Loader, weights: Path | None) -> TrainingTask:
    """The task for the loader's label. Layers that `weights` lacks are filled from the run's seed."""
    label = loader.label
    target = target_for(label.name, label.classes, ordinal=label.ordinal)
    architecture = backbones.architecture(settings.backbone)
    torch.default_generator.manual_seed(seed_for(settings.seed, "model"))
    model = backbones.create(
        architecture, target.width, settings.image_size, settings.dropout, weights, settings.head_widths
    )
    if loader.uncropped_size > settings.image_size:
        model.crop = settings.image_size
    if settings.freeze_stride:
        model.freeze_early_layers(settings.image_size, settings.freeze_stride)
    if settings.freeze_trunk:
        model.network.freeze_trunk()
    loss = loss_for(target, settings)
    from_features = bool(settings.feature_cache)
    return TrainingTask(model, target, loss, settings.batch_size, settings.layer_decay, from_features=from_features)


def describe_model(settings: RunSettings, loader: Loader, model: Classifier, origin: str) -> ModelMetadata:
    """All of model.json but the step and the checksums."""
    assert loader.sampler
    faces, label = loader.faces, loader.label
    mean, std = model.normalisation
    framing = faces.framing.reframed(settings.face_ratio)
    return ModelMetadata(
        backbone=settings.backbone,
        architecture=backbones.architecture(settings.backbone),
        head=settings.head_widths,
        origin=origin,
        label=label.name,
        classes=label.classes,
        ordinal=label.ordinal,
        preprocessing=Preprocessing(
            framing=framing, image_size=loader.uncropped_size, crop_size=model.crop, mean=mean, std=std
        ),
        data=TrainingData(
            fingerprint=faces.fingerprint,
            build_settings=faces.manifest.settings,
            split_version=loader.splits.version,
            counts=dict(zip(label.classes, loader.sampler.counts.tolist(), strict=True)),
            **settings.model_dump(include=set(SplitSettings.model_fields)),
        ),
    )
