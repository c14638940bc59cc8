"""Drawing a model's explanations: average faces and maps, maps of single faces, and activation maximisation."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file

from dist_train.explaining import pictures
from dist_train.explaining.concepts import Concepts
from dist_train.explaining.faces import BATCH, LabelledFaces, Positions, SingleFace
from dist_train.explaining.maps import Readout, activation_maps, normalise
from dist_train.explaining.maximisation import maximise
from dist_train.models import backbones, tensors
from dist_train.models.classifier import Classifier
from dist_train.models.store import StoredModel
from dist_train.runs.explanations import (
    ARRAYS,
    AVERAGES,
    CAPTIONS,
    CONTENTS,
    MAXIMISATION,
    SHEET_OF_ARRAY,
    SINGLES,
    Contents,
    read_contents,
)
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.common.progress import Progress, log

LARGEST_SHARE = 1 / 8  # An average that one person makes up more of than this would be a portrait.
FINE_TUNED, PRETRAINED = "fine-tuned", "pretrained"


class Explainer:
    """Each `draw_` method adds a sheet of pictures and its arrays, and `write` stores them all."""

    def __init__(
        self, stored: StoredModel, model: Classifier, concepts: Concepts, pretrained_weights: Path | None = None
    ) -> None:
        """With `pretrained_weights`, the network is also explained as it was before fine-tuning."""
        metadata = stored.metadata
        self._classes = concepts.names
        self._readouts: dict[str, Readout] = {FINE_TUNED: concepts.logits, PRETRAINED: torch.clone}
        self._image_size = metadata.preprocessing.image_size
        self._input_size = metadata.preprocessing.input_size
        self._device = model.mean.device
        self._model = model
        self._networks = {FINE_TUNED: model}
        if pretrained_weights:
            pretrained = backbones.pretrained(metadata.architecture, self._input_size, pretrained_weights)
            self._networks[PRETRAINED] = pretrained.on(self._device)
        self._sheets: dict[str, Image.Image] = {}
        self._arrays: dict[str, torch.Tensor] = {}
        self._contents = Contents(classes=self._classes, model=stored.checksum, model_step=metadata.step)

    def _centre_crops(self, images: torch.Tensor) -> torch.Tensor:
        return self._model.views(images)[0]

    def _maps(self, images: torch.Tensor, classes: torch.Tensor) -> dict[str, torch.Tensor]:
        """The pretrained network knows other classes, so its maps are for whichever output is strongest, unnamed."""
        images = images.to(self._device)
        classes = classes.to(self._device)
        return {
            name: activation_maps(network, images, classes if name == FINE_TUNED else None, self._readouts[name]).cpu()
            for name, network in self._networks.items()
        }

    def draw_averages(self, labelled: LabelledFaces, per_class: int | None) -> None:
        """Each class's average face and average map, over up to `per_class` of its images."""
        by_class = labelled.spread_over_people(per_class)
        counts = [len(by_class.get(code, ())) for code in range(len(self._classes))]
        face_sums, map_sums = self._sums(labelled, by_class, sum(counts))
        divisors = torch.tensor(counts).clamp(min=1)[:, None, None]
        average_faces = (face_sums / divisors[:, None]).float()

        notes = [
            f"The averages are of {labelled.split}, in the data with the fingerprint {labelled.faces.fingerprint}."
        ]
        shown_faces: dict[int, torch.Tensor | None] = {}
        for code, positions in by_class.items():
            shown_faces[code] = average_faces[code]
            if not _is_anonymous(labelled.identities[positions]):
                notes.append(f"{self._classes[code]} has too few people for an anonymous average face.")
                average_faces[code] = 0
                shown_faces[code] = None

        self._arrays["average_faces"] = average_faces
        rows = {"average face": [None if face is None else pictures.picture(face) for face in shown_faces.values()]}
        for name, sums in map_sums.items():
            self._arrays[f"average_maps/{name}"] = (sums / divisors).float()
            overlays = [pictures.overlay(face, normalise(sums[code])) for code, face in shown_faces.items()]
            rows[f"average map, {name}"] = [*overlays]
        titles = [f"{self._classes[code]} ({counts[code]:,})" for code in by_class]
        self._sheets[AVERAGES] = pictures.sheet(titles, rows)
        self._contents.notes = notes
        self._contents.split = labelled.split
        self._contents.averaged = counts

    def _sums(
        self, labelled: LabelledFaces, by_class: dict[int, Positions], total: int
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """For each class, the sum of its faces, and the sum of their maps under each network."""
        face_sums = torch.zeros(len(self._classes), 3, self._input_size, self._input_size, dtype=torch.float64)
        map_sums = {name: torch.zeros_like(face_sums[:, 0]) for name in self._networks}
        done = 0
        with closing(Progress("Explained", "images")) as progress:
            for images, classes in labelled.batches(by_class, self._image_size):
                crops = self._centre_crops(images)
                face_sums.index_add_(0, classes, crops.double())
                for name, maps in self._maps(crops, classes).items():
                    map_sums[name].index_add_(0, classes, maps.double())
                done += len(images)
                progress.advance(len(images), done / total)
        return face_sums, map_sums

    def examples(self, labelled: LabelledFaces, per_class: int) -> Iterator[SingleFace]:
        """So many faces of each class, to be explained for their true class."""
        for images, classes in labelled.batches(labelled.spread_over_people(per_class), self._image_size):
            for image, code in zip(images, classes.tolist(), strict=True):
                yield SingleFace(f"true: {self._classes[code]}", image, code)

    def draw_singles(self, faces: list[SingleFace]) -> None:
        images = torch.stack([self._centre_crops(face.image).cpu() for face in faces])
        classes = torch.tensor([face.class_number for face in faces])
        maps_by_batch = list(map(self._maps, images.split(BATCH), classes.split(BATCH)))
        rows = {"face": list(map(pictures.picture, images))}
        for name in self._networks:
            maps = torch.cat([batch[name] for batch in maps_by_batch])
            self._arrays[f"single_maps/{name}"] = maps
            rows[f"map, {name}"] = list(map(pictures.overlay, images, maps))
        self._contents.singles = [face.title for face in faces]
        self._sheets[SINGLES] = pictures.sheet(self._contents.singles, rows)

    def draw_maximisation(self, steps: int) -> None:
        """The image that most excites each output."""
        count = len(self._classes)
        rows = {}
        for name, network in self._networks.items():
            log.info(f"Maximising {count} outputs of the {name} network.")
            images = maximise(network, range(count), self._input_size, steps, self._readouts[name])
            self._arrays[f"maximisation/{name}"] = images
            caption = name if name == FINE_TUNED else f"{name}: its own first {count} outputs"
            rows[caption] = list(map(pictures.picture, images))
        self._sheets[MAXIMISATION] = pictures.sheet(self._classes, rows)

    def write(self, out: Path, on_conflict: OnConflict) -> Contents:
        """Fill the folder. Earlier sheets of the same model and labels stay, unless they have been drawn again."""
        earlier = read_contents(out)
        is_of_same = earlier and (earlier.model, earlier.classes) == (self._contents.model, self._classes)
        if not earlier or not is_of_same or not earlier.sheets:
            earlier = self._contents.model_copy(update={"sheets": [], "notes": []})
        kept_sheets = [name for name in earlier.sheets if name not in self._sheets]
        arrays = _arrays_of(out / ARRAYS, kept_sheets) | self._arrays
        contents = earlier.model_copy(update=self._contents.as_dict())

        def write_contents(sheets: list[str]) -> None:
            contents.sheets = sheets
            owned.write_text(out / CONTENTS, files.as_json(contents.as_dict()), on_conflict)

        out.mkdir(parents=True, exist_ok=True)
        write_contents([])  # Until the end, so that a kill leaves no mix of two models' pictures on show.
        for name in CAPTIONS.keys() - kept_sheets:
            owned.remove(out / name)
        for name, sheet in self._sheets.items():
            with owned.writing(out / name, on_conflict) as temporary:
                sheet.save(temporary, "PNG")
        with owned.writing(out / ARRAYS, on_conflict) as temporary:
            tensors.save(arrays, temporary)
        write_contents([*kept_sheets, *self._sheets])
        return contents


def _is_anonymous(identities: NDArray[np.int64]) -> bool:
    _, images_of_each = np.unique(identities, return_counts=True)
    return bool(images_of_each.max() <= LARGEST_SHARE * len(identities))


def _arrays_of(path: Path, sheets: list[str]) -> dict[str, torch.Tensor]:
    """The stored arrays that belong to these sheets."""
    if not sheets:
        return {}
    stored = load_file(path).items()
    return {name: values.clone() for name, values in stored if SHEET_OF_ARRAY[name.partition("/")[0]] in sheets}
