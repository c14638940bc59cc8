"""`facetrain shards info`: what a shard set holds, from its manifest alone."""

from collections import Counter
from typing import Any

from shards.common.text import format_table
from shards.format import DUPLICATES, REJECTED, Framing, ShardSet

MAX_CLASSES_SHOWN = 30


def as_json(data: ShardSet) -> dict[str, Any]:
    content = data.manifest.model_dump(exclude={"shards", "summary", "files"})
    totals = {"samples": sum(data.splits.values()), "shards": len(data.manifest.shards), "splits": data.splits}
    return {**totals, "fingerprint": data.fingerprint, **content, **data.manifest.summary.model_dump()}


def as_text(data: ShardSet) -> str:
    manifest, summary, splits = data.manifest, data.manifest.summary, data.splits
    reasons = sum(map(Counter, summary.rejected.values()), Counter[str]())
    sizes, detector = summary.face_sizes, manifest.settings["detector"]
    lines = [
        f"{data.folder}: {sum(splits.values()):,} faces in {len(manifest.shards):,} shards, from "
        f"{manifest.inputs['count']:,} inputs ({manifest.settings['format']}, detector {detector})",
        f"Framing: {_framing(manifest.framing)}",
        f"{'Image' if detector == 'none' else 'Face'} size in the source: median {sizes['50']} px, "
        f"90% between {sizes['5']} and {sizes['95']}, smallest {sizes['0']}, largest {sizes['100']}",
    ]
    if any(summary.identities.values()):
        lines.append("Identities: " + ", ".join(f"{count:,} in {split}" for split, count in summary.identities.items()))
    for name, label in manifest.labels.items():
        counts, lost = summary.counts[name], summary.rejected_classes[name]
        rows: list[list[object]] = [[name + " (main)" * (name == manifest.main_label), *splits, "rejected"]]
        for value in label.classes[:MAX_CLASSES_SHOWN]:
            kept = [counts[split][value] for split in splits]
            share = f" ({lost[value] / (lost[value] + sum(kept)):.1%})" if lost[value] else ""
            rows.append([f"  {value}", *kept, f"{lost[value]:,}{share}"])
        if any(unknown := [size - sum(counts[split].values()) for split, size in splits.items()]):
            rows.append(["  (unknown)", *unknown, reasons.total() - sum(lost.values())])
        lines += ["", format_table(rows)]
        if len(label.classes) > MAX_CLASSES_SHOWN:
            lines.append(f"  and {len(label.classes) - MAX_CLASSES_SHOWN:,} more classes; --json has them all")
    lines.append("")
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    lines.append(f"Rejected: {listed}; see {REJECTED}" if reasons else "Rejected: none")
    if (twins := summary.duplicates)["groups"]:
        lines.append(
            f"{'Copies of a photo' if data.knows_copies else 'Identical files'}: {twins['images']:,} in "
            f"{twins['groups']:,} groups, {twins['conflicting']:,} of them with conflicting labels; see {DUPLICATES}"
        )
    lines.append(f"Overlap between splits: {'; '.join(map(_shared, summary.overlap)) or 'none'}")
    if not data.knows_copies:
        lines.append("That counts identical files only. `train` and `evaluate` also look for other copies of a photo.")
    return "\n".join(lines)


def _shared(pair: dict[str, Any]) -> str:
    text = f"{' and '.join(pair['splits'])} share {pair['identities']:,} identities and {pair['images']:,} photos"
    if not pair["images"] or "copies" not in pair:
        return text
    counts = " and ".join(f"{count:,} images of {split}" for split, count in pair["copies"].items())
    return f"{text} ({counts} have a copy in the other)"


def _framing(framing: Framing) -> str:
    if framing.face_ratio:
        return f"the face spans {framing.face_ratio:.2f} of a crop"
    return "not measured" if framing.shows_faces is None else "unknown, since no face was found in most crops"
