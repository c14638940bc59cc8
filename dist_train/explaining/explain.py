"""`facetrain explain`: average faces and maps, maps of single faces, and activation maximisation."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from dist_train.data.copies import Copies
from dist_train.data.prefetch import Prefetcher
from dist_train.data.randomness import hashes
from dist_train.data.storage.reader import OpenShards
from dist_train.evaluation.selection import Selection, select
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.explaining import pictures
from dist_train.explaining.maps import activation_maps, normalise
from dist_train.explaining.maximisation import maximise
from dist_train.explaining.settings import ExplainSettings
from dist_train.explaining.sheets import ARRAYS, AVERAGES, CAPTIONS, CONTENTS, MAXIMISATION, SINGLES, read_contents
from dist_train.models import backbones, tensors
from dist_train.models.store import WEIGHTS, StoredModel
from dist_train.prediction.predictor import Predictor
from dist_train.scores.outcomes import partition
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.common.progress import Progress, log
from shards.common.workers import cores_of_rank
from shards.errors import InputError

LARGEST_SHARE = 1 / 8  # An average that one person makes up more of than this would be a portrait.
MAX_SINGLES = 1_000
BATCH = 32
OURS, BEFORE = "fine-tuned", "pretrained"


class Single(NamedTuple):
    title: str
    image: torch.Tensor
    target: int


class Explainer:
    def __init__(self, stored: StoredModel, device: torch.device, pretrained: Path | None) -> None:
        self.stored, self.classes, self.device = stored, stored.about.classes, device
        preprocessing = stored.about.preprocessing
        self.size = preprocessing.crop_size or preprocessing.image_size
        self.model = stored.classifier().on(device)
        self.networks = {OURS: self.model}
        if pretrained:
            self.networks[BEFORE] = backbones.pretrained(stored.about.architecture, self.size, pretrained).on(device)
        self.sheets: dict[str, Image.Image] = {}
        self.arrays: dict[str, torch.Tensor] = {}
        self.contents: dict[str, Any] = {
            "classes": self.classes,
            "model": stored.about.checksums[WEIGHTS],
            "model_step": stored.about.step,
        }

    def maps(self, images: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        """The pretrained network knows other classes, so its maps are for whichever output is strongest, unnamed."""
        images, targets = images.to(self.device), targets.to(self.device)
        return {
            name: activation_maps(network, images, targets if name == OURS else None).cpu()
            for name, network in self.networks.items()
        }

    def crops(
        self, chosen: Selection, opened: OpenShards, places: np.ndarray
    ) -> Iterator[tuple[torch.Tensor, np.ndarray]]:
        """Batches of what the network sees of the selection's ascending `places`, with those places."""
        rows, size = chosen.rows[places], self.stored.about.preprocessing.image_size
        how: dict[str, Any] = {"loader": "cpu", "device": torch.device("cpu"), "workers": cores_of_rank()}
        feed = Prefetcher(chosen.index, opened.store, rows, image_size=size, batch_size=BATCH, zoom=chosen.zoom, **how)
        for start, batch in zip(range(0, len(rows), BATCH), feed.once(rows), strict=True):
            yield self.model.views(batch.images)[0], places[start : start + BATCH]

    def averages(self, chosen: Selection, opened: OpenShards, per_class: int | None) -> None:
        members = _spread(chosen, per_class)
        places, done = np.sort(np.concatenate(list(members.values()))), 0
        faces = torch.zeros(len(self.classes), 3, self.size, self.size, dtype=torch.float64)
        heat = {name: torch.zeros_like(faces[:, 0]) for name in self.networks}
        with closing(Progress("Explained", "images")) as progress:
            for images, some in self.crops(chosen, opened, places):
                truth = torch.from_numpy(chosen.truth[some]).long()
                faces.index_add_(0, truth, images.double())
                for name, maps in self.maps(images, truth).items():
                    heat[name].index_add_(0, truth, maps.double())
                progress.advance(len(some), (done := done + len(some)) / len(places))
        self.contents["notes"] = []
        counts = [len(members.get(code, ())) for code in range(len(self.classes))]
        divisors = torch.tensor(counts).clamp(min=1)[:, None, None]
        faces = (faces / divisors[:, None]).float()
        shown: dict[int, torch.Tensor | None] = {}
        for code, some in members.items():
            if np.unique(chosen.identities[some], return_counts=True)[1].max() > LARGEST_SHARE * len(some):
                self.contents["notes"].append(f"{self.classes[code]} has too few people for an anonymous average face.")
                faces[code], shown[code] = 0, None
            else:
                shown[code] = faces[code]
        self.arrays |= {"average_faces": faces} | {f"average_maps/{n}": (h / divisors).float() for n, h in heat.items()}
        rows = {"average face": [None if face is None else pictures.picture(face) for face in shown.values()]}
        for name, maps in heat.items():
            rows[f"average map, {name}"] = [
                pictures.overlay(face, normalise(maps[code])) for code, face in shown.items()
            ]
        self.sheets[AVERAGES] = pictures.sheet([f"{self.classes[code]} ({counts[code]:,})" for code in members], rows)
        self.contents["notes"].insert(
            0, f"The averages are of {chosen.split}, in the data with the fingerprint {opened.data.fingerprint}."
        )
        self.contents |= {"split": chosen.split, "averaged": counts}

    def examples(self, chosen: Selection, opened: OpenShards, count: int) -> Iterator[Single]:
        places = np.sort(np.concatenate(list(_spread(chosen, count).values())))
        for images, some in self.crops(chosen, opened, places):
            for image, code in zip(images, chosen.truth[some].tolist(), strict=True):
                yield Single(f"true: {self.classes[code]}", image, code)

    def photos(self, sources: Iterable[str]) -> Iterator[Single]:
        for face, image in Predictor(self.stored, self.model).with_crops(sources):
            if face.predicted is None or image is None:
                log.warning(f"{face.source} has no map: {face.status}.")
            else:
                title = f"{Path(face.source).name}: {face.predicted}"
                yield Single(title, self.model.views(image[None])[0][0], self.classes.index(face.predicted))

    def singles(self, singles: list[Single]) -> None:
        images = torch.stack([single.image.cpu() for single in singles])
        targets = torch.tensor([single.target for single in singles])
        parts = list(map(self.maps, images.split(BATCH), targets.split(BATCH)))
        rows = {"face": list(map(pictures.picture, images))}
        for name in self.networks:
            maps = self.arrays[f"single_maps/{name}"] = torch.cat([part[name] for part in parts])
            rows[f"map, {name}"] = list(map(pictures.overlay, images, maps))
        self.contents["singles"] = titles = [single.title for single in singles]
        self.sheets[SINGLES] = pictures.sheet(titles, rows)

    def maximisation(self, steps: int) -> None:
        rows, count = {}, len(self.classes)
        for name, network in self.networks.items():
            log.info(f"Maximising {count} outputs of the {name} network.")
            images = self.arrays[f"maximisation/{name}"] = maximise(network, range(count), self.size, steps)
            caption = name if name == OURS else f"{name}: its own first {count} outputs"
            rows[caption] = list(map(pictures.picture, images))
        self.sheets[MAXIMISATION] = pictures.sheet(self.classes, rows)

    def write(self, out: Path, on_conflict: OnConflict) -> None:
        """What an earlier call drew of the same model stays, unless it has been drawn again."""
        earlier = read_contents(out)
        if not earlier or earlier["model"] != self.contents["model"] or not earlier["sheets"]:
            earlier = {"sheets": [], "notes": []}
        kept = [name for name in earlier["sheets"] if name not in self.sheets]
        arrays = (
            {
                key: value.clone()
                for key, value in load_file(out / ARRAYS).items()
                if any(name.startswith(re.split("[_/]", key)[0]) for name in kept)
            }
            if kept
            else {}
        )
        out.mkdir(parents=True, exist_ok=True)
        contents = earlier | self.contents
        owned.write_text(out / CONTENTS, files.as_json(contents | {"sheets": []}), on_conflict)
        for name in CAPTIONS.keys() - kept:
            owned.remove(out / name)
        for name, sheet in self.sheets.items():
            with owned.writing(out / name, on_conflict) as temporary:
                sheet.save(temporary, "PNG")
        with owned.writing(out / ARRAYS, on_conflict) as temporary:
            tensors.save(arrays | self.arrays, temporary)
        owned.write_text(out / CONTENTS, files.as_json(contents | {"sheets": [*kept, *self.sheets]}), on_conflict)


