"""Scores, as metrics.json holds them. docs/evaluation.md explains each.

A field that was never set is absent from the file, as are those that earlier releases did not write.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

Interval = list[float]  # The ends of a 95% interval.


class Estimate(NamedTuple):
    """A score, with its interval if it has one."""

    value: float
    interval: Interval | None


def as_fields(estimates: Mapping[str, Estimate | None]) -> dict[str, Any]:
    """The fields `<name>` and `<name>_interval` of each score that there is."""
    fields: dict[str, Any] = {}
    for name, found in estimates.items():
        if found:
            fields[name], fields[f"{name}_interval"] = found
    return fields


class Record(BaseModel):
    """A part of a JSON file of results."""

    model_config = ConfigDict(populate_by_name=True, protected_namespaces=(), defer_build=True)

    def as_dict(self) -> dict[str, Any]:
        """The record as its file has it."""
        return self.model_dump(by_alias=True, exclude_unset=True)

    def estimate(self, metric: str) -> Estimate | None:
        """The score of that name, or None if these images have none."""
        value = getattr(self, metric)
        return None if value is None else Estimate(value, getattr(self, f"{metric}_interval"))


class Measures(Record):
    """The scores of any set of images: all of them, a class, a group, or a class within a group."""

    n: int
    identities: int | None = None
    accuracy: float | None = None  # None for a class with no image.
    accuracy_interval: Interval | None = None
    balanced_accuracy: float | None = None
    balanced_accuracy_interval: Interval | None = None
    standardised_accuracy: float | None = None
    standardised_accuracy_interval: Interval | None = None
    one_off_accuracy: float | None = None
    one_off_accuracy_interval: Interval | None = None
    mae: float | None = None
    mae_interval: Interval | None = None
    standardised_mae: float | None = None
    standardised_mae_interval: Interval | None = None
    within_5: float | None = None
    within_5_interval: Interval | None = None
    signed_error: float | None = None
    signed_error_interval: Interval | None = None
    range_coverage: float | None = None
    range_coverage_interval: Interval | None = None
    constant_mae: float | None = None
    constant_mae_interval: Interval | None = None

    @property
    def main_metric(self) -> str:
        """The one by which groups are compared."""
        return "accuracy" if self.mae is None else "mae"


class Rates(Record):
    """One class against all the others."""

    recall: float | None = None
    recall_interval: Interval | None = None
    false_positive_rate: float | None = None
    false_positive_rate_interval: Interval | None = None
    precision: float | None = None
    precision_interval: Interval | None = None
    selection_rate: float | None = None
    selection_rate_interval: Interval | None = None
    f1: float | None = None
    f1_interval: Interval | None = None
    auc: float | None = None
    auc_interval: Interval | None = None


class ThresholdErrors(Record):
    """The errors of a predicted number at a limit. A prediction of `cut` or more is taken for one over the `limit`."""

    limit: float
    cut: float
    n_under: int
    n_over: int
    under_taken_for_over: float | None = None
    under_taken_for_over_interval: Interval | None = None
    over_taken_for_under: float | None = None
    over_taken_for_under_interval: Interval | None = None


class ErrorRates(Record):
    """What all the images, and each group of them, have besides their `Measures`."""

    rates: dict[str, Rates] = {}  # By class. This and the macro averages are only for classes.
    macro_f1: float | None = None
    macro_f1_interval: Interval | None = None
    macro_auc: float | None = None
    macro_auc_interval: Interval | None = None
    thresholds: dict[str, ThresholdErrors] = {}  # Only for a number.


class GroupScores(ErrorRates, Measures):
    """The scores of one group of an audit, and of each class within it."""

    per_class: dict[str, Measures] = {}


class WorstCell(Record):
    """The images of one class within one group. Its interval allows for its having been picked as the worst."""

    class_name: str = Field(alias="class")
    group: str
    by: str
    n: int
    accuracy: float | None = None
    mae: float | None = None  # For a number, whose bands stand for the classes.
    interval: Interval


class Gap(Record):
    """How far the best group's accuracy or MAE is from the worst group's, over all classes or within one."""

    class_name: str | None = Field(None, alias="class")
    gap: float
    interval: Interval
    best: str
    worst: str
    by: str | None = None


class Parity(Record):
    """How far the groups' rates lie apart: the highest less the lowest, and the lowest over the highest."""

    equalised_odds_gap: float | None = None
    equalised_odds_gap_interval: Interval | None = None
    equalised_odds_ratio: float | None = None
    equalised_odds_ratio_interval: Interval | None = None
    demographic_parity_gap: float | None = None
    demographic_parity_gap_interval: Interval | None = None
    demographic_parity_ratio: float | None = None
    demographic_parity_ratio_interval: Interval | None = None


