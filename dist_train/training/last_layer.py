"""Fitting a model's last layer again, on held-out rows whose cells of class × group all count the same.

This is deep feature reweighting (Kirichenko, Izmailov and Wilson, 2023). A trunk that leans on a group has usually
learned the class too, and only its last layer weighs the two wrongly.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from dist_train.data.randomness import hashes, seed_for
from dist_train.scores.held_out import TINY_BELOW, worst_mean
from dist_train.tasks.task import Task
from shards.errors import InputError
from shards.groups import Ints

PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # On the weights of standardised features. In a tie, the first wins.
FOLDS = 4
ITERATIONS = 60
FULL_WEIGHT_FROM = 2 * TINY_BELOW  # rows; a smaller cell counts for less, so that a stray label cannot rule.


class Examples(NamedTuple):
    """What a head is fitted to."""

    features: torch.Tensor  # row, crop, width
    truth: NDArray[np.int64]
    cells: Ints
    people: Ints  # Rows of one person, or copies of one photo, have the same number.

    def only(self, wanted: NDArray[np.bool_]) -> "Examples":
        return Examples(
            self.features[torch.from_numpy(wanted)], self.truth[wanted], self.cells[wanted], self.people[wanted]
        )


class Refitted(NamedTuple):
    """One head's new outputs."""

    weight: torch.Tensor
    bias: torch.Tensor
    logits: torch.Tensor  # Of the examples, each from a fit that left its person out.


class LastLayer:
    """The layer that gives a task's logits."""

    def __init__(self, task: Task) -> None:
        self._task = task
        outputs = sum(head.width for head in task.heads)
        classifier = task.model.network.get_classifier()
        layers = list(classifier.modules()) if isinstance(classifier, nn.Module) else []
        last = next((layer for layer in reversed(layers) if isinstance(layer, nn.Linear)), None)
        if not last or last.bias is None or last.out_features != outputs:
            raise InputError("This backbone does not end in one linear layer, so it cannot be refitted.")
        self._layer = last
        self.width = last.in_features

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """image, crop, width: what the layer is given."""
        given: list[torch.Tensor] = []
        with self._layer.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
            self._task.logits_by_view(images)
        return torch.stack(given, dim=1)

    @torch.no_grad()
    def replace(self, head: int, refitted: Refitted) -> None:
        self._task.by_head(self._layer.weight.T)[head].copy_(refitted.weight.T)
        self._task.by_head(self._layer.bias)[head].copy_(refitted.bias)


def refit(examples: Examples, class_count: int) -> Refitted:
    """The penalty is the one under which the cells do best, on people who were left out of the fit."""
    folds = hashes(seed_for("refit"), examples.people) % FOLDS
    logits = torch.zeros(len(PENALTIES), *examples.features.shape[:2], class_count)
    for fold in np.unique(folds) if len(np.unique(folds)) > 1 else ():
        is_left_out = torch.from_numpy(folds == fold)
        for of_penalty, penalty in zip(logits, PENALTIES, strict=True):
            weight, bias = _fit(examples.only(folds != fold), class_count, penalty)
            of_penalty[is_left_out] = functional.linear(examples.features[is_left_out], weight, bias)
    best = max(range(len(PENALTIES)), key=lambda number: _merit(logits[number], examples))
    return Refitted(*_fit(examples, class_count, PENALTIES[best]), logits[best])


def _merit(logits: torch.Tensor, examples: Examples) -> float:
    """The worst cell alone is too noisy to choose by, so the mean of the cells counts as much."""
    is_right = logits.softmax(dim=2).mean(dim=1).argmax(dim=1).numpy() == examples.truth
    return worst_mean(is_right, examples.cells, np.min) + worst_mean(is_right, examples.cells, np.mean)


def _fit(examples: Examples, class_count: int, penalty: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Logistic regression. The weight and the bias that it returns take the features as they are."""
    _, cells, sizes = np.unique(examples.cells, return_inverse=True, return_counts=True)
    shares = torch.from_numpy(1 / np.maximum(sizes, FULL_WEIGHT_FROM)[cells]).float()
    shares /= shares.sum()
    features, truth = examples.features.mean(dim=1), torch.from_numpy(examples.truth)
    centre = shares @ features
    deviations = (shares @ (features - centre).square()).sqrt()
    deviations += 0.1 * deviations.mean() + 1e-12  # A feature that hardly varies here may do so elsewhere.
    standardised = (features - centre) / deviations

    weight = torch.zeros(class_count, features.shape[1], requires_grad=True)
    bias = torch.zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def cost() -> torch.Tensor:
        optimizer.zero_grad()
        losses = functional.cross_entropy(functional.linear(standardised, weight, bias), truth, reduction="none")
        total = shares @ losses + penalty / 2 * weight.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(cost)
    plain_weight = weight.detach() / deviations
    return plain_weight, bias.detach() - plain_weight @ centre
