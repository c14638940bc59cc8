"""`facetrain shards info`: what a shard set holds, from its manifest alone."""

from collections import Counter
from typing import Any

from shards.common.text import format_table
from shards.format import DUPLICATES, REJECTED, Framing, ShardSet
from shards.reasons import NOT_LISTED

MAX_CLASSES_SHOWN = 30
MANY_LABELS = 6

Rows = list[list[object]]  # The first is the header.


def as_json(data: ShardSet) -> dict[str, Any]:
    """Return the totals, the manifest and its summary as one JSON object, without the lists of files."""
    return {
        "samples": sum(data.splits.values()),
        "shards": len(data.manifest.shards),
        "splits": data.splits,
        "fingerprint": data.fingerprint,
        **data.manifest.model_dump(exclude={"shards", "summary", "files"}),
        **data.manifest.summary.model_dump(),
    }


def as_text(data: ShardSet) -> str:
    """Describe the set for the terminal: an overview, a table for each label, and then rejections and copies."""
    tables = [format_table(table) for table in label_tables(data)]
    return "\n\n".join(["\n".join(overview(data)), *tables, "\n".join(rejections_and_copies(data))])


def overview(data: ShardSet) -> list[str]:
    """Return a line each on the set's size, its framing, its faces' sizes and its identities."""
    manifest = data.manifest
    sizes = manifest.summary.face_sizes
    identities = manifest.summary.identities
    detector = manifest.settings["detector"]
    lines = [
        f"{data.name}: {sum(data.splits.values()):,} faces in {len(manifest.shards):,} shards, from "
        f"{manifest.inputs['count']:,} inputs ({manifest.settings['format']}, detector {detector})",
        f"Framing: {_describe_framing(manifest.framing)}",
        f"{'Image' if detector == 'none' else 'Face'} size in the source: median {sizes['50']} px, "
        f"90% between {sizes['5']} and {sizes['95']}, smallest {sizes['0']}, largest {sizes['100']}",
    ]
    if manifest.combined_from:
        lines.insert(1, f"Combined from: {', '.join(manifest.combined_from)}")
    if any(identities.values()):
        lines.append("Identities: " + ", ".join(f"{count:,} in {split}" for split, count in identities.items()))
    return lines


def _describe_framing(framing: Framing) -> str:
    if framing.face_ratio:
        return f"the face spans {framing.face_ratio:.2f} of a crop"
    return "not measured" if framing.shows_faces is None else "unknown, since no face was found in most crops"


def label_tables(data: ShardSet) -> list[Rows]:
    """Return a table for each label. Many labels that have the same two classes share one."""
    labels = data.manifest.labels
    pairs = Counter(tuple(info.classes) for info in labels.values() if len(info.classes) == 2)
    shared = {pair for pair, count in pairs.items() if count >= MANY_LABELS}
    tables = [
        _number_table(data, label) if label in data.manifest.summary.numbers else _class_table(data, label)
        for label, info in labels.items()
        if tuple(info.classes) not in shared
    ]
    return tables + [_attribute_table(data, pair) for pair in pairs if pair in shared]


def _title(data: ShardSet, label: str) -> str:
    return f"{label} (main)" if label == data.manifest.main_label else label


def _number_table(data: ShardSet, label: str) -> Rows:
    of_splits = [data.manifest.summary.numbers[label][split] for split in data.splits]
    rows: Rows = [[f"{_title(data, label)}, a number", *data.splits]]
    rows.append(["  known", *(int(numbers["count"]) for numbers in of_splits)])
    for name in ("lowest", "median", "highest"):
        rows.append([f"  {name}", *(f"{numbers[name]:g}" if name in numbers else "" for numbers in of_splits)])
    return rows


def _attribute_table(data: ShardSet, classes: tuple[str, ...]) -> Rows:
    summary = data.manifest.summary
    _, second = classes
    rows: Rows = [[f"`{second}`, of {' and '.join(classes)}", *data.splits, "rejected"]]
    for label, info in data.manifest.labels.items():
        if tuple(info.classes) == classes:
            kept = [summary.counts[label][split][second] for split in data.splits]
            rows.append([f"  {_title(data, label)}", *kept, summary.rejected_classes[label][second]])
    return rows


def _class_table(data: ShardSet, label: str) -> Rows:
    """Tabulate how many samples each class has in each split, and how many it lost."""
    manifest = data.manifest
    classes = manifest.labels[label].classes
    counts = manifest.summary.counts[label]
    rejected = manifest.summary.rejected_classes[label]

    rows: Rows = [[_title(data, label), *data.splits, "rejected"]]
    for name in classes[:MAX_CLASSES_SHOWN]:
        kept = [counts[split][name] for split in data.splits]
        lost = rejected[name]
        share = f" ({lost / (lost + sum(kept)):.1%})" if lost else ""
        rows.append([f"  {name}", *kept, f"{lost:,}{share}"])
    if len(classes) > MAX_CLASSES_SHOWN:
        rows.append([f"  and {len(classes) - MAX_CLASSES_SHOWN:,} more; see --json", *[""] * len(data.splits), ""])

    unknown = [size - sum(counts[split].values()) for split, size in data.splits.items()]
    if any(unknown):
        by_reason = _rejections_by_reason(data)
        unknown_rejected = by_reason.total() - by_reason[NOT_LISTED] - sum(rejected.values())
        rows.append(["  (unknown)", *unknown, unknown_rejected])
    return rows


def _rejections_by_reason(data: ShardSet) -> Counter[str]:
    reasons: Counter[str] = Counter()
    for counts_in_split in data.manifest.summary.rejected.values():
        reasons.update(counts_in_split)
    return reasons


def rejections_and_copies(data: ShardSet) -> list[str]:
    """Return a line each on rejected inputs, on copies and on the overlap between splits."""
    summary = data.manifest.summary
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in _rejections_by_reason(data).most_common())
    lines = [f"Rejected: {reasons}; see {REJECTED}" if reasons else "Rejected: none"]
    copies = summary.duplicates
    if copies["groups"]:
        lines.append(
            f"{'Copies of a photo' if data.knows_copies else 'Identical files'}: {copies['images']:,} in "
            f"{copies['groups']:,} groups, {copies['conflicting']:,} of them with conflicting labels; see {DUPLICATES}"
        )
    overlaps = "; ".join(describe_overlap(pair) for pair in summary.overlap)
    lines.append(f"Overlap between splits: {overlaps or 'none'}")
    if not data.knows_copies:
        lines.append("That counts identical files only. `train` and `evaluate` also look for other copies of a photo.")
    return lines


def describe_overlap(pair: dict[str, Any]) -> str:
    """Put one entry of the summary's `overlap` into words."""
    text = f"{' and '.join(pair['splits'])} share {pair['identities']:,} identities and {pair['images']:,} photos"
    if not pair["images"] or "copies" not in pair:
        return text
    counts = " and ".join(f"{count:,} images of {split}" for split, count in pair["copies"].items())
    return f"{text} ({counts} have a copy in the other)"
