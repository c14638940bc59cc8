"""Someone else's WebDataset tars. `.cls` becomes the label `class`, and each plain field of `.json` a label."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from shards.datasets._parsing import split_in, split_of_file
from shards.datasets._reader import Annotation, DatasetInput, DatasetReader
from shards.format import INDEX_COLUMNS
from shards.sources import Member
from shards.tables import identity_columns, name_key

JPEG_EXTENSIONS = (".jpg", ".jpeg")
IMAGE_EXTENSIONS = (*JPEG_EXTENSIONS, ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm")
MAX_LABEL_BYTES = 1 << 20
_KEY = re.compile(r"(?:.*/)?[^./]*", re.DOTALL)  # A path, up to the first dot in its last part.


class WebDatasetReader(DatasetReader):
    """Reads tars in which the neighbouring files that share a key make up one sample."""

    reads_tars = True
    layout = "tars of <key>.jpg with <key>.cls or <key>.json"

    def items(self, members: Iterable[Member]) -> Iterator[DatasetInput]:
        for key, sample in groupby(members, _key_of):
            yield from _inputs_of_sample(key, sample)


def _key_of(member: Member) -> str:
    return str(_KEY.findall(member.name)[0])


def _inputs_of_sample(key: str, sample: Iterable[Member]) -> Iterator[DatasetInput]:
    images = []
    label_files = {}  # Their content, by extension.
    for member in sample:  # Each must be read before the next is listed.
        name = member.name.lower()
        if name.endswith(IMAGE_EXTENSIONS):
            images.append(member if member.fault else replace(member, content=member.read()))
        elif name in (f"{key.lower()}.cls", f"{key.lower()}.json") and not member.fault:
            extension = name.rpartition(".")[2]
            label_files[extension] = member.read()[:MAX_LABEL_BYTES]
    annotation = _annotation(label_files, default_split=split_in(key) or split_of_file(member.root) or "all")
    if not images:
        yield DatasetInput(key, annotation._replace(fault="missing file: the sample has no image"))
        return
    photo, *side_images = sorted(images, key=_photo_first)
    yield DatasetInput(photo.name, annotation, photo)
    for image in side_images:  # Masks, depth maps and the like.
        yield DatasetInput(image.name, annotation._replace(fault="side image"), image)


def _photo_first(image: Member) -> tuple[int, bool]:
    """Sort `0.jpg` before `0.mask.jpg`, and then a JPEG before other formats."""
    is_jpeg = image.name.lower().endswith(JPEG_EXTENSIONS)
    return image.name.count("."), not is_jpeg


def _annotation(label_files: dict[str, bytes], default_split: str) -> Annotation:
    try:
        record: dict[str, Any] = dict(json.loads(label_files.get("json", b"{}")))
        if isinstance(record.get("labels"), dict):  # As in our own shards, where .cls only repeats a label.
            label_fields = record["labels"]
        else:
            label_fields = {"class": label_files.get("cls", b"").decode().strip(), **record}
    except (ValueError, TypeError, RecursionError):
        return Annotation(default_split, fault="damaged labels: .json must be an object, and .cls text")

    all_fields = {**label_fields, **record}
    identity_fields = identity_columns(all_fields)
    labels = {}
    for name, value in label_fields.items():
        is_class = isinstance(value, str | int) and str(value) not in ("", "-1")
        if is_class and name_key(name) not in INDEX_COLUMNS and name not in identity_fields:
            labels[name_key(name)] = str(value)
    identities = [str(all_fields[name]) for name in identity_fields if all_fields[name] not in (None, "")]
    split = str(record.get("split") or default_split).lower()
    return Annotation(split, labels, identity=identities[0] if identities else None)


READER = WebDatasetReader
