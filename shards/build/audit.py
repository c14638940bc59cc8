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
from shards.build.classes import UNKNOWN, ClassCodes
from shards.build.input_table import InputTable
from shards.format import DUPLICATES, REJECTED, WORK, Summary
from shards.groups import Ints, among, equal_pairs, joined, repeated
from shards.tables import write_csv

MAX_SPLITS_COMPARED = 32
FACE_SIZE_PERCENTILES = (0, 5, 50, 95, 100)
ROWS_AT_ONCE = 16_384  # So many are turned into Python objects at a time.

_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def audit(out: Path, inputs: InputTable, classes: ClassCodes, copy_groups: Ints) -> Summary:
    """Write rejected.csv and duplicates.csv, and return the counts for the manifest."""
    copies = np.flatnonzero(copy_groups)
    conflicts = _conflicting_groups(classes, copy_groups, copies)
    write_csv(out / REJECTED, ["source", "reason", "split", "labels"], _rejected_lines(inputs, classes), out / WORK)
    write_csv(
        out / DUPLICATES,
        ["source_hash", "source", "split", "labels", "conflict", "copy_group"],
        _duplicate_lines(inputs, classes, copy_groups, conflicts),
        out / WORK,
    )

    split_codes = inputs.split_codes[inputs.kept]
    rows_of_split = {split: inputs.kept[split_codes == code] for split, code in inputs.kept_splits()}
    identities_of_split = {split: _identities(inputs, rows) for split, rows in rows_of_split.items()}
    return Summary(
        counts={
            label: {split: _class_counts(classes, label, rows) for split, rows in rows_of_split.items()}
            for label in classes.labels
        },
        numbers={
            label: {split: _number_summary(classes, label, rows) for split, rows in rows_of_split.items()}
            for label, info in classes.labels.items()
            if info.numeric
        },
        identities={split: len(identities) for split, identities in identities_of_split.items()},
        face_sizes=_face_sizes(inputs),
        rejected=_rejection_counts(inputs),
        rejected_classes={label: _class_counts(classes, label, inputs.rejected) for label in classes.labels},
        duplicates={
            "groups": len(np.unique(copy_groups[copies])),
            "images": len(copies),
            "conflicting": len(conflicts),
        },
        overlap=_overlap(inputs, copy_groups, identities_of_split),
    )


def _rejected_lines(inputs: InputTable, classes: ClassCodes) -> Iterator[list[str]]:
    order = np.argsort(inputs.ordinal[inputs.rejected])
    for row, record in _read_records(inputs, classes, inputs.rejected, order, ["source", "split"]):
        reason = inputs.reasons[inputs.reason_codes[row]]
        yield [record["source"], reason, record["split"], record["labels"]]


def _duplicate_lines(
    inputs: InputTable, classes: ClassCodes, copy_groups: Ints, conflicts: set[int]
) -> Iterator[list[str]]:
    copies = np.flatnonzero(copy_groups)
    order = np.lexsort((inputs.ordinal[copies], copy_groups[copies]))
    for row, record in _read_records(inputs, classes, copies, order, ["source_hash", "source", "split"]):
        group = int(copy_groups[row])
        conflict = "yes" if group in conflicts else "no"
        yield [record["source_hash"], record["source"], record["split"], record["labels"], conflict, f"c{group:016x}"]


