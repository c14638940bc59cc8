"""How often a predicted number falls on the wrong side of a limit, as when minors are taken for 25 or over."""

from collections.abc import Sequence
from typing import Any

from dist_train.scores.metrics import RowNumbers
from dist_train.scores.outcomes import Outcomes, Threshold
from dist_train.scores.rates import share
from dist_train.scores.types import ThresholdErrors, as_fields
from shards.errors import InputError
from shards.tables.names import is_age

ADULT = 18
FOR_AGES = (Threshold(ADULT, ADULT), Threshold(ADULT, 25))


def thresholds_for(outcomes: Outcomes, label: str, given: Sequence[str]) -> Sequence[Threshold]:
    """Read --thresholds. Without it, ages have two if some of the people are minors."""
    if not outcomes.amounts:
        return ()
    if given:
        return [Threshold(float(text.partition(":")[0]), float(text.rpartition(":")[2])) for text in given]
    return FOR_AGES if is_age(label) and (outcomes.amounts.truth < ADULT).any() else ()


def require_number(given: Sequence[str], labels: Sequence[Outcomes]) -> None:
    if given and not any(outcomes.amounts for outcomes in labels):
        raise InputError("--thresholds is for a number, such as an age in years, and these scores are of classes.")


def threshold_fields(outcomes: Outcomes, rows: RowNumbers) -> dict[str, Any]:
    """The field `thresholds` of some rows, if the outcomes have any."""
    if not outcomes.amounts or not outcomes.thresholds:
        return {}
    amounts, identities = outcomes.amounts.only(rows), outcomes.identities[rows]
    errors = {}
    for threshold in outcomes.thresholds:
        is_under, passes = amounts.truth < threshold.limit, amounts.predicted >= threshold.cut
        estimates = {
            "under_taken_for_over": share(passes[is_under], identities[is_under]),
            "over_taken_for_under": share(~passes[~is_under], identities[~is_under]),
        }
        counts = {"n_under": int(is_under.sum()), "n_over": int((~is_under).sum())}
        errors[str(threshold)] = ThresholdErrors(**threshold._asdict(), **counts, **as_fields(estimates))
    return {"thresholds": errors}
