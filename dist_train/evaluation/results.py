"""An evaluation's folder, and the scoring of a predictions file into one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dist_train.evaluation.audit import group_codes
from dist_train.evaluation.metrics import assess
from dist_train.evaluation.predictions import read_predictions
from dist_train.evaluation.settings import PredictionsSettings
from shards import files
from shards.errors import InputError
from shards.tables import write_csv

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
COLUMNS, OUR_KEYS = ("key", "source", "label", "predicted"), ("per_class", "error_mean", "not_scored")
NOT_SCORED = {
    "rejected": "rejected by the builder",
    "unlabelled": "without this label",
    "unmapped": "left out by the class map",
    "between_ranges": "with an age that is in none of the model's ranges",
    "unpredicted": "without a prediction",
    "seen": "that the model trained or validated on",
}


def listed(not_scored: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {NOT_SCORED[kind]}" for kind, count in not_scored.items() if count)


def check_folder(out: Path, keep: Path | None = None) -> None:
    """Refuse to write over files that are not an earlier evaluation's. `keep` is the file being scored."""
    if (out / METRICS).exists() and not all(f'"{key}"'.encode() in (out / METRICS).read_bytes() for key in OUR_KEYS):
        raise InputError(f"{out / METRICS} was not written by facetrain. Choose another --out.")
    if (theirs := out / PREDICTIONS).exists() and not (keep and theirs.samefile(keep)):
        with theirs.open("rb") as file:
            if keep or not file.readline(1 << 20).startswith(f"{','.join(COLUMNS)},p_".encode()):
                raise InputError(f"{theirs} holds other predictions. Choose another --out.")


def write(out: Path, scores: Mapping[str, Any], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    (out / METRICS).unlink(missing_ok=True)  # It comes last, so that it never stands beside other predictions.
    write_csv(out / PREDICTIONS, header, rows)
    files.write_json(out / METRICS, scores)


def score_file(settings: PredictionsSettings) -> dict[str, Any]:
    path, out = Path(settings.predictions), Path(settings.out)
    class_map = Path(settings.class_map) if settings.class_map else None
    read = read_predictions(path, settings.label, settings.by, settings.classes, class_map)
    check_folder(out, keep=path)
    if read.outcomes.groups:
        group_codes(read.outcomes.groups)
    left_out = listed(read.not_scored)
    notes = [f"Not scored: {left_out}." if left_out else "Every row of the file was scored.", *read.notes]
    if read.outcomes.probabilities is None:
        notes.append("There is no calibration error, which needs a filled p_<class> column for every class.")
    account = {"label": settings.label or "label", "split": path.name, "not_scored": read.not_scored, "notes": notes}
    scores = {**assess(read.outcomes), **account}
    out.mkdir(parents=True, exist_ok=True)
    files.write_json(out / METRICS, scores)
    return scores
