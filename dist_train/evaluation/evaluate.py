"""`facetrain evaluate`: choose the rows that a model may be scored on, run it, and write the results."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.config import CARVING
from dist_train.data.feed import Feed
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.reader import open_data
from dist_train.data.splits import HOLDOUT, Splits
from dist_train.evaluation import metrics
from dist_train.evaluation.inference import probabilities
from dist_train.evaluation.matching import match_classes, match_framing
from dist_train.evaluation.seen import hashes_of
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.models.store import SEEN, StoredModel
from dist_train.ranks import Ranks
from shards import files
from shards.errors import InputError
from shards.format import ShardSet
from shards.tables import write_csv

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
NOT_SCORED = {
    "rejected": "rejected by the builder",
    "unlabelled": "without this label",
    "unmapped": "left out by the class map",
    "seen": "that the model trained or validated on",
}


class NothingToScore(InputError):
    pass


@dataclass
class Selection:
    index: FaceIndex
    rows: Rows
    truth: NDArray[np.int16]  # The model's class numbers.
    zoom: float
    account: dict[str, Any]  # Goes into metrics.json.


def evaluate(run: Path, settings: EvaluateSettings, ranks: Ranks) -> dict[str, Any]:
    model = ranks.main_first(lambda: StoredModel.open(run))
    data, store = ranks.main_first(lambda: open_data(settings.data, settings.cache, settings.cache_gb, ranks.count))
    chosen = ranks.main_first(lambda: _select(model, data, settings))
    classifier = ranks.main_first(model.classifier).on(ranks.device)
    out, classes = Path(settings.out), model.about.classes
    ranks.decide(lambda: out.mkdir(parents=True, exist_ok=True))
    feed = Feed(
        chosen.index,
        store,
        chosen.rows,
        image_size=model.about.preprocessing.image_size,
        batch_size=settings.batch_size,
        loader=settings.loader,
        device=ranks.device,
        workers=settings.workers or ranks.cores,
        zoom=chosen.zoom,
    )
    found = probabilities(classifier, len(classes), feed, chosen.rows, ranks)
    scores = {**metrics.score(chosen.truth, found.argmax(axis=1), classes), **chosen.account}

    def write() -> None:
        (out / METRICS).unlink(missing_ok=True)  # It comes last, so that it never stands beside other predictions.
        header = ["key", "source", "label", "predicted", *(f"p_{name}" for name in classes)]
        write_csv(out / PREDICTIONS, header, _predictions(chosen, found, classes))
        files.write_json(out / METRICS, scores)

    ranks.decide(write)
    return scores


def _predictions(chosen: Selection, found: NDArray[np.float32], classes: list[str]) -> Iterator[list[object]]:
    records = (row for table in chosen.index.records(["key", "source"], chosen.rows) for row in table.to_pylist())
    for record, truth, line in zip(records, chosen.truth.tolist(), found, strict=True):
        rounded = [round(value, 7) for value in line.tolist()]
        yield [record["key"], record["source"], classes[truth], classes[line.argmax()], *rounded]


def _select(model: StoredModel, data: ShardSet, settings: EvaluateSettings) -> Selection:
    about = model.about
    index = FaceIndex(data, settings.label or about.label)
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
    zoom, framing_note = match_framing(about, data, settings.face_ratio)

    mapped = numbers[index.codes[rows]] >= 0
    hashes, history = hashes_of(index, rows), model.read(SEEN)
    seen = mapped & np.isin(hashes.sources, history["sources"].numpy())
    keep = mapped if settings.include_seen else mapped & ~seen
    known = keep & np.isin(hashes.identities, history["identities"].numpy())
    rejected = {name: sum(reasons.values()) for name, reasons in data.manifest.summary.rejected.items()}
    left_out = {
        "rejected": rejected.get(split, 0),
        "unlabelled": len(everything) - len(rows),
        "unmapped": int((~mapped).sum()),
        "seen": int((mapped & ~keep).sum()),
    }
    listed = ", ".join(f"{count:,} {NOT_SCORED[kind]}" for kind, count in left_out.items() if count)
    if not keep.any():
        hint = " Add --include-seen to score those too." if left_out["seen"] else ""
        raise NothingToScore(f"No image of {split} can be scored ({listed or 'it is empty'}).{hint}")

    notes = [f"Not scored: {listed}." if listed else "Every image of the split was scored.", framing_note]
    parents = [""] if split in data.splits else ["", *splits.train_splits]
    if unplaced := sum(rejected.get(name, 0) for name in parents):
        notes.append(f"The builder also rejected {unplaced:,} inputs that might have belonged to this split.")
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
    return Selection(index, rows[keep], numbers[index.codes[rows[keep]]], zoom, account)
