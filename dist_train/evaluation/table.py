"""Scoring a table of predictions."""

from pathlib import Path

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation import not_scored
from dist_train.evaluation.predictions import read_predictions
from dist_train.runs import evaluations
from dist_train.scores.assess import assess
from dist_train.scores.audit import group_codes
from dist_train.scores.types import Account, Scores
from shards.common.owned import OnConflict


def score_table(settings: PredictionsSettings) -> Scores:
    """Score the file of --predictions. With an --out, write the scores."""
    path = Path(settings.predictions)
    out = Path(settings.out) if settings.out else None
    class_map = Path(settings.class_map) if settings.class_map else None
    truth_paths = [Path(name) for name in settings.labels]
    table = read_predictions(
        path, settings.label, settings.by, settings.classes, class_map, settings.ordered, truth_paths, settings.columns
    )
    if out:
        evaluations.require_free_for_table(out, path)
    if table.outcomes.groups:
        group_codes(table.outcomes.groups)  # Refuses too many.

    left_out = not_scored.listed(table.not_scored)
    notes = [f"Not scored: {left_out}." if left_out else "Every row of the file was scored.", *table.notes]
    if table.outcomes.probabilities is None:
        notes.append("There is no calibration error, which needs a filled p_<class> column for every class.")
    account = Account(label=settings.label or table.label, split=path.name, not_scored=table.not_scored, notes=notes)
    scores = assess(table.outcomes, account)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        evaluations.write_scores(out, scores, OnConflict.REFUSE)
    return scores
