"""Scoring a table of predictions, from a file or from memory."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation import not_scored
from dist_train.evaluation.predictions import read_predictions
from dist_train.runs import evaluations
from dist_train.scores.assess import assess
from dist_train.scores.audit import group_codes
from dist_train.scores.types import Account, Scores
from shards.common.owned import OnConflict
from shards.errors import InputError, one_line
from shards.tables import fill_csv

IN_MEMORY = "the table"  # What scores and messages call one that has no file.


def score_table(settings: PredictionsSettings) -> Scores:
    """Score the file of --predictions. With an --out, write the scores."""
    path = Path(settings.predictions)
    out = Path(settings.out) if settings.out else None
    class_map = Path(settings.class_map) if settings.class_map else None
    table = read_predictions(path, settings.label, settings.by, settings.classes, class_map, settings.ordered)
    if out:
        evaluations.require_free_for_table(out, path)
    if table.outcomes.groups:
        group_codes(table.outcomes.groups)  # Refuses too many.

    left_out = not_scored.listed(table.not_scored)
    notes = [f"Not scored: {left_out}." if left_out else "Every row of the file was scored.", *table.notes]
    if table.outcomes.probabilities is None:
        notes.append("There is no calibration error, which needs a filled p_<class> column for every class.")
    account = Account(label=settings.label or "label", split=path.name, not_scored=table.not_scored, notes=notes)
    scores = assess(table.outcomes, account)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        evaluations.write_scores(out, scores, OnConflict.REFUSE)
    return scores


@contextmanager
def as_file(table: Any) -> Iterator[Path]:
    """A table in memory as a temporary CSV file, so that it is read by the very rules that a file is."""
    columns = _columns_of(table)
    with tempfile.TemporaryDirectory(prefix="facetrain-table-") as folder:
        path = Path(folder, IN_MEMORY)
        fill_csv(path, list(columns), zip(*columns.values(), strict=True))
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(str(path), IN_MEMORY)) from None


def _columns_of(table: Any) -> dict[str, list[Any]]:
    """From a data frame, an Arrow table, a dict of columns or a list of dicts. Missing values are None."""
    try:
        if isinstance(table, list | tuple):
            names = dict.fromkeys(name for row in table for name in row.keys())  # noqa: SIM118  # A row must be a dict.
            table = {name: [row.get(name) for row in table] for name in names}
        if isinstance(table, Mapping):
            table = {str(name): _as_array(values) for name, values in table.items()}
        arrow_table = pa.table(table)
    except (AttributeError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            "`predictions` must be a file, a data frame, a dict of equally long columns or a list of dicts, with one "
            f"kind of value in each column ({one_line(error)})."
        ) from None
    if len(set(arrow_table.column_names)) < arrow_table.num_columns:
        raise InputError(f"In {IN_MEMORY}, two columns have the same name. Rename or remove one.")
    columns: dict[str, list[Any]] = arrow_table.to_pydict()
    return columns


def _as_array(values: Any) -> pa.Array:
    """Tensors and NumPy arrays are taken through their lists, and NaN is a missing value."""
    return pa.array(values.tolist() if hasattr(values, "tolist") else values, from_pandas=True)
