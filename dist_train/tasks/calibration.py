"""Fitting a label's temperature, and the range of a number, to rows that the model has not trained on."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from dist_train.models.metadata import RANGE_COVERAGE, Calibration, Head
from dist_train.tasks import scales
from dist_train.tasks.task import mean_softmax
from shards.labels.bands import WIDE_GAP

MOST_IMAGES = 20_000  # More would hardly change a temperature.
FURTHEST_TEMPERATURE = 20  # It lies between this and one over this.
PRIOR_DEVIATION = 0.7  # Of its logarithm. Without a prior, a few rows that are all right would make the model certain.
STORED_DIGITS = 4


def calibrate(
    head: Head, logits: torch.Tensor, truth: NDArray[np.float32], weights: NDArray[np.float64]
) -> Calibration:
    """`logits` are by row, crop and output. Each row stands for `weights` held-out rows, and has a known `truth`."""
    if head.scale:  # An age of 999 says nothing of how sure the model should be.
        reach = WIDE_GAP * (head.scale.highest - head.scale.lowest)
        is_usual = (truth > head.scale.lowest - reach) & (truth < head.scale.highest + reach)
        logits, truth, weights = logits[torch.from_numpy(is_usual)], truth[is_usual], weights[is_usual]
    if not len(truth):
        return Calibration()
    taken = slice(None, None, math.ceil(len(truth) / MOST_IMAGES))
    logits, true_values = logits[taken], torch.from_numpy(truth[taken])
    weights = weights[taken] / weights[taken].mean()
    scale = head.scale
    true_outputs = true_values
    if scale:
        true_outputs = (true_values.clamp(scale.lowest, scale.highest) - scale.start) / scale.step
    temperature = _temperature(logits, true_outputs.round().long(), weights)
    calibration = Calibration(temperature=temperature, images=len(weights))
    if scale:
        tails = scales.tails_beyond(mean_softmax(logits, temperature), scale, true_values)
        calibration.range_tail = _conformal_tail(tails.numpy(), weights)
    return calibration


def _temperature(logits: torch.Tensor, true_outputs: torch.Tensor, weights: NDArray[np.float64]) -> float:
    """The one under which the truth is likeliest (Guo et al., 2017)."""
    rows = torch.arange(len(logits))

    def cost(logarithm: float) -> float:
        of_truth = (logits / math.exp(logarithm)).log_softmax(dim=2)[rows, :, true_outputs].logsumexp(dim=1)
        return float(-(of_truth.numpy() * weights).sum()) + 0.5 * (logarithm / PRIOR_DEVIATION) ** 2

    reach = math.log(FURTHEST_TEMPERATURE)
    best = minimize_scalar(cost, bounds=(-reach, reach), method="bounded", options={"xatol": 1e-3})
    return round(math.exp(best.x), STORED_DIGITS)


def _conformal_tail(tails: NDArray[np.float32], weights: NDArray[np.float64]) -> float:
    """The largest tail whose ranges miss at most their share of these rows and of one more (split conformal)."""
    order = np.argsort(tails, kind="stable")
    may_miss = (1 - RANGE_COVERAGE) * (len(tails) + 1) + 1e-9
    rank = int(np.searchsorted(np.cumsum(weights[order]), may_miss, "right"))
    return float(f"{tails[order[rank - 1]]:.{STORED_DIGITS}g}") if rank else 0.0
