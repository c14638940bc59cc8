"""Scores, as metrics.json holds them. docs/evaluation.md explains each.

A field that was never set is absent from the file, as are those that earlier releases did not write.
"""

from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

Interval = list[float]  # The ends of a 95% interval.


class Estimate(NamedTuple):
    """A score, with its interval if it has one."""

    value: float
    interval: Interval | None


class Record(BaseModel):
    """A part of a JSON file of results."""

    model_config = ConfigDict(populate_by_name=True, protected_namespaces=(), defer_build=True)

    def as_dict(self) -> dict[str, Any]:
        """The record as its file has it."""
        return self.model_dump(by_alias=True, exclude_unset=True)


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

    def estimate(self, metric: str) -> Estimate | None:
        """The score of that name, or None if these images have none."""
        value = getattr(self, metric)
        return None if value is None else Estimate(value, getattr(self, f"{metric}_interval"))


class GroupScores(Measures):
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


class Breakdown(Record):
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
    overlap_checked: bool | None = None
    identity_overlap: IdentityOverlap | None = None
    data_fingerprint: str | None = None
    model_step: int | None = None
    with_seen: Measures | None = None
    without_seen_identities: Measures | None = None


class Scores(Account, Measures):
    """All of an evaluation: the content of metrics.json."""

    worst_group: WorstCell | None = None
    surest_worst_group: WorstCell | None = None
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
