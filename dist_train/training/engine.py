"""One optimizer step over all ranks. `ddp` and `zero` fill in how; a recipe means the same under both."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import distributed, nn
from torch.nn import functional

from dist_train.config import TrainSettings
from dist_train.data.feed import Batch
from dist_train.data.randomness import seed_for
from dist_train.hardware import precision_for
from dist_train.models.classifier import Classifier
from dist_train.models.tensors import Tensors
from dist_train.ranks import Ranks
from shards.errors import InputError

LEAST_FOR_BATCHNORM = 4  # samples in one pass
SYNCHRONISE_BELOW = 8
Update = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # From images and labels to the loss.


class State(NamedTuple):
    weights: Tensors
    optimizer: Tensors  # `<parameter>/<exp_avg, step, momentum_buffer ...>`
    loss_scale: dict[str, Any]  # Empty unless the precision is fp16.


def needs_sync_batchnorm(settings: TrainSettings, ranks: int, device: str, *, has_batchnorm: bool) -> bool:
    """Whether the ranks must pool BatchNorm's statistics. Refuses shares that are too small to do anything with."""
    batch, passes = settings.batch_size, settings.accumulation
    share, can_pool = batch // (ranks * passes), device == "cuda" and ranks > 1
    if not share:
        raise InputError(f"A batch of {batch} cannot be cut into {passes} pass(es) on each of {ranks} rank(s).")
    if has_batchnorm and share * (ranks if can_pool else 1) < LEAST_FOR_BATCHNORM:
        pieces = passes * (1 if can_pool else ranks)
        why = "SyncBatchNorm needs CUDA. " if ranks > 1 and not can_pool else ""
        most = batch // LEAST_FOR_BATCHNORM
        raise InputError(
            f"BatchNorm needs {LEAST_FOR_BATCHNORM} samples at a time, and would get {batch // pieces}. {why}"
            f"Use --batch-size {LEAST_FOR_BATCHNORM * pieces} or more"
            + (f", or keep {'' if can_pool else 'ranks × '}--accumulation at {most} or less." if most else ".")
        )
    return has_batchnorm and can_pool and share < SYNCHRONISE_BELOW


class Engine(ABC):
    optimizer: torch.optim.Optimizer

    def __init__(self, model: Classifier, settings: TrainSettings, ranks: Ranks) -> None:
        self.model, self.settings, self.ranks = model, settings, ranks
        self.precision = precision_for(settings.precision, model, ranks.device)
        self.update: Update = self.plain_update  # `speedups` may put a faster one here.
        on_cpu = ranks.device.type == "cpu"
        self._generator = torch.default_generator if on_cpu else torch.cuda.default_generators[ranks.device.index or 0]

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: value for name, value in self.model.network.named_parameters() if value.requires_grad}

    def make_optimizer(self) -> torch.optim.Optimizer:
        settings, parameters = self.settings, self.trainable().values()
        common: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
        if settings.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=settings.momentum, **common)
        return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(parameters, **common)

    def step(self, batch: Batch, step: int, lr: float) -> torch.Tensor:
        """Returns this rank's part of the global batch's mean loss, without waiting for the device."""
        self._generator.manual_seed(seed_for(self.settings.seed, "dropout", step, self.ranks.rank))
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], torch.Tensor):  # A CUDA graph reads it from there.
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
        return self.update(batch.images, batch.labels)

    def plain_update(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        passes = self.settings.accumulation
        losses = [  # Every pass takes each n-th sample, and so has the batch's mix of classes.
            self.learn(images[number::passes], labels[number::passes], last=number == passes - 1)
            for number in range(passes)
        ]
        return sum(losses[1:], losses[0]) / self.ranks.count

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Weighted so that the mean over ranks, which both engines take, is the mean over the global batch."""
        weight = self.ranks.count / self.settings.batch_size
        return (
            functional.cross_entropy(
                logits.float(), labels, reduction="sum", label_smoothing=self.settings.label_smoothing
            )
            * weight
        )

    def share_statistics(self) -> None:
        """Give every rank the main rank's BatchNorm statistics, which are the ones that are saved."""
        if self.ranks.count > 1:
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)

    @abstractmethod
    def learn(self, images: torch.Tensor, labels: torch.Tensor, *, last: bool) -> torch.Tensor:
        """One forward and backward pass, and after the `last` one the update. Returns the detached loss."""

    @abstractmethod
    def evaluating(self) -> AbstractContextManager[Classifier]:
        """The model as it would be saved, for each rank to run as often as it likes."""

    @abstractmethod
    def state(self) -> State:
        """Every rank must call this. Only the main one is sure to get the optimizer's state."""
