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
from shards.build.plan import Classes, Ints, Rows, among, repeated
from shards.format import DUPLICATES, REJECTED, WORK, Summary
from shards.tables import write_csv

MAX_SPLITS_COMPARED = 32


def audit(out: Path, rows: Rows, classes: Classes) -> Summary:
    """Write rejected.csv and duplicates.csv, and count everything."""
    rejected = np.flatnonzero(rows["reason"])
    listed = _fetch(rows, rejected, classes, ["source", "reason", "split"], by="ordinal")
    write_csv(out / REJECTED, ["source", "reason", "split", "labels"], listed, out / WORK)

    twins = rows.kept[repeated(rows["face_hash"][rows.kept])]
    listed = _fetch(rows, twins, classes, ["face_hash", "source_hash", "source", "split"], by="face_hash")
    conflicts = _conflicts(rows, classes, twins)
    flagged = ([*row, "yes" if face in conflicts else "no"] for face, *row in listed)
    write_csv(out / DUPLICATES, ["source_hash", "source", "split", "labels", "conflict"], flagged, out / WORK)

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
            "groups": len(np.unique(rows["face_hash"][twins])),
            "images": len(twins),
            "conflicting": len(conflicts),
        },
        overlap=_overlap(rows, identities),
    )


def _fetch(rows: Rows, wanted: Ints, classes: Classes, columns: Sequence[str], by: str) -> Iterator[list[Any]]:
    """The `columns` and labels of some inputs, in an order that does not depend on how the spool was cut up."""
    if not len(wanted):
        return
    stored = [name for name in columns if name != "reason"]
    table = pa.Table.from_batches(spool.read(path).select(stored).take(places) for path, places in rows.locate(wanted))
    order = np.lexsort((rows["ordinal"][wanted], rows[by][wanted]))
    for start in range(0, len(order), 65_536):
        chunk = order[start : start + 65_536]
        codes = {name: classes.of(name, wanted[chunk]).tolist() for name in classes.labels}
        for number, (record, row) in enumerate(zip(table.take(chunk).to_pylist(), wanted[chunk], strict=True)):
            record["reason"] = rows.texts["reason"][rows["reason"][row]]
            known = {name: classes.labels[name].classes[of[number]] for name, of in codes.items() if of[number] >= 0}
            yield [*(record[name] for name in columns), json.dumps(known, ensure_ascii=False)]


def _count(classes: Classes, label: str, members: Ints) -> dict[str, int]:
    names = classes.labels[label].classes
    counts = np.bincount(classes.of(label, members) + 1, minlength=len(names) + 1)[1:]
    return dict(zip(names, counts.tolist(), strict=True))


def _reasons(rows: Rows, rejected: Ints) -> dict[str, dict[str, int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for (split, reason), count in Counter(zip(rows["split"][rejected], rows["reason"][rejected], strict=True)).items():
        counts[rows.texts["split"][split] or "", (rows.texts["reason"][reason] or "").partition(":")[0]] += count
    reasons: dict[str, dict[str, int]] = {}
    for (split, reason), count in sorted(counts.items()):
        reasons.setdefault(split, {})[reason] = count
    return reasons


def _conflicts(rows: Rows, classes: Classes, twins: Ints) -> set[int]:
    """The hashes of faces whose copies disagree on a label."""
    conflicts: set[int] = set()
    for name in classes.labels:
        known = twins[classes.of(name, twins) >= 0]
        known = known[np.argsort(rows["face_hash"][known])]
        contents = rows["face_hash"][known]
        conflicts.update(contents[1:][(np.diff(contents) == 0) & (np.diff(classes.of(name, known)) != 0)].tolist())
    return conflicts


def _overlap(rows: Rows, identities: dict[str, Ints]) -> list[dict[str, Any]]:
    splits = sorted(sorted(identities, key=lambda split: -len(identities[split]))[:MAX_SPLITS_COMPARED])
    twins = rows.kept[repeated(rows["content_hash"][rows.kept])]
    numbers = rows["split"][twins]
    copies = {
        split: np.unique(rows["content_hash"][twins[numbers == rows.texts["split"].index(split)]]) for split in splits
    }
    overlap = []
    for one, other in combinations(splits, 2):
        people, images = (int(among(of[one], of[other]).sum()) for of in (identities, copies))
        if people or images:
            overlap.append({"splits": [one, other], "identities": people, "images": images})
    return overlap
