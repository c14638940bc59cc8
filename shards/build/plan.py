"""Deciding, from the spool's small columns, which shard each crop goes to and which leak group it is in."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from shards.build import spool
from shards.copies import sketch
from shards.copies.search import find_copies
from shards.format import LabelInfo
from shards.groups import Ints, equal_pairs, joined, repeated
from shards.tables import name_key

MAX_SEPARATE_CLASSES = 16
MAX_SHARD_BYTES = 192 << 20


class Rows:
    """Every input of a build, as arrays. Text columns hold positions in `texts[column]`."""

    def __init__(self, spools: Sequence[Path]) -> None:
        self.spools = spools
        numbers = ("ordinal", "key", "content_hash", "face_hash", "identity_hash", "face_size")
        codes: dict[str, dict[str | None, int]] = {name: {None: 0} for name in ("split", "labels", "reason")}
        pieces: dict[str, list[Ints]] = {name: [] for name in (*numbers, *codes, "size")}
        for path in spools:
            batch = spool.read(path)
            for name in numbers:
                pieces[name].append(batch[name].fill_null(0).to_numpy().copy())
            pieces["size"].append(pc.binary_length(batch["jpeg"]).fill_null(0).to_numpy())
            for name, known in codes.items():
                encoded = batch[name].dictionary_encode(null_encoding="encode")
                found = [known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()]
                pieces[name].append(np.array(found, np.int32)[encoded.indices.to_numpy()])
        self.starts = np.cumsum([0, *map(len, pieces["key"])])
        self.columns = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
        self.texts = {name: list(known) for name, known in codes.items()}
        self._reject_repeated_names()
        self.kept = np.flatnonzero(self["reason"] == 0)

    def __getitem__(self, column: str) -> Ints:
        return self.columns[column]

    def _reject_repeated_names(self) -> None:
        kept = np.flatnonzero(self["reason"] == 0)
        twins = kept[repeated(self["key"][kept])]
        twins = twins[np.lexsort((self["ordinal"][twins], self["key"][twins]))]
        self["reason"][twins[1:][np.diff(self["key"][twins]) == 0]] = len(self.texts["reason"])
        self.texts["reason"].append("repeated name")

    def locate(self, rows: Ints) -> Iterator[tuple[Path, Ints]]:
        """For ascending `rows`: each spool file that holds some, and their places in it."""
        bounds = np.searchsorted(rows, self.starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            yield self.spools[number], rows[bounds[number] : bounds[number + 1]] - self.starts[number]

    def sketches(self, rows: Ints) -> sketch.Sketches:
        order = np.argsort(rows)
        found, filled = np.empty((len(rows), sketch.BYTES), np.uint8), 0
        for path, places in self.locate(rows[order]):
            found[order[filled : filled + len(places)]] = sketch.sketches_in(spool.read(path)["photo_sketch"])[places]
            filled += len(places)
        return found

    def jpegs(self, rows: Ints) -> list[bytes]:
        ascending, places = np.unique(rows, return_inverse=True)
        found = [jpeg for path, some in self.locate(ascending) for jpeg in spool.jpegs_in(spool.read(path), some)]
        return [found[place] for place in places]


class Classes:
    """Each label's classes. Spellings that differ only in letter case or spacing are one class."""

    def __init__(self, rows: Rows, declared: Mapping[str, LabelInfo], keep: Sequence[str]) -> None:
        records: list[dict[str, str]] = [json.loads(text or "{}") for text in rows.texts["labels"]]
        spellings: dict[str, Counter[str]] = {name: Counter() for name in declared if not keep or name in keep}
        for record, count in zip(records, np.bincount(rows["labels"], minlength=len(records)).tolist(), strict=True):
            for name, value in record.items():
                spellings.setdefault(name, Counter())[value] += count
        self.labels: dict[str, LabelInfo] = {}
        self._codes: dict[str, Ints] = {}
        self._rows = rows
        for name in [name for name in declared if name in spellings] or sorted(
            spellings, key=lambda n: (n != "class", n)
        ):
            label = declared.get(name, LabelInfo())
            # Of a class's spellings, the most common comes last and so stays.
            usual = {name_key(value): value for _, value in sorted((n, value) for value, n in spellings[name].items())}
            classes = label.classes or sorted(usual.values(), key=_natural)
            numbers = {name_key(value): number for number, value in enumerate(classes)}
            self.labels[name] = LabelInfo(classes=classes, ordinal=label.ordinal)
            codes = [numbers[name_key(record[name])] if name in record else -1 for record in records]
            self._codes[name] = np.array(codes, np.int16)

    def of(self, label: str, rows: Ints) -> Ints:
        """Class numbers, with -1 for unknown."""
        return self._codes[label][self._rows["labels"][rows]]

    def counts(self, label: str, rows: Ints) -> Ints:
        """How many of the rows each class has."""
        return np.bincount(self.of(label, rows) + 1, minlength=len(self.labels[label].classes) + 1)[1:]


def _natural(name: str) -> list[tuple[int, str]]:
    """Sorts `9` before `10`."""
    return [
        (len(text.lstrip("0")), text) if text.isdigit() else (1 << 30, text)
        for text in re.split(r"(\d+)", name.casefold())
    ]


def copy_groups(rows: Rows) -> Ints:
    """For each row, a number that it shares with the other copies of its photo; 0 if there is none."""
    order = np.argsort(rows["key"][rows.kept])  # So that the way in which the spool was cut up has no say.
    by_key = rows.kept[order]
    firsts = find_copies(rows.sketches(by_key), lambda places: rows.jpegs(by_key[places]))
    copies = np.flatnonzero(firsts != np.arange(len(firsts)))
    groups = joined(rows["face_hash"][rows.kept], order[copies], order[firsts[copies]])
    of_all = np.zeros(len(rows["key"]), np.uint64)
    of_all[rows.kept] = np.where(repeated(groups), groups, 0)
    return of_all


def leak_groups(identities: Ints, contents: Ints, copies: Ints) -> Ints:
    """One number for all the rows that are joined, directly or not, by an identity, a source file or a copy group."""
    pairs = np.concatenate([equal_pairs(contents), equal_pairs(copies, but=0)], axis=1)
    return joined(np.where(identities != 0, identities, contents), *pairs)


@dataclass
class Planned:
    path: str
    split: str
    main_class: str | None
    members: Ints  # Ascending positions in `Rows.kept`.


def plan_shards(rows: Rows, classes: Classes, main_label: str, shard_size: int) -> list[Planned]:
    """Within a split and class, order by key, which is a hash of the source's name, and cut into even shards."""
    names = classes.labels[main_label].classes
    separate = len(names) <= MAX_SEPARATE_CLASSES
    codes = classes.of(main_label, rows.kept) if separate else np.full(len(rows.kept), -1, np.int16)
    splits = rows["split"][rows.kept]
    planned = []
    for split, number in sorted((rows.texts["split"][number] or "", number) for number in np.unique(splits)):
        in_split = splits == number
        for code in np.unique(codes[in_split]).tolist():
            members = np.flatnonzero(in_split & (codes == code))
            members = members[np.argsort(rows["key"][rows.kept[members]])]
            size = int(rows["size"][rows.kept[members]].sum(dtype=np.int64))
            count = min(len(members), max(-(-len(members) // shard_size), -(-size // MAX_SHARD_BYTES)))
            stem = f"class{code:02}" if code >= 0 else "unknown" if separate else "mixed"
            for serial, share in enumerate(np.array_split(members, count)):
                path = f"{split}/{stem}-{serial:05}.tar"
                planned.append(Planned(path, split, names[code] if code >= 0 else None, np.sort(share)))
    return planned
