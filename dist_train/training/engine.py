"""One optimizer step over all ranks, and the state that it carries from step to step, by parameter name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs
from torch import distributed
from torch.nn import functional

from dist_train.config import TrainSettings
from dist_train.data.feed import Batch
from dist_train.data.randomness import seed_for
from dist_train.hardware import precision_for
from dist_train.models.classifier import Classifier
from dist_train.models.tensors import Tensors
from dist_train.ranks import Ranks


class State(NamedTuple):
    weights: Tensors
    optimizer: Tensors  # `<parameter>/<exp_avg, step, momentum_buffer ...>`
    loss_scale: dict[str, Any]  # Empty unless the precision is fp16.


def make_optimizer(model: torch.nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=settings.momentum, **common)
    return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(model.parameters(), **common)


class Engine:
    def __init__(self, model: Classifier, settings: TrainSettings, ranks: Ranks) -> None:
        self.model, self._settings, self._ranks = model.on(ranks.device), settings, ranks
        self.precision = precision_for(settings.precision, model, ranks.device)
        on_cpu = ranks.device.type == "cpu"
        # DDP regroups its buckets after the first step unless it is looking for unused parameters. That changes the
        # order of the sums, so a resumed run would differ from an unbroken one in the last bits.
        ddp = DistributedDataParallelKwargs(
            broadcast_buffers=False, find_unused_parameters=on_cpu, gradient_as_bucket_view=True
        )
        mixed = "no" if self.precision == "fp32" else self.precision
        self._accelerator = Accelerator(cpu=on_cpu, mixed_precision=mixed, kwargs_handlers=[ddp])
        self._optimizer = make_optimizer(model, settings)
        self._wrapped, self._stepper = self._accelerator.prepare(model, self._optimizer)
        self._generator = torch.default_generator if on_cpu else torch.cuda.default_generators[ranks.device.index or 0]

    def step(self, batch: Batch, step: int, lr: float) -> torch.Tensor:
        """Returns this rank's part of the global batch's mean loss, without waiting for the device."""
        self._generator.manual_seed(seed_for(self._settings.seed, "dropout", step, self._ranks.rank))
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        logits = self._wrapped(batch.images)
        loss = functional.cross_entropy(logits, batch.labels, reduction="sum") / self._settings.batch_size
        self._accelerator.backward(loss * self._ranks.count)  # DDP averages over ranks, and we want the sum.
        self._stepper.step()
        self._stepper.zero_grad()
        return loss.detach()

    @contextmanager
    def evaluating(self) -> Iterator[Classifier]:
        """The model as it would be saved: every rank gets the main rank's BatchNorm statistics."""
        if self._ranks.count > 1:
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)
        yield self.model.eval()
        self.model.train()

    def state(self) -> State:
        optimizer = {
            f"{name}/{key}": value
            for name, parameter in self.model.network.named_parameters()
            for key, value in self._optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        scaler = self._accelerator.scaler
        return State(self.model.network.state_dict(), optimizer, scaler.state_dict() if scaler else {})

    def restore(self, state: State) -> None:
        self.model.network.load_state_dict(state.weights)
        parameters = dict(self.model.network.named_parameters())
        for full_name, value in state.optimizer.items():
            name, _, key = full_name.rpartition("/")
            parameter = parameters[name]
            # A fused optimizer walks raw memory, so its state must be in the parameter's channels-last order.
            restored = torch.empty_like(value if key == "step" else parameter, device=parameter.device).copy_(value)
            self._optimizer.state[parameter][key] = restored
        if state.loss_scale and self._accelerator.scaler:
            self._accelerator.scaler.load_state_dict(state.loss_scale)
