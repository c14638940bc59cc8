"""The plain engine: every rank holds the whole model, and they sum their gradients.

A step has three parts: `backward`, the exchange and `update`. The first and the last involve no other rank. They can
therefore be compiled, captured and tried on each rank alone, and a trial that fails on one leaves none waiting. With
torch's DistributedDataParallel wrapper, the collectives would be inside the backward pass.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dist_train.config.training import StepSettings
from dist_train.data.batches import Batch
from dist_train.runtime.hardware import autocast
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Inputs, Task, TrainingTask
from dist_train.training.engines.base import Engine, EngineState, summed
from dist_train.training.engines.exchange import Exchange
from dist_train.training.engines.graphs import GraphedStep
from dist_train.training.engines.plan import StepPlan


class DdpEngine(Engine):
    """Data parallelism over one or more ranks. Building one involves no other rank."""

    def __init__(
        self, task: TrainingTask, settings: StepSettings, plan: StepPlan, ranks: Ranks, example: Batch | None = None
    ) -> None:
        """A graph is captured on the `example`. That trains on it, so `load` must follow."""
        task.on(ranks.device)
        super().__init__(task, settings, plan, ranks)
        self._loss = torch.compile(task, dynamic=False, options={"fallback_random": True}) if plan.compile else task
        self._scaler = torch.amp.GradScaler(ranks.device.type, enabled=plan.precision == "fp16")
        parameters = task.trainable().values()
        self._exchange = Exchange(parameters, task.statistics().values(), settings, ranks) if ranks.count > 1 else None
        if settings.optimizer == "sgd" and settings.momentum:
            # Fused SGD leaves its momentum uninitialised if fp16 overflows on the very first step.
            for parameter in parameters:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._graphed = None
        if plan.cuda_graph:
            assert example
            self._graphed = GraphedStep(self._backward, self._update, task.inputs(example))

    def backward(self, inputs: Inputs) -> torch.Tensor:
        """Compute this rank's gradients, and return its part of the loss."""
        return self._graphed.backward(inputs) if self._graphed else self._backward(inputs)

    def update(self) -> None:
        """Step the optimizer, from the gradients that the exchange has left."""
        if self._graphed:
            self._graphed.update()
        else:
            self._update()

    def _step(self, inputs: Inputs) -> torch.Tensor:
        loss = self.backward(inputs)
        if self._exchange:
            self._exchange.all_reduce()
        self.update()
        return loss

    def _backward(self, inputs: Inputs) -> torch.Tensor:
        self.optimizer.zero_grad()
        losses = []
        for part in self.passes(inputs):
            with autocast(self.plan.precision, self.ranks.device):
                loss = self._loss(*part)
            self._scaler.scale(loss).backward()
            losses.append(loss.detach())
        if self._exchange:
            self._exchange.pack()
        return summed(losses)

    def _update(self) -> None:
        if self._exchange:
            self._exchange.unpack()
        if self.settings.clip_norm:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.task.parameters(), self.settings.clip_norm)
        self._scaler.step(self.optimizer)
        self._scaler.update()

    @contextmanager
    def evaluating(self) -> Iterator[Task]:
        with autocast(self.plan.precision, self.ranks.device):
            yield self.task.eval()
        self.task.train()

    def state(self) -> EngineState:
        optimizer = {
            f"{name}/{key}": value
            for name, parameter in self.task.trainable().items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        return EngineState(self.task.weights(), optimizer, self._scaler.state_dict())

    def load(self, state: EngineState) -> None:
        """Load in place, since a graph holds the addresses. An optimizer's state of zeros is the same as none."""
        self.task.load_weights(state.weights)
        for value in self.state().optimizer.values():
            value.zero_()
        parameters = self.task.trainable()
        for full_name, value in state.optimizer.items():
            name, _, key = full_name.rpartition("/")
            parameter = parameters[name]
            own = self.optimizer.state[parameter]
            if key not in own:
                # A fused optimizer walks raw memory, so its state must be in the parameter's channels-last order.
                own[key] = torch.empty_like(value if key == "step" else parameter, device=parameter.device)
            own[key].copy_(value)
        if state.loss_scale:
            self._scaler.load_state_dict(state.loss_scale)
