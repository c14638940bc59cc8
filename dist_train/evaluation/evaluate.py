"""`facetrain evaluate`: choose the rows that a model may be scored on, run it, and write the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.config import CARVING
from dist_train.data.feed import Feed
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.reader import Opened, open_data
from dist_train.data.splits import HOLDOUT, Splits
from dist_train.evaluation import ages, metrics, results
from dist_train.evaluation.audit import group_codes, uneven_loss
from dist_train.evaluation.inference import probabilities
from dist_train.evaluation.matching import BETWEEN, UNMAPPED, label_for, match_classes, match_framing
from dist_train.evaluation.outcomes import Column, Outcomes
from dist_train.evaluation.seen import hashes_of
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.hardware import inference_batch_size
from dist_train.models.store import SEEN, StoredModel
from dist_train.ranks import Ranks
from shards.errors import InputError
from shards.format import ShardSet
from shards.tables import fold


class NothingToScore(InputError):
    pass


@dataclass
class Selection:
    index: FaceIndex
    rows: Rows
    truth: NDArray[np.int16]  # The model's class numbers.
    zoom: float
    identities: NDArray[np.int64]
    groups: dict[str, Column]
    account: dict[str, Any]  # Goes into metrics.json.


def evaluate(run: Path, settings: EvaluateSettings, ranks: Ranks, opened: Opened | None = None) -> dict[str, Any]:
    """A run passes the data that it has `opened`, since by now --data may lead elsewhere."""
    out = Path(settings.out)
    ranks.decide(lambda: results.check_folder(out))
    model = ranks.main_first(lambda: StoredModel.open(run))
    data, store = opened or ranks.main_first(
        lambda: open_data(settings.data, settings.cache, settings.cache_gb, ranks.count)
    )
    chosen = ranks.main_first(lambda: select(model, data, settings))
    classifier, about = ranks.main_first(model.classifier).on(ranks.device), model.about
    ranks.decide(lambda: out.mkdir(parents=True, exist_ok=True))

    def make_feed(loader: str) -> Feed:
        size = about.preprocessing.image_size
        return Feed(
            chosen.index,
            store,
            chosen.rows,
            image_size=size,
            batch_size=settings.batch_size or inference_batch_size(size, ranks.device),
            loader=loader,
            device=ranks.device,
            workers=settings.workers or ranks.cores,
            zoom=chosen.zoom,
        )

    feed = ranks.following_main(make_feed, str(settings.loader), lambda feed: feed.decoder.name)
    batches = feed.once(chosen.rows, ranks.rank, ranks.count)
    found = probabilities(classifier, len(about.classes), batches, chosen.rows, ranks)

    def write() -> dict[str, Any]:
        places = ages.places(about.classes, about.ordinal)
        outcomes = Outcomes(
            about.classes, places, chosen.truth, found.argmax(axis=1), chosen.identities, found, chosen.groups
        )
        scores = {**metrics.assess(outcomes), **chosen.account}
        named = ["identity"] * any(data.manifest.summary.identities.values())
        header = [*results.COLUMNS, *(f"p_{name}" for name in about.classes)]
        extra = [name for name in (*named, *chosen.groups) if name not in header]
        results.write(out, scores, [*header, *extra], _predictions(chosen, outcomes, found, extra))
        return scores

    return ranks.decide(write)


def _predictions(
    chosen: Selection, outcomes: Outcomes, found: NDArray[np.float32], extra: list[str]
) -> Iterator[list[object]]:
    tables = chosen.index.records(["key", "source", *extra], chosen.rows)
    records, classes = (row for table in tables for row in table.to_pylist()), outcomes.classes
    for record, truth, predicted, line in zip(
        records, outcomes.truth.tolist(), outcomes.predicted.tolist(), found, strict=True
    ):
        rounded = [round(value, 7) for value in line.tolist()]
        yield [record["key"], record["source"], classes[truth], classes[predicted], *rounded, *map(record.get, extra)]


def groups_of(data: ShardSet, labels: Sequence[str], rows: Rows) -> dict[str, Column]:
    indices = (FaceIndex(data, name) for name in labels)
    groups = {index.label: Column(index.classes, index.codes[rows]) for index in indices}
    if groups:
        group_codes(groups)  # Too many are refused before the model runs.
    return groups


def select(model: StoredModel, data: ShardSet, settings: EvaluateSettings) -> Selection:
    about = model.about
    index = FaceIndex(data, settings.label or label_for(about.label, about.classes, data))
    carved_here = data.fingerprint == about.data.fingerprint and index.label == about.label
    carving = about.data.model_dump(include=CARVING)
    splits = Splits(index, **carving) if carved_here else Splits(index)
    usual = splits.test_split if carved_here or not splits.test_is_carved else None
    split = settings.split or usual or (next(iter(data.splits)) if len(data.splits) == 1 else None)
    if not split:
        raise InputError(f"Say which split to score with --split: {', '.join(data.splits)}.")
    everything = splits.rows(split) if carved_here else index.rows_in([split])
    rows = index.labelled(everything)
    class_map = Path(settings.class_map) if settings.class_map else None
    numbers = match_classes(dict(zip(index.classes, index.counts(rows), strict=True)), about.classes, class_map)
    zoom, framing_note = match_framing(about.preprocessing.framing, about.data.fingerprint, data, settings.face_ratio)

    truth = numbers[index.codes[rows]]
    mapped = truth >= 0
    hashes, history = hashes_of(index, rows), model.read(SEEN)
    seen = mapped & np.isin(hashes.sources, history["sources"].numpy())
    keep = mapped if settings.include_seen else mapped & ~seen
    known = keep & np.isin(hashes.identities, history["identities"].numpy())
    rejected = {name: sum(reasons.values()) for name, reasons in data.manifest.summary.rejected.items()}
    left_out = {
        "rejected": rejected.get(split, 0),
        "unlabelled": len(everything) - len(rows),
        "unmapped": int((truth == UNMAPPED).sum()),
        **({"between_ranges": int((truth == BETWEEN).sum())} if (numbers == BETWEEN).any() else {}),
        "seen": int((mapped & ~keep).sum()),
    }
    listed = results.listed(left_out)
    if not keep.any():
        hint = " Add --include-seen to score those too." if left_out["seen"] else ""
        raise NothingToScore(f"No image of {split} can be scored ({listed or 'it is empty'}).{hint}")

    notes = [f"Not scored: {listed}." if listed else "Every image of the split was scored.", framing_note]
    parents = [""] if split in data.splits else ["", *splits.train_splits]
    if unplaced := sum(rejected.get(name, 0) for name in parents):
        notes.append(f"The builder also rejected {unplaced:,} inputs that might have belonged to this split.")
    for name in dict.fromkeys((index.label, *map(fold, settings.by))) if left_out["rejected"] else ():
        lost, kept = data.manifest.summary.rejected_classes.get(name, {}), data.manifest.summary.counts.get(name, {})
        totals = {value: count + sum(split[value] for split in kept.values()) for value, count in lost.items()}
        notes.append(uneven_loss(f"Rejected in all splits, by {name}", lost, totals))
    if (seen & keep).any():
        use = "validated" if split == HOLDOUT else "trained or validated"
        notes.append(f"The model {use} on {(seen & keep).sum():,} of the scored images, so the scores flatter it.")
    overlap = {"identities": len(np.unique(hashes.identities[known])), "images": int(known.sum())}
    if overlap["images"]:
        notes.append(
            "{images:,} scored images show {identities:,} identities that the model has seen.".format(**overlap)
        )
    account = {
        "label": index.label,
        "split": split,
        "not_scored": left_out,
        "identity_overlap": overlap,
        "model_step": about.step,
        "data_fingerprint": data.fingerprint,
        "notes": [note for note in notes if note],
    }
    identities = np.where(hashes.identities != 0, hashes.identities, hashes.sources)[keep]
    return Selection(
        index, rows[keep], truth[keep], zoom, identities, groups_of(data, settings.by, rows[keep]), account
    )
