"""The model of a run: building it with its loss, and describing it for model.json."""

from pathlib import Path

import numpy as np
import torch

from dist_train.config.sections import SplitSettings
from dist_train.config.training import RunSettings
from dist_train.data.loader import Loader
from dist_train.data.randomness import seed_for
from dist_train.models import backbones
from dist_train.models.metadata import Head, ModelMetadata, Preprocessing, TrainingData
from dist_train.tasks.losses import loss_for
from dist_train.tasks.scales import scale_for
from dist_train.tasks.task import Task, TrainingTask


def heads_for(loader: Loader) -> list[Head]:
    """A head for each of the loader's labels, as its training rows have them."""
    assert loader.sampler
    labels = loader.labels
    heads = []
    for column, is_number in zip(labels.columns, labels.are_numbers, strict=True):
        rows = column.known(loader.rows)
        if is_number:
            numbers = column.numbers[rows]
            head = Head(name=column.name, scale=scale_for(numbers))
            names, counts = column.bands.names, np.bincount(column.bands.codes(numbers))
        else:
            head = Head(name=column.name, classes=column.classes, ordinal=column.ordinal)
            names, counts = column.classes, column.counts(rows)
        if column is labels.first:  # The sampler may draw from only some of the rows.
            class_codes = np.array([kind.class_code for kind in labels.strata.kinds])
            counts = np.bincount(class_codes + 1, loader.sampler.counts)[1:].astype(int)
        head.counts = dict(zip(names, counts.tolist(), strict=False))
        heads.append(head)
    return heads


def make_task(settings: RunSettings, loader: Loader, weights: Path | None) -> TrainingTask:
    """The task for the loader's labels. Layers that `weights` lacks are filled from the run's seed."""
    heads = heads_for(loader)
    outputs = sum(head.width for head in heads)
    architecture = backbones.architecture(settings.backbone)
    torch.default_generator.manual_seed(seed_for(settings.seed, "model"))
    model = backbones.create(
        architecture, outputs, settings.image_size, settings.dropout, weights, settings.head_widths
    )
    if loader.uncropped_size > settings.image_size:
        model.crop = settings.image_size
    if settings.freeze_stride:
        model.freeze_early_layers(settings.image_size, settings.freeze_stride)
    if settings.freeze_trunk:
        model.network.freeze_trunk()
    loss = loss_for(heads, settings)
    from_features = bool(settings.feature_cache)
    return TrainingTask(model, heads, loss, settings.layer_decay, from_features=from_features)


def describe_model(settings: RunSettings, loader: Loader, task: Task, origin: str) -> ModelMetadata:
    """All of model.json but the step and the checksums."""
    faces, model, first = loader.faces, task.model, task.heads[0]
    mean, std = model.normalisation
    framing = faces.framing.reframed(settings.face_ratio)
    return ModelMetadata(
        backbone=settings.backbone,
        architecture=backbones.architecture(settings.backbone),
        head=settings.head_widths,
        origin=origin,
        label=first.name,
        classes=first.classes,
        ordinal=first.ordinal,
        labels=task.heads,
        preprocessing=Preprocessing(
            framing=framing, image_size=loader.uncropped_size, crop_size=model.crop, mean=mean, std=std
        ),
        data=TrainingData(
            fingerprint=faces.fingerprint,
            build_settings=faces.manifest.settings,
            split_version=loader.splits.version,
            counts=first.counts,
            **settings.model_dump(include=set(SplitSettings.model_fields)),
        ),
    )