class Breakdown(Parity):
    """The audit by one label, or by an intersection of labels."""

    worst_group: WorstCell | None = None
    surest_worst_group: WorstCell | None = None
    worst_class_gap: Gap | None = None
    groups: dict[str, GroupScores]
    unknown: int
    class_mix: dict[str, float] = {}
    classes_left_out: list[str] = []
    worst_gap: Gap | None = None
    worst_standardised_gap: Gap | None = None
    positive_class: str | None = None  # Of two classes, the one that the ratios are of.
    parity: dict[str, Parity] = {}  # By class.


class CalibrationBin(Record):
    """The predictions whose confidence lies in one bin."""

    n: int
    confidence: float
    accuracy: float


class IdentityOverlap(Record):
    """Scored images of people whom the model has seen in other images."""

    identities: int
    images: int


class Account(Record):
    """What was scored, and what was not."""

    label: str
    split: str
    not_scored: dict[str, int]  # By reason.
    notes: list[str]
    has_identities: bool | None = None  # Of a shard set. Without them, only copies of a photo count as one person.
    overlap_checked: bool | None = None
    identity_overlap: IdentityOverlap | None = None
    data_fingerprint: str | None = None
    model_step: int | None = None
    with_seen: Measures | None = None
    without_seen_identities: Measures | None = None


class Scores(ErrorRates, Account, Measures):
    """All of an evaluation: the content of metrics.json."""

    worst_group: WorstCell | None = None
    surest_worst_group: WorstCell | None = None
    surest_gap: Gap | None = None  # Within a class, of all parts of the audit.
    classes: list[str]  # For a number, the bands of its true values.
    per_class: dict[str, Measures]
    error_mean: float | None = None  # This and the next two are only for classes.
    error_std: float | None = None
    confusion: list[list[int]] = []  # A row for each true class.
    constant_guess: float | None = None  # This and the next are only for a number.
    range_width: float | None = None
    beats_guessing: bool | None = None
    calibration_error: float | None = None
    calibration: list[CalibrationBin] = []
    by: dict[str, Breakdown] = {}
    # The rest is only for several labels. All of the above is then the first's.
    mean_accuracy: float | None = None  # Over those that have classes.
    mean_accuracy_interval: Interval | None = None
    mean_balanced_accuracy: float | None = None
    mean_balanced_accuracy_interval: Interval | None = None
    mean_accuracy_with_seen: float | None = None  # Only where some label has `with_seen`.
    mean_accuracy_with_seen_interval: Interval | None = None
    labels_not_scored: dict[str, str] = {}  # With the reason for each.
    labels: dict[str, "Scores"] = {}

    def each_label(self) -> dict[str, "Scores"]:
        """The scores of every label by its name, even if there is only one."""
        return self.labels or {self.label: self}

    def as_dict(self) -> dict[str, Any]:
        content = super().as_dict()
        if self.labels:
            content["labels"] = {name: scores.as_dict() for name, scores in self.labels.items()}
        # Whoever opens the file should meet the worst group first.
        leading = {name: content[name] for name in ("worst_group", "surest_worst_group") if name in content}
        return leading | content


class Difference(Record):
    """One score of two models, and the second's less the first's."""

    first: float
    second: float
    difference: float
    interval: Interval


class PairedBreakdown(Record):
    """Two models' audits by one label, or by an intersection. The first three are for classes."""

    worst_group_accuracy: Difference | None = None
    equalised_odds_gap: Difference | None = None
    demographic_parity_gap: Difference | None = None
    worst_group_mae: Difference | None = None
    mae_gap: Difference | None = None
