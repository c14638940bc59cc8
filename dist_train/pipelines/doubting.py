"""The part of `inspect` that needs a run: predictions for rows that the predicting model never trained on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dist_train.config.commands import EvaluateSettings, InspectSettings
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.evaluation.model import outcomes_of, predict_rows
from dist_train.evaluation.overlap import find_overlap
from dist_train.evaluation.selection import Mask, Selection, select, splits_of_run
from dist_train.inspecting.suspects import Suspect, is_by_person, mistakes_of, suspects_of
from dist_train.models.store import StoredModel
from dist_train.runs.folder import RunFolder
from dist_train.runtime.ranks import Ranks
from dist_train.scores.outcomes import Outcomes
from dist_train.tasks.target import Number, Outputs, split_outputs
from dist_train.tasks.task import Task
from dist_train.training.cross_fitting import CrossFitting
from shards.common import files
from shards.common.progress import log
from shards.errors import InputError

FOLDS_FOLDER = ".folds"  # In --out: each fold's outputs, so that the same command carries on.


class Doubts(NamedTuple):
    """What a model makes of a shard set's labels."""

    mistakes: list[Suspect]  # Of the run's own model, on the rows that it did not train on.
    suspects: list[Suspect]
    notes: list[str]


def doubts(faces: FaceSet, data: str, settings: InspectSettings, ranks: Ranks) -> Doubts:
    assert settings.run
    model = StoredModel.open(Path(settings.run))
    scoring = EvaluateSettings(data=data, loader="cpu", face_ratio=settings.face_ratio, class_map=settings.class_map)
    selection = _all_splits(model, faces, scoring, settings.label)
    predict = partial(
        predict_rows, image_size=model.metadata.preprocessing.image_size, faces=faces, settings=scoring, ranks=ranks
    )

    run_splits = splits_of_run(model.metadata, faces)
    if run_splits and model.metadata.refitted_by:
        raise InputError(
            f"{settings.run} has learned from its validation rows too. Give the run that it was refitted from."
        )
    if run_splits:
        is_trained_on = np.isin(selection.rows, run_splits.train)
        is_own = ~is_trained_on & ~faces.copies.have_one_in(selection.rows, run_splits.train)
    else:
        is_trained_on = np.zeros(len(selection.rows), bool)
        is_own = ~find_overlap(model, selection, faces).is_seen
    task = Task.load(model, ranks.device)
    outputs = np.zeros((len(selection.rows), sum(target.output_width for target in task.targets)), np.float32)
    if is_own.any():
        outputs[is_own] = predict(task, selection=selection.only(is_own))

    is_judged, notes = is_own.copy(), []
    run = RunFolder(model.folder.resolve().parent)
    if settings.folds and is_trained_on.any() and run.exists():
        for is_in_fold, found in _cross_fitted(run, model, data, selection, predict, settings, ranks):
            outputs[is_in_fold] = found
            is_judged |= is_in_fold
        notes.append(f"Each training image was judged by one of {settings.folds} models that were trained without it.")
    if not is_judged.all():
        notes.append(
            f"{(~is_judged).sum():,} images were not judged, since the model trained on them or on their copies."
        )

    by_head = split_outputs(task.targets, outputs)
    mistakes = [
        one for name, rows, own in _outcomes(selection, by_head, is_own) for one in mistakes_of(name, rows, own)
    ]
    suspects: list[Suspect] = []
    for name, rows, own in _outcomes(selection, by_head, is_judged):
        by_person = faces.has_identities and not own.amounts and is_by_person(own.truth, own.identities)
        if by_person:
            notes.append(f"{name} hardly varies within a person, and so is judged by all of their photos.")
        suspects += suspects_of(name, rows, own, by_person=by_person)
    return Doubts(_surest_first(mistakes), _surest_first(suspects), notes)


def _cross_fitted(
    run: RunFolder,
    model: StoredModel,
    data: str,
    selection: Selection,
    predict: Callable[..., Outputs],
    settings: InspectSettings,
    ranks: Ranks,
) -> Iterator[tuple[Mask, Outputs]]:
    """The selected rows of each fold, with their outputs from a model that was trained on the other folds."""
    log.info(f"To judge the run's own training rows, {settings.folds} models are trained, each without some of them.")
    try:
        fitting = CrossFitting(run, model.metadata, data, settings.folds, ranks)
        for fold in fitting.folds:
            is_in_fold = np.isin(selection.rows, fitting.rows_of(fold))
            if not is_in_fold.any():
                continue
            job = files.digest(
                [model.metadata.digest_of_outputs(), selection.rows[is_in_fold].tolist(), settings.folds]
            )
            path = Path(settings.out, FOLDS_FOLDER, f"{job[:16]}.npy")
            if not ranks.on_main(path.exists):
                found = predict(fitting.trained_without(fold), selection=selection.only(is_in_fold))
                ranks.on_main(partial(_keep, path, found))
            yield is_in_fold, ranks.on_main(partial(np.load, path))
    except InputError as error:
        raise InputError(f"The run cannot be trained again. {error} With --folds 0, it need not be.") from None


def _keep(path: Path, outputs: Outputs) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, outputs)


def _all_splits(model: StoredModel, faces: FaceSet, scoring: EvaluateSettings, names: Sequence[str]) -> Selection:
    """One selection of every row that has one of these labels of the model, in the data's own terms."""
    heads = [model.metadata.position_of(name) for name in names] or None
    selection = select(model, faces, scoring, heads, rows=np.arange(len(faces.index), dtype=np.int32))
    # A model of age ranges cannot suggest an age in years.
    truths = [one for one in selection.truths if isinstance(one.target, Number) or not faces.label(one.label).numeric]
    if not truths:
        raise InputError(f"The model predicts classes, and so cannot check the numbers of {selection.truths[0].label}.")
    return replace(selection, truths=truths)


def _outcomes(selection: Selection, by_head: Sequence[Outputs], is_used: Mask) -> Iterator[tuple[str, Rows, Outcomes]]:
    """Each label's name, those of some rows that have it, and their outcomes."""
    used = selection.only(is_used)
    for truth in used.truths:
        if truth.is_known.any():
            outcomes = outcomes_of(truth, by_head[truth.head][is_used], used.identities, {})
            yield truth.label, used.rows[truth.is_known], outcomes


def _surest_first(suspects: list[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda suspect: -suspect.doubt)
