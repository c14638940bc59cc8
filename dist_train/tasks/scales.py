"""The scale on which a numeric label is learned, and reading a distribution over it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.models.metadata import Scale
from shards.labels.bands import EXACT_DIGITS, are_whole, round_step, usual_range

MOST_STEPS = 200  # From the lowest value to the highest.
SPREAD_STEPS = 2  # The deviation of a training target, as in the literature on ages,
MOST_SPREAD = 1 / 20  # but no more than this share of the whole span.
MARGIN_SPREADS = 3  # How far the scale reaches beyond the values.
SMALLEST_PROBABILITY = 1e-12


def scale_for(values: NDArray[np.float32]) -> Scale:
    """The scale for a label's training values. Whole numbers, such as years, get an output each if they are few."""
    lowest, highest = usual_range(values)
    is_whole = are_whole(values)
    step = round_step(((highest - lowest) or 1) / MOST_STEPS)
    if is_whole:
        step = max(step, 1)
    margin = MARGIN_SPREADS * _spread(step, highest - lowest)
    first = math.floor((lowest - margin) / step)
    last = math.ceil((highest + margin) / step)
    start = round(first * step, EXACT_DIGITS)
    return Scale(start=start, step=step, count=last - first + 1, lowest=lowest, highest=highest, whole=is_whole)


def _spread(step: float, span: float) -> float:
    return min(SPREAD_STEPS * step, MOST_SPREAD * span)


def spread_in_steps(scale: Scale) -> float:
    """The deviation of the bell around the truth that the outputs are trained towards."""
    return _spread(scale.step, scale.highest - scale.lowest) / scale.step


def summaries(probabilities: torch.Tensor, scale: Scale, tail: float) -> torch.Tensor:
    """N × 3: the median, and the ends of the range that leaves the probability `tail` on each side."""
    median, low, high = (_quantile(probabilities, scale, level) for level in (0.5, tail, 1 - tail))
    if scale.whole:  # The range keeps the very whole numbers that it held.
        median = median.round()
        low = torch.minimum(low.ceil(), median)
        high = torch.maximum(high.floor(), median)
    return torch.stack([median, low, high], dim=1)


def _quantile(probabilities: torch.Tensor, scale: Scale, level: float) -> torch.Tensor:
    """Each probability is spread evenly over its step."""
    before = probabilities.cumsum(dim=1) - probabilities
    steps_below = ((level - before) / probabilities.clamp(min=SMALLEST_PROBABILITY)).clamp(0, 1).sum(dim=1)
    return (scale.start + (steps_below - 0.5) * scale.step).clamp(scale.lowest, scale.highest)


def tails_beyond(probabilities: torch.Tensor, scale: Scale, truth: torch.Tensor) -> torch.Tensor:
    """The largest `tail` at which each row's range still holds its truth."""
    steps_below = (truth - scale.start) / scale.step + 0.5
    level = (probabilities * (steps_below[:, None] - torch.arange(scale.count)).clamp(0, 1)).sum(dim=1)
    can_be_held = (truth >= scale.lowest) & (truth <= scale.highest)
    return torch.minimum(level, 1 - level).clamp(min=0) * can_be_held
