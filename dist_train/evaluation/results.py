"""An evaluation's folder, and the scoring of a predictions file into one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dist_train.evaluation.predictions import read_predictions
from dist_train.evaluation.settings import PredictionsSettings
from dist_train.scores.audit import group_codes
from dist_train.scores.metrics import assess
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.errors import InputError
from shards.tables import fill_csv

METRICS, PREDICTIONS, SCORES = "metrics.json", "predictions.csv", "scores.html"
NOT_SCORED = {
    "rejected": "rejected by the builder",
    "unlabelled": "without this label",
    "unmapped": "left out by the class map",
    "between_ranges": "with an age that is in none of the model's ranges",
    "unpredicted": "without a prediction",
    "seen": "that the model trained or validated on, or copies of those",
}


def listed(not_scored: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {NOT_SCORED[kind]}" for kind, count in not_scored.items() if count)


def check_folder(out: Path, scored: Path | None = None) -> None:
    """Refuse to write over files that are not an earlier evaluation's. `scored` is a given file of predictions."""
    owned.require_free(out / METRICS, out / SCORES)
    if not scored:
        owned.require_free(out / PREDICTIONS)
    elif (out / PREDICTIONS).exists() and not (out / PREDICTIONS).samefile(scored):
        raise InputError(f"{out / PREDICTIONS} holds other predictions. Choose another --out.")


def write(
    out: Path,
    scores: Mapping[str, Any],
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    on_conflict: OnConflict,
) -> None:
    clear(out)
    with owned.writing(out / PREDICTIONS, on_conflict) as temporary:
        fill_csv(temporary, header, rows)
    owned.write_text(
        out / METRICS, files.as_json(scores), on_conflict
    )  # Last, so it never stands beside other predictions.


def clear(out: Path) -> None:
    for name in (METRICS, SCORES, PREDICTIONS):
        owned.remove(out / name)


def score_file(settings: PredictionsSettings) -> dict[str, Any]:
    path, out = Path(settings.predictions), Path(settings.out)
    class_map = Path(settings.class_map) if settings.class_map else None
    read = read_predictions(path, settings.label, settings.by, settings.classes, class_map, settings.ordered)
    check_folder(out, scored=path)
    if read.outcomes.groups:
        group_codes(read.outcomes.groups)
    left_out = listed(read.not_scored)
    notes = [f"Not scored: {left_out}." if left_out else "Every row of the file was scored.", *read.notes]
    if read.outcomes.probabilities is None:
        notes.append("There is no calibration error, which needs a filled p_<class> column for every class.")
    account = {"label": settings.label or "label", "split": path.name, "not_scored": read.not_scored, "notes": notes}
    scores = {**assess(read.outcomes), **account}
    out.mkdir(parents=True, exist_ok=True)
    owned.write_text(out / METRICS, files.as_json(scores))
    return scores
