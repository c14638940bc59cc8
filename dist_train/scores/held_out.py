"""The scores by which a run's best model is chosen. They are quick, and have no intervals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.outcomes import NEAR

Codes = NDArray[np.integer[Any]]
Weights = NDArray[np.float64]
TINY_BELOW = 5  # held-out images of a class
TIE_BREAK = 0.01


def counted_classes(held_out_counts: Codes, *, ignore_tiny: bool) -> NDArray[np.bool_]:
    """The classes that the balanced accuracy is the mean over. A stray image or two must not choose the model."""
    is_large = held_out_counts >= TINY_BELOW
    return is_large if ignore_tiny and is_large.sum() >= 2 else held_out_counts > 0


def worst_mean(values: NDArray[Any], cells: Codes, worst: Callable[[Weights], Any]) -> float:
    """The `worst` of the cells' means. Tiny cells count together as one, so that a stray image cannot rule."""
    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    _, cells, counts = np.unique(
        np.where(counts[cells] < TINY_BELOW, -1, cells), return_inverse=True, return_counts=True
    )
    means = np.bincount(cells, values) / counts
    return float(worst(means[counted_classes(counts, ignore_tiny=True)]))


class HeldOutAccuracy:
    """Scores predictions of classes on a fixed sample of the held-out rows."""

    def __init__(
        self, truth: Codes, weights: Weights, held_out_counts: Codes, groups: Codes | None = None, *, ignore_tiny: bool
    ) -> None:
        """Each row of the sample stands for `weights` held-out rows, among which the classes have these counts."""
        # The rows of no known group are a group of their own.
        self._cells = None if groups is None else (groups + 1) * len(held_out_counts) + truth
        self._truth = truth
        self._weights = weights
        self._sampled = np.bincount(truth, minlength=len(held_out_counts))
        self._is_counted = counted_classes(np.where(self._sampled, held_out_counts, 0), ignore_tiny=ignore_tiny)

    def scores(self, predicted: Codes) -> dict[str, float]:
        """By the names of --select-by."""
        class_count = len(self._sampled)
        right = np.bincount(self._truth, self._weights * (predicted == self._truth), class_count)
        totals = np.bincount(self._truth, self._weights, class_count)
        scores = {
            "accuracy": float(right.sum() / totals.sum()),
            "balanced_accuracy": float((right[self._is_counted] / totals[self._is_counted]).mean()),
        }
        if self._cells is not None:
            scores["worst_group"] = worst_mean(predicted == self._truth, self._cells, np.min)
        return scores

    def merit(self, scores: Mapping[str, float], select_by: str) -> float:
        """What chooses the model: 1 at best, and lower is worse."""
        if select_by == "worst_group":  # A cell that is never learned must not make all the models tie.
            return (1 - TIE_BREAK) * scores[select_by] + TIE_BREAK * scores["balanced_accuracy"]
        return scores[select_by]

    def describe(self, scores: Mapping[str, float]) -> str:
        text = f"accuracy {scores['accuracy']:.2%}, balanced {scores['balanced_accuracy']:.2%}"
        return f"{text}, worst group {scores['worst_group']:.2%}" if "worst_group" in scores else text

    def beats_guessing(self, scores: Mapping[str, float]) -> bool | None:
        """Whether the balanced accuracy is two standard errors above chance; None if there is only one class."""
        sizes = self._sampled[self._is_counted]
        if len(sizes) < 2:
            return None
        chance = 1 / len(sizes)
        standard_error = chance * np.sqrt((chance * (1 - chance) / sizes).sum())
        return bool(scores["balanced_accuracy"] > chance + 2 * standard_error)


class HeldOutError:
    """Scores predictions of a number on a fixed sample of the held-out rows. It has the same methods."""

    def __init__(self, truth: NDArray[np.float32], weights: Weights, groups: Codes | None = None) -> None:
        self._groups = groups
        self._truth = truth
        self._weights = weights
        order = np.argsort(truth)
        median = truth[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]]
        self._constant_errors = np.abs(truth - median)
        self._constant_mae = self._mean(self._constant_errors)

    def _mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self._weights))

    def scores(self, predicted: NDArray[np.float64]) -> dict[str, float]:
        errors = np.abs(predicted - self._truth)
        scores = {"mae": self._mean(errors), "within_5": self._mean(errors <= NEAR)}
        if self._groups is not None:
            scores["worst_group_mae"] = worst_mean(errors, self._groups, np.max)
        return scores

    def merit(self, scores: Mapping[str, float], select_by: str) -> float:
        """The share of a constant guess's error that the model avoids: over all rows, or in the worst group."""
        return 1 - scores["worst_group_mae" if select_by == "worst_group" else "mae"] / (self._constant_mae or 1)

    def describe(self, scores: Mapping[str, float]) -> str:
        text = f"MAE {scores['mae']:.3g}, within {NEAR} {scores['within_5']:.2%}"
        return f"{text}, worst group {scores['worst_group_mae']:.3g}" if "worst_group_mae" in scores else text

    def beats_guessing(self, scores: Mapping[str, float]) -> bool | None:
        """Whether the error is two standard errors below a constant guess's; None if the truth is constant."""
        if not self._constant_mae:
            return None
        standard_error = self._constant_errors.std() / np.sqrt(len(self._truth))
        return bool(scores["mae"] < self._constant_mae - 2 * standard_error)