def _spread(chosen: Selection, count: int | None) -> dict[int, np.ndarray]:
    """Up to `count` places of each class in the selection: one image of each person before a second of any."""
    members = partition(chosen.truth)
    for code, places in members.items():
        places = places[np.argsort(hashes(0, chosen.rows[places]))]
        people = chosen.identities[places]
        order = np.argsort(people, kind="stable")
        turn = np.empty(len(places), int)
        turn[order] = np.arange(len(places)) - np.searchsorted(people[order], people[order])
        members[code] = places[np.argsort(turn, kind="stable")[:count]]
    return members


def explain(
    stored: StoredModel,
    copies: Copies | None,
    settings: ExplainSettings,
    out: Path,
    device: torch.device,
    on_conflict: OnConflict,
    pretrained: Path | None = None,
) -> None:
    """`copies` are those of the shard set to explain the model on, if there is one."""
    if on_conflict is OnConflict.REFUSE:
        owned.require_free(*(out / name for name in (CONTENTS, ARRAYS, *CAPTIONS)))
    explainer, singles = Explainer(stored, device, pretrained), []
    if copies:
        opened = copies.opened
        chosen = select(stored, copies, EvaluateSettings(data="", out="", split=settings.split))
        singles = (
            list(islice(explainer.examples(chosen, opened, settings.examples), MAX_SINGLES + 1))
            if settings.examples
            else []
        )
    singles += islice(explainer.photos(settings.images), MAX_SINGLES + 1) if settings.images else []
    if len(singles) > MAX_SINGLES:
        raise InputError(f"Maps are drawn for up to {MAX_SINGLES:,} single faces. Give fewer --images or --examples.")
    if copies:
        explainer.averages(chosen, opened, settings.per_class)
    if singles:
        explainer.singles(singles)
    if settings.steps:
        explainer.maximisation(settings.steps)
    explainer.write(out, on_conflict)
