"""Mending a finished run's model for some groups, from its validation rows alone."""

from contextlib import closing

import numpy as np
import torch

from dist_train.config.sections import StorageSettings
from dist_train.data.faces import FaceSet
from dist_train.data.framing import zoom_for
from dist_train.data.index import Rows
from dist_train.data.labels import Labels
from dist_train.data.prefetch import Prefetcher
from dist_train.data.splitting.splits import Splits
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import StoredModel
from dist_train.runtime.hardware import inference_batch_size
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.calibration import calibrate
from dist_train.tasks.inference import computed_for
from dist_train.tasks.task import Task
from dist_train.training.last_layer import FULL_WEIGHT_FROM, Examples, LastLayer, refit
from dist_train.training.validation import sample_of
from shards.common.progress import Progress, log
from shards.common.text import format_table
from shards.errors import InputError

ROWS_IN_A_CELL = 400  # More add little, once the smallest cells are used up.
MOST_ROWS = 20_000
MOST_SHOWN = 30  # cells


def refitted(
    model: StoredModel, faces: FaceSet, by: list[str], storage: StorageSettings, ranks: Ranks
) -> tuple[Task, ModelMetadata]:
    """The model with new outputs for each of its labels of classes, calibrated anew. Numbers stay as they are."""
    metadata = model.metadata.model_copy(deep=True)
    labels = faces.labels(metadata.label_names)
    holdout = Splits(faces, labels, metadata.data.split_settings(), metadata.data.split_version).holdout
    groups = [column.name for column in faces.labels(by).columns]
    balanced = {
        head: faces.labels(
            [own.name], balance_by=[name for name in groups if name != own.name], numbers_as_classes=True
        )
        for head, own in enumerate(metadata.labels)
        if not own.scale and groups != [own.name]
    }
    if not balanced:
        raise InputError(f"Only a label of classes can be refitted, and the model has none besides {' '.join(groups)}.")
    samples = {head: _sample(own, holdout) for head, own in balanced.items()}
    rows = np.unique(np.concatenate(list(samples.values())))

    task = Task.load(model, ranks.device)
    layer = LastLayer(task)
    features = _features(task, layer, metadata, faces, rows, storage, ranks)
    people = np.concatenate([table["leak_group"].to_numpy() for table in faces.index.records(["leak_group"], rows)])
    for head, sample in samples.items():
        own, positions = balanced[head], np.searchsorted(rows, sample)
        truth, cells = own.first.codes[sample].astype(np.int64), own.strata.codes[sample]
        result = refit(Examples(features[positions], truth, cells, people[positions]), metadata.labels[head].width)
        layer.replace(head, result)
        stands_for = own.strata.counts(own.known(holdout)) / own.strata.counts(sample).clip(min=1)
        calibration = calibrate(metadata.labels[head], result.logits, truth.astype(np.float32), stands_for[cells])
        metadata.labels[head].calibration = calibration
        if len(samples) == 1:
            log.info(_describe(own, sample))
    metadata.refitted_by = groups
    return task, metadata


def _sample(labels: Labels, holdout: Rows) -> Rows:
    """The validation rows that have the class and the groups. Only large cells are thinned."""
    strata, name = labels.strata, labels.first.name
    rows = labels.known(holdout)
    rows = rows[np.array([kind.is_whole for kind in strata.kinds])[strata.codes[rows]]]
    lacking = [one for one, count in zip(labels.first.classes, labels.first.counts(rows), strict=True) if not count]
    if lacking:
        raise InputError(
            f"No validation row with a group has the {name} {', '.join(lacking[:MOST_SHOWN])}, so a refitted model "
            "could never predict that. Train with --balance-by instead, or with a larger --val-fraction."
        )
    labels.require_groups_in(rows, "validation")
    return sample_of(strata, rows, min(MOST_ROWS, int(strata.counts(rows).clip(max=ROWS_IN_A_CELL).sum())))


def _features(
    task: Task,
    layer: LastLayer,
    metadata: ModelMetadata,
    faces: FaceSet,
    rows: Rows,
    storage: StorageSettings,
    ranks: Ranks,
) -> torch.Tensor:
    size, face_ratio = metadata.preprocessing.image_size, metadata.framing.face_ratio
    stored_ratio = faces.manifest.framing.face_ratio
    prefetcher = Prefetcher(
        faces.index,
        faces.store,
        rows,
        image_size=size,
        batch_size=inference_batch_size(size, ranks.device),
        zoom=zoom_for(face_ratio, stored_ratio, faces.data) if face_ratio and stored_ratio else 1.0,
        device=ranks.device,
        workers=storage.workers,
    )
    batches = prefetcher.once(rows, ranks.rank, ranks.count)
    with closing(Progress("Read", "validation images")) as progress:
        shape = task.model.view_count, layer.width
        return torch.from_numpy(computed_for(rows, batches, layer.features, shape, ranks, progress))


def _describe(labels: Labels, rows: Rows) -> str:
    strata = labels.strata
    counts = {
        kind.name: int(count) for kind, count in zip(strata.kinds, strata.counts(rows), strict=True) if kind.is_whole
    }
    smallest_first = sorted(counts.items(), key=lambda item: item[1])
    text = format_table(
        [[" × ".join([labels.first.name, *strata.by]), "validation rows"], *smallest_first[:MOST_SHOWN]]
    )
    if smallest_first[0][1] < FULL_WEIGHT_FROM:
        text += f"\nA cell of under {FULL_WEIGHT_FROM} rows can hardly be mended this way. Try `train --balance-by`."
    return text
