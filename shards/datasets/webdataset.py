"""Someone else's WebDataset tars. `.cls` becomes the label `class`, and each plain field of `.json` a label."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from shards.datasets._base import Dataset, Entry, Item, split_in, split_of_file
from shards.format import INDEX_COLUMNS
from shards.sources import Member
from shards.tables import identity_columns, name_key

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm")
MAX_LABEL_BYTES = 1 << 20
_KEY = re.compile(r"(?:.*/)?[^./]*", re.DOTALL)


class Reader(Dataset):
    reads_tars = True
    layout = "tars of <key>.jpg with <key>.cls or <key>.json"

    def items(self, members: Iterable[Member]) -> Iterator[Item]:
        for key, sample in groupby(members, lambda member: _KEY.findall(member.name)[0]):
            images, parts = [], {}
            for member in sample:
                if member.name.lower().endswith(IMAGES):
                    images.append(member if member.fault else replace(member, content=member.read()))
                elif member.name.lower() in (f"{key.lower()}.cls", f"{key.lower()}.json") and not member.fault:
                    parts[member.name.lower().rpartition(".")[2]] = member.read()[:MAX_LABEL_BYTES]
            entry = _entry(parts, split_in(key) or split_of_file(member.root) or "all")
            images.sort(key=lambda image: (image.name.count("."), not image.name.lower().endswith(IMAGES[:2])))
            for number, image in enumerate(images):  # The others are masks, depth maps and the like.
                yield Item(image.name, entry._replace(fault="side image") if number else entry, image)
            if not images:
                yield Item(key, entry._replace(fault="missing file: the sample has no image"))


def _entry(parts: dict[str, bytes], split: str) -> Entry:
    try:
        record: dict[str, Any] = dict(json.loads(parts.get("json", b"{}")))
        nested = isinstance(record.get("labels"), dict)  # As in our own shards, where .cls only repeats a label.
        fields = record["labels"] if nested else {"class": parts.get("cls", b"").decode().strip(), **record}
    except (ValueError, TypeError, RecursionError):
        return Entry(split, fault="damaged labels: .json must be an object, and .cls text")
    about = {**fields, **record}
    people = identity_columns(about)
    labels = {
        name_key(name): str(value)
        for name, value in fields.items()
        if isinstance(value, str | int) and str(value) not in ("", "-1")
        if name_key(name) not in INDEX_COLUMNS and name not in people
    }
    identity = next((about[name] for name in people if about[name] not in (None, "")), None)
    return Entry(str(record.get("split") or split).lower(), labels, None if identity is None else str(identity))
