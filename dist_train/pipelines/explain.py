"""`facetrain explain`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_train.config.commands import EvaluateSettings, ExplainSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.config.training import TrainSettings
from dist_train.data.faces import FaceSet
from dist_train.evaluation.selection import select
from dist_train.explaining.concepts import Concepts
from dist_train.explaining.explainer import Explainer
from dist_train.explaining.faces import LabelledFaces, SingleFace
from dist_train.models import backbones
from dist_train.models.store import StoredModel
from dist_train.pipelines.result import NotebookView, Result
from dist_train.prediction.faces import FaceFinder
from dist_train.prediction.inputs import as_list, inputs
from dist_train.provenance.framing import training_framing
from dist_train.reporting import figures
from dist_train.reporting.run_report import write_report
from dist_train.runs.explanations import ARRAYS, CAPTIONS, CONTENTS, Contents
from dist_train.runs.folder import RunFolder
from dist_train.runtime.hardware import default_device, tuned_for
from dist_train.runtime.process import library_call
from dist_train.tasks.target import RangesOfYears, split_outputs
from dist_train.tasks.task import Task
from dist_train.training.initial_weights import InitialWeights
from shards.common import owned
from shards.common.options import validated
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.errors import InputError

MAX_SINGLES = 1_000


class Explanations(Result):
    """Pictures of what a model looks at, as `explain` returns them.

    Attributes:
        path: Their folder, which also has the same as numbers.
        pictures: The paths of the PNG files.
        notes: What they are of, and what was left out.
    """

    path: Path

    def __init__(self, path: Path, contents: Contents) -> None:
        super().__init__(path)
        self.pictures = [self.path / name for name in CAPTIONS if name in contents.sheets]
        self.notes = contents.notes

    def __str__(self) -> str:
        return f"See {self._path_as_given}"

    def _notebook_view(self) -> NotebookView:
        return NotebookView(
            pictures={CAPTIONS[path.name]: figures.picture_url(path) for path in self.pictures}, notes=self.notes
        )


@takes_settings(settings_of(ExplainSettings))
@library_call()
def explain(run: StrPath, **settings: Any) -> Explanations:
    """Draw average faces, class activation maps, and the images that most excite each output.

    `run` is a run, whose settings fill in the defaults, or a model folder by itself.
    """
    checked = validated(ExplainSettings, settings)
    folder = RunFolder(as_path(run))
    model = StoredModel.open(folder.path)
    trained = TrainSettings(**folder.config().settings) if folder.exists() else None
    if not trained and not checked.out:
        raise InputError(f"{folder.path} is a model without its run, so give --out.")
    pretrained_weights = _pretrained_weights(checked, trained, model, folder.path)
    location = _data_location(checked, trained)
    faces = FaceSet.at(location) if location else None

    out = Path(checked.out) if checked.out else folder.explanations
    if checked.out:
        owned.require_free(*(out / name for name in (CONTENTS, ARRAYS, *CAPTIONS)))
    on_conflict = OnConflict.REFUSE if checked.out else OnConflict.SET_ASIDE
    with tuned_for(default_device()) as device:
        contents = draw_explanations(model, faces, checked, out, device, on_conflict, pretrained_weights)
    if not checked.out:
        write_report(folder, folder.result())
    return Explanations(out, contents)


def _pretrained_weights(
    settings: ExplainSettings, trained: TrainSettings | None, model: StoredModel, run: Path
) -> Path | None:
    """The file of the network as it was before fine-tuning, if that is to be explained too."""
    if not settings.pretrained:
        if settings.weights:
            raise InputError("--weights names the file for --pretrained.")
        return None
    if settings.weights:
        return Path(settings.weights)
    if not trained:
        return backbones.pretrained_file(model.metadata.architecture)
    initial = InitialWeights(trained)
    if initial.parent:
        raise InputError(f"{run} started from {trained.weights}. Explain that run, or give published --weights.")
    file = initial.file()
    if not file:
        raise InputError(f"{run} started from random weights, so there is no pretrained network to explain.")
    return file


def _data_location(settings: ExplainSettings, trained: TrainSettings | None) -> str | None:
    """The shard set to average over. It is the run's, unless only the user's own photos are asked for."""
    if settings.data:
        return settings.data
    needs_data = settings.examples or settings.split or settings.per_class
    if trained and (needs_data or not settings.images):
        return trained.data
    if needs_data:
        raise InputError("--examples, --split and --per-class need --data.")
    return None


def draw_explanations(
    model: StoredModel,
    faces: FaceSet | None,
    settings: ExplainSettings,
    out: Path,
    device: torch.device,
    on_conflict: OnConflict,
    pretrained_weights: Path | None = None,
) -> Contents:
    """Draw what the settings ask for, and write it into `out`."""
    task = Task.load(model, device)
    concepts = Concepts(model.metadata, settings.label)
    explainer = Explainer(model, task.model, concepts, pretrained_weights)
    labelled = _labelled_faces(model, faces, settings.split, concepts) if faces else None

    singles: list[SingleFace] = []
    if labelled and settings.examples:
        singles += islice(explainer.examples(labelled, settings.examples), MAX_SINGLES + 1)
    if settings.images:
        singles += islice(_faces_in_photos(model, task, concepts, settings.images), MAX_SINGLES + 1)
    if len(singles) > MAX_SINGLES:
        raise InputError(f"Maps are drawn for up to {MAX_SINGLES:,} single faces. Give fewer --images or --examples.")

    if labelled:
        explainer.draw_averages(labelled, settings.per_class)
    if singles:
        explainer.draw_singles(singles)
    if settings.steps:
        explainer.draw_maximisation(settings.steps)
    return explainer.write(out, on_conflict)


def _labelled_faces(model: StoredModel, faces: FaceSet, split: str | None, concepts: Concepts) -> LabelledFaces:
    selection = select(model, faces, EvaluateSettings(data=faces.name, split=split), concepts.heads)
    truths = [truth for truth in selection.truths if not isinstance(truth.target, RangesOfYears)]
    if not truths:
        raise InputError(f"The model predicts years, and {faces.name} has only ranges of them to average over.")
    positions = np.concatenate([np.flatnonzero(truth.is_known) for truth in truths])
    codes = np.concatenate([concepts.of(truth.head, truth.values[truth.is_known]) for truth in truths])
    order = np.argsort(positions, kind="stable")
    rows, identities = selection.rows[positions[order]], selection.identities[positions[order]]
    return LabelledFaces(faces, selection.split, rows, codes[order], identities, selection.zoom)


def _faces_in_photos(model: StoredModel, task: Task, concepts: Concepts, sources: list[str]) -> Iterator[SingleFace]:
    """Each is explained for what is predicted of it."""
    finder = FaceFinder(model.metadata, training_framing(model))
    for photo in inputs(as_list(sources)):
        [[face]], pixels = finder.find([photo.loaded()])
        if not len(pixels):
            log.warning(f"{face.source} has no map: {face.status}.")
            continue
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        with torch.no_grad():
            by_head = split_outputs(task.targets, task.outputs(images.to(task.device)).cpu().numpy())
        for head in concepts.heads:
            (concept,) = concepts.of(head, task.targets[head].decode(by_head[head]).astype(float)).tolist()
            yield SingleFace(f"{Path(face.source).name}: {concepts.names[concept]}", images[0], concept)
