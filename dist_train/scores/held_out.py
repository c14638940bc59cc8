"""The scores by which a run's best model is chosen. They are quick, and have no intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]
TINY_BELOW = 5  # held-out images of a class


def counted_classes(held_out_counts: Codes, *, ignore_tiny: bool) -> NDArray[np.bool_]:
    """The classes that the balanced accuracy is the mean over. A stray image or two must not choose the model."""
    is_large = held_out_counts >= TINY_BELOW
    return is_large if ignore_tiny and is_large.sum() >= 2 else held_out_counts > 0


class HeldOutAccuracy:
    """Scores predictions on a fixed sample of the held-out rows. Higher is better."""

    def __init__(self, truth: Codes, held_out_counts: Codes, *, ignore_tiny: bool) -> None:
        """`truth` is the sample's, and `held_out_counts` are each class's among all held-out rows."""
        self._truth = truth
        self._held_out = held_out_counts
        self._sampled = np.bincount(truth, minlength=len(held_out_counts))
        self._is_counted = counted_classes(held_out_counts, ignore_tiny=ignore_tiny)

    def scores(self, predicted: Codes) -> dict[str, float]:
        """By the names of --select-by. A class weighs in the accuracy as it does among all held-out rows."""
        present = self._held_out > 0
        right = np.bincount(self._truth[predicted == self._truth], minlength=len(self._held_out))[present]
        sampled = self._sampled[present]
        weights = self._held_out[present] / sampled
        return {
            "accuracy": float((right * weights).sum() / self._held_out.sum()),
            "balanced_accuracy": float((right / sampled)[self._is_counted[present]].mean()),
        }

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
