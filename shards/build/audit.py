"""Accounting for a build: what was kept, what was rejected and why, what is there twice."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shards.build import spool
from shards.build.plan import Classes, Rows
from shards.format import DUPLICATES, REJECTED, WORK, Summary
from shards.groups import Ints, among, equal_pairs, joined, repeated
from shards.tables import write_csv

MAX_SPLITS_COMPARED = 32


def audit(out: Path, rows: Rows, classes: Classes) -> Summary:
    """Write rejected.csv and duplicates.csv, and count everything. The rows must have their `copy_group`."""
    rejected = np.flatnonzero(rows["reason"])
    listed = _fetch(rows, rejected, classes, ["source", "reason", "split"], by="ordinal")
    write_csv(out / REJECTED, ["source", "reason", "split", "labels"], listed, out / WORK)

    twins = np.flatnonzero(rows["copy_group"])
    listed = _fetch(rows, twins, classes, ["copy_group", "source_hash", "source", "split"], by="copy_group")
    conflicts = _conflicts(rows, classes, twins)
    flagged = ([*row, "yes" if group in conflicts else "no", f"c{group:016x}"] for group, *row in listed)
    header = ["source_hash", "source", "split", "labels", "conflict", "copy_group"]
    write_csv(out / DUPLICATES, header, flagged, out / WORK)

    numbers = rows["split"][rows.kept]
    splits = dict(sorted((rows.texts["split"][n] or "", rows.kept[numbers == n]) for n in np.unique(numbers)))
    identities = {
        split: np.setdiff1d(rows["identity_hash"][members], np.uint64(0)) for split, members in splits.items()
    }
    sizes = rows["face_size"][rows.kept]
    return Summary(
        counts={
            name: {split: _count(classes, name, members) for split, members in splits.items()}
            for name in classes.labels
        },
        identities={split: len(found) for split, found in identities.items()},
        face_sizes={str(p): int(np.percentile(sizes, p, method="nearest")) for p in (0, 5, 50, 95, 100) if len(sizes)},
        rejected=_reasons(rows, rejected),
        rejected_classes={name: _count(classes, name, rejected) for name in classes.labels},
        duplicates={
            "groups": len(np.unique(rows["copy_group"][twins])),
            "images": len(twins),
            "conflicting": len(conflicts),
        },
        overlap=_overlap(rows, identities),
    )


def _fetch(rows: Rows, wanted: Ints, classes: Classes, columns: Sequence[str], by: str) -> Iterator[list[Any]]:
    """The `columns` and labels of some inputs, in an order that does not depend on how the spool was cut up."""
    if not len(wanted):
        return
    stored = [name for name in columns if name not in ("reason", "copy_group")]
    table = pa.Table.from_batches(spool.read(path).select(stored).take(places) for path, places in rows.locate(wanted))
    order = np.lexsort((rows["ordinal"][wanted], rows[by][wanted]))
    for start in range(0, len(order), 65_536):
        chunk = order[start : start + 65_536]
        codes = {name: classes.of(name, wanted[chunk]).tolist() for name in classes.labels}
        for number, (record, row) in enumerate(zip(table.take(chunk).to_pylist(), wanted[chunk], strict=True)):
            record["reason"] = rows.texts["reason"][rows["reason"][row]]
            record["copy_group"] = int(rows["copy_group"][row])
            known = {name: classes.labels[name].classes[of[number]] for name, of in codes.items() if of[number] >= 0}
            yield [*(record[name] for name in columns), json.dumps(known, ensure_ascii=False)]


def _count(classes: Classes, label: str, members: Ints) -> dict[str, int]:
    return dict(zip(classes.labels[label].classes, classes.counts(label, members).tolist(), strict=True))


def _reasons(rows: Rows, rejected: Ints) -> dict[str, dict[str, int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for (split, reason), count in Counter(zip(rows["split"][rejected], rows["reason"][rejected], strict=True)).items():
        counts[rows.texts["split"][split] or "", (rows.texts["reason"][reason] or "").partition(":")[0]] += count
    reasons: dict[str, dict[str, int]] = {}
    for (split, reason), count in sorted(counts.items()):
        reasons.setdefault(split, {})[reason] = count
    return reasons


def _conflicts(rows: Rows, classes: Classes, twins: Ints) -> set[int]:
    """The groups whose copies disagree on a label."""
    conflicts: set[int] = set()
    for name in classes.labels:
        known = twins[classes.of(name, twins) >= 0]
        known = known[np.argsort(rows["copy_group"][known])]
        contents = rows["copy_group"][known]
        conflicts.update(contents[1:][(np.diff(contents) == 0) & (np.diff(classes.of(name, known)) != 0)].tolist())
    return conflicts


def _overlap(rows: Rows, identities: dict[str, Ints]) -> list[dict[str, Any]]:
    splits = sorted(sorted(identities, key=lambda split: -len(identities[split]))[:MAX_SPLITS_COMPARED])
    # Two faces of one file are of one photo too, though neither is a copy of the other.
    contents = rows["content_hash"][rows.kept]
    photos = joined(contents, *equal_pairs(rows["copy_group"][rows.kept], but=0))
    is_repeated = repeated(photos)
    photos, numbers = photos[is_repeated], rows["split"][rows.kept][is_repeated]
    shown = {split: np.sort(photos[numbers == rows.texts["split"].index(split)]) for split in splits}
    overlap = []
    for one, other in combinations(splits, 2):
        people = int(among(identities[one], identities[other]).sum())
        shared = np.intersect1d(shown[one], shown[other])
        if people or len(shared):
            copies = {split: int(among(shown[split], shared).sum()) for split in (one, other)}
            overlap.append({"splits": [one, other], "identities": people, "images": len(shared), "copies": copies})
    return overlap
