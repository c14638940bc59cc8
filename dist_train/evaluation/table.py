"""Scoring a table of predictions."""

from pathlib import Path

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation import not_scored
from dist_train.evaluation.predictions import PredictionsFile, ScorableTable
from dist_train.runs import evaluations
from dist_train.scores.assess import assess, assess_together
from dist_train.scores.audit import group_codes
from dist_train.scores.types import Account, Scores
from shards.common.owned import OnConflict


def score_table(settings: PredictionsSettings) -> Scores:
    """Score the file of --predictions. With an --out, write the scores."""
    path = Path(settings.predictions)
    out = Path(settings.out) if settings.out else None
    file = PredictionsFile(settings)
    if out:
        evaluations.require_free_for_table(out, path)
    if file.labels and not (settings.label or settings.classes or settings.class_map or _names_a_column(settings)):
        tables, lacking = file.read_each(file.labels)
        labels = {name: (table.outcomes, _account(table, name, path)) for name, table in tables.items()}
        scores = assess_together(labels, lacking, settings.thresholds)
    else:
        table = file.read(settings.label)
        scores = assess(table.outcomes, _account(table, settings.label or table.label, path), settings.thresholds)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        evaluations.write_scores(out, scores, OnConflict.REFUSE)
    return scores


def _names_a_column(settings: PredictionsSettings) -> bool:
    """Whether --columns says which column is the truth, or the prediction."""
    return any(pair.strip().lower().startswith(("truth", "predicted")) for pair in settings.columns)


def _account(table: ScorableTable, label: str, path: Path) -> Account:
    outcomes = table.outcomes
    if outcomes.groups:
        group_codes(outcomes.groups)  # Refuses too many.
    left_out = not_scored.listed(table.not_scored)
    notes = [f"Not scored: {left_out}.", *table.notes] if left_out else list(table.notes)
    if outcomes.probabilities is None and not outcomes.amounts:
        notes.append("There is no calibration error or AUC, which need a filled p_<class> column for every class.")
    return Account(label=label, split=path.name, not_scored=table.not_scored, notes=notes)
