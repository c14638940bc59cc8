"""An evaluation's folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dist_train.scores.types import Scores
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.errors import InputError
from shards.tables import fill_csv

METRICS, PREDICTIONS, SCORES_PAGE = "metrics.json", "predictions.csv", "scores.html"


def require_free_for_model(folder: Path) -> None:
    """Refuse, before any work, to write over files that are not an earlier evaluation's."""
    owned.require_free(folder / METRICS, folder / SCORES_PAGE, folder / PREDICTIONS)


def require_free_for_table(folder: Path, table: Path) -> None:
    """The same for the scores of a given table, which must not come to stand beside other predictions."""
    owned.require_free(folder / METRICS, folder / SCORES_PAGE)
    if (folder / PREDICTIONS).exists() and not (folder / PREDICTIONS).samefile(table):
        raise InputError(f"{folder / PREDICTIONS} holds other predictions. Choose another --out.")


def clear(folder: Path) -> None:
    for name in (METRICS, SCORES_PAGE, PREDICTIONS):
        owned.remove(folder / name)


def write_predictions(
    folder: Path, header: Sequence[str], rows: Iterable[Sequence[object]], on_conflict: OnConflict
) -> None:
    """Earlier scores are removed first, so that they never stand beside other predictions."""
    clear(folder)
    with owned.writing(folder / PREDICTIONS, on_conflict) as temporary:
        fill_csv(temporary, header, rows)


def write_scores(folder: Path, scores: Scores, on_conflict: OnConflict) -> None:
    owned.write_text(folder / METRICS, files.as_json(scores.as_dict()), on_conflict)


def read_scores(folder: Path) -> Scores | None:
    path = folder / METRICS
    return Scores.model_validate_json(path.read_bytes()) if path.exists() else None
