"""The scores by which a run's best model is chosen. They are quick, and have no intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.outcomes import NEAR

Codes = NDArray[np.integer[Any]]
Weights = NDArray[np.float64]
TINY_BELOW = 5  # held-out images of a class


def counted_classes(held_out_counts: Codes, *, ignore_tiny: bool) -> NDArray[np.bool_]:
    """The classes that the balanced accuracy is the mean over. A stray image or two must not choose the model."""
    is_large = held_out_counts >= TINY_BELOW
    return is_large if ignore_tiny and is_large.sum() >= 2 else held_out_counts > 0


class HeldOutAccuracy:
    """Scores predictions of classes on a fixed sample of the held-out rows."""

    def __init__(self, truth: Codes, weights: Weights, held_out_counts: Codes, *, ignore_tiny: bool) -> None:
        """Each row of the sample stands for `weights` held-out rows, among which the classes have these counts."""
        self._truth = truth
        self._weights = weights
        self._sampled = np.bincount(truth, minlength=len(held_out_counts))
        self._is_counted = counted_classes(np.where(self._sampled, held_out_counts, 0), ignore_tiny=ignore_tiny)

    def scores(self, predicted: Codes) -> dict[str, float]:
        """By the names of --select-by."""
        class_count = len(self._sampled)
        right = np.bincount(self._truth, self._weights * (predicted == self._truth), class_count)
        totals = np.bincount(self._truth, self._weights, class_count)
        return {
            "accuracy": float(right.sum() / totals.sum()),
            "balanced_accuracy": float((right[self._is_counted] / totals[self._is_counted]).mean()),
        }

    def merit(self, scores: Mapping[str, float], select_by: str) -> float:
        """What chooses the model: 1 at best, and lower is worse."""
        return scores[select_by]

    def describe(self, scores: Mapping[str, float]) -> str:
        return f"accuracy {scores['accuracy']:.2%}, balanced {scores['balanced_accuracy']:.2%}"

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

    def __init__(self, truth: NDArray[np.float32], weights: Weights) -> None:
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
        return {"mae": self._mean(errors), "within_5": self._mean(errors <= NEAR)}

    def merit(self, scores: Mapping[str, float], select_by: str) -> float:
        """The share of a constant guess's error that the model avoids, whatever classes are selected by."""
        return 1 - scores["mae"] / (self._constant_mae or 1)

    def describe(self, scores: Mapping[str, float]) -> str:
        return f"MAE {scores['mae']:.3g}, within {NEAR} {scores['within_5']:.2%}"

    def beats_guessing(self, scores: Mapping[str, float]) -> bool | None:
        """Whether the error is two standard errors below a constant guess's; None if the truth is constant."""
        if not self._constant_mae:
            return None
        standard_error = self._constant_errors.std() / np.sqrt(len(self._truth))
        return bool(scores["mae"] < self._constant_mae - 2 * standard_error)