def _read_records(
    inputs: InputTable, classes: ClassCodes, rows: Ints, order: Ints, columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each of `rows[order]` with its `columns` from the spool, and with its known classes as JSON in `labels`.

    `rows` must ascend. Callers choose an `order` that does not depend on how the spool was cut up.
    """
    if not len(rows):
        return
    table = pa.Table.from_batches(
        spool.read(path).select(columns).take(positions) for path, positions in inputs.locate(rows)
    )
    for start in range(0, len(order), ROWS_AT_ONCE):
        chunk = order[start : start + ROWS_AT_ONCE]
        labels = classes.values(rows[chunk]).to_pylist()
        for row, record, values in zip(rows[chunk].tolist(), table.take(chunk).to_pylist(), labels, strict=True):
            known = {name: value for name, value in values.items() if value is not None}
            record["labels"] = _encode_json(known)
            yield row, record


def _conflicting_groups(classes: ClassCodes, copy_groups: Ints, copies: Ints) -> set[int]:
    """Return the copy groups whose members disagree on a label."""
    conflicts: set[int] = set()
    for label in classes.labels:
        labelled = copies[classes.codes(label, copies) != UNKNOWN]
        labelled = labelled[np.argsort(copy_groups[labelled])]
        groups = copy_groups[labelled]
        same_group_as_previous = np.diff(groups) == 0
        other_class_than_previous = np.diff(classes.codes(label, labelled)) != 0
        conflicts.update(groups[1:][same_group_as_previous & other_class_than_previous].tolist())
    return conflicts


def _class_counts(classes: ClassCodes, label: str, rows: Ints) -> dict[str, int]:
    return dict(zip(classes.labels[label].classes, classes.counts(label, rows).tolist(), strict=True))


def _number_summary(classes: ClassCodes, label: str, rows: Ints) -> dict[str, float]:
    numbers = classes.values_of(label, rows).drop_null().to_numpy()
    if not len(numbers):
        return {"count": 0}
    lowest, median, highest = np.quantile(numbers, [0, 0.5, 1]).tolist()
    return {"count": len(numbers), "lowest": lowest, "median": median, "highest": highest}


def _identities(inputs: InputTable, rows: Ints) -> Ints:
    """Return the distinct identity hashes of `rows`, sorted. The hash 0 stands for no identity."""
    return np.setdiff1d(inputs.identity_hash[rows], np.uint64(0))


def _face_sizes(inputs: InputTable) -> dict[str, int]:
    sizes = inputs.face_size[inputs.kept]
    if not len(sizes):
        return {}
    return {str(percent): int(np.percentile(sizes, percent, method="nearest")) for percent in FACE_SIZE_PERCENTILES}


def _rejection_counts(inputs: InputTable) -> dict[str, dict[str, int]]:
    """Count the rejected inputs by split, and then by kind of reason."""
    kinds = inputs.reason_kinds()
    by_code = Counter(zip(inputs.split_codes[inputs.rejected], inputs.reason_codes[inputs.rejected], strict=True))
    by_name: Counter[tuple[str, str]] = Counter()
    for (split_code, reason_code), count in by_code.items():
        by_name[inputs.split_names[split_code], kinds[reason_code]] += count
    counts: dict[str, dict[str, int]] = {}
    for (split, kind), count in sorted(by_name.items()):
        counts.setdefault(split, {})[kind] = count
    return counts


def _overlap(inputs: InputTable, copy_groups: Ints, identities_of_split: dict[str, Ints]) -> list[dict[str, Any]]:
    """Describe each pair of splits that shares identities or photos, as `Summary.overlap` has it."""
    largest_first = sorted(identities_of_split, key=lambda split: -len(identities_of_split[split]))
    splits = sorted(largest_first[:MAX_SPLITS_COMPARED])
    photos_of_split = _repeated_photos(inputs, copy_groups, splits)
    overlap = []
    for one, other in combinations(splits, 2):
        shared_identities = int(among(identities_of_split[one], identities_of_split[other]).sum())
        shared_photos = np.intersect1d(photos_of_split[one], photos_of_split[other])
        if shared_identities or len(shared_photos):
            copies = {split: int(among(photos_of_split[split], shared_photos).sum()) for split in (one, other)}
            overlap.append(
                {
                    "splits": [one, other],
                    "identities": shared_identities,
                    "images": len(shared_photos),
                    "copies": copies,
                }
            )
    return overlap


def _repeated_photos(inputs: InputTable, copy_groups: Ints, splits: Sequence[str]) -> dict[str, Ints]:
    """For each split, return the photo's number for each of its samples whose photo occurs again anywhere."""
    # Two faces of one file are of one photo too, though neither is a copy of the other.
    photos = joined(inputs.content_hash[inputs.kept], *equal_pairs(copy_groups[inputs.kept], but=0))
    is_repeated = repeated(photos)
    photos = photos[is_repeated]
    split_codes = inputs.split_codes[inputs.kept][is_repeated]
    return {split: np.sort(photos[split_codes == inputs.split_names.index(split)]) for split in splits}
