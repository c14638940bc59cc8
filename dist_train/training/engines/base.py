"""One optimizer step over all ranks. `ddp` and `zero` fill in how; a recipe means the same under both."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from dist_train.config.training import StepSettings
from dist_train.data.batches import Batch
from dist_train.data.randomness import seed_for
from dist_train.models import tensors
from dist_train.models.tensors import Tensors
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Inputs, Task, TrainingTask
from dist_train.training.engines.plan import StepPlan


class EngineState(NamedTuple):
    """All that steps have changed, whole and by name, whatever the engine."""

    weights: Tensors
    optimizer: Tensors  # `<parameter>/<exp_avg, step, momentum_buffer ...>`
    loss_scale: dict[str, Any]  # Empty unless the precision is fp16.

    def snapshot(self) -> "EngineState":
        """A copy in host memory, which training will not change."""
        return EngineState(tensors.snapshot(self.weights), tensors.snapshot(self.optimizer), self.loss_scale)

    def size(self) -> int:
        """The size of the tensors, in bytes."""
        return sum(value.nbytes for part in (self.weights, self.optimizer) for value in part.values())

    def is_finite(self) -> bool:
        return bool(torch.stack([value.isfinite().all() for value in self.weights.values()]).all())


class Engine(ABC):
    """Runs a task forward and backward, and steps its optimizer, as a plan says. It is built once and never altered."""

    def __init__(self, task: TrainingTask, settings: StepSettings, plan: StepPlan, ranks: Ranks) -> None:
        self.task = task
        self.settings = settings
        self.plan = plan
        self.ranks = ranks
        self.optimizer = self._make_optimizer()
        on_cpu = ranks.device.type == "cpu"
        self._generator = torch.default_generator if on_cpu else torch.cuda.default_generators[ranks.device.index or 0]

    def _make_optimizer(self) -> torch.optim.Optimizer:
        """Its rate is zero until `prepare_step` sets one."""
        settings = self.settings
        groups = []
        for scale, parameters in self.task.rate_groups().items():
            # A graph reads its rate from the device. A plain number would be fixed into it.
            lr = torch.zeros((), device=self.ranks.device) if self.plan.cuda_graph else 0.0
            groups.append({"params": parameters, "lr": lr, "lr_scale": scale})
        common: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": True}
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum, **common)
        adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, capturable=self.plan.cuda_graph, **common)

    def step(self, batch: Batch, step: int, lr: float) -> torch.Tensor:
        """Take a step, and return this rank's part of the global batch's mean loss without waiting for the device."""
        self.prepare_step(step, lr)
        return self._step(self.task.inputs(batch))

    def prepare_step(self, step: int, lr: float) -> None:
        """Seed dropout from the step's number, and set the learning rate."""
        self._generator.manual_seed(seed_for(self.settings.seed, "dropout", step, self.ranks.rank))
        for group in self.optimizer.param_groups:
            if self.plan.cuda_graph:
                group["lr"].fill_(lr * group["lr_scale"])
            else:
                group["lr"] = lr * group["lr_scale"]

    def passes(self, inputs: Inputs) -> Iterator[Inputs]:
        """The pieces of --accumulation. Each takes every n-th sample, and so has the batch's mix of classes."""
        count = self.settings.accumulation
        for first in range(count):
            yield tuple(values[first::count] for values in inputs)

    @abstractmethod
    def _step(self, inputs: Inputs) -> torch.Tensor:
        """Afterwards every rank has the same weights and the same BatchNorm statistics."""

    @abstractmethod
    def evaluating(self) -> AbstractContextManager[Task]:
        """The task with the weights as they would be saved, for each rank to run as often as it likes."""

    @abstractmethod
    def state(self) -> EngineState:
        """Gather the state. Every rank must call this, and only the main one is sure to get the optimizer's state."""


def summed(losses: list[torch.Tensor]) -> torch.Tensor:
    """The sum of the passes' losses. A lone one is returned as it is, which saves a launch on a GPU."""
    total: torch.Tensor = sum(losses[1:], losses[0])
    return total
