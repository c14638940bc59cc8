"""Trying a training step and taking it back, to see whether a faster kind of step does what the plain one does."""

import math
import time
from collections import defaultdict
from typing import NamedTuple

import torch

from dist_train.data.feed import Batch
from dist_train.models.tensors import Tensors, snapshot
from dist_train.training.engine import Engine

# Sums in another order round otherwise, and Adam's first step is only the gradient's sign, so these are wide. A step
# that reads stale inputs, skips a part or misses the learning rate is still outside them.
LOSS_WITHIN, LENGTH_WITHIN, LEAST_COSINE = 0.03, 0.3, 0.8
LEAST_COSINE_IF_FUSED = 0.3  # Compiled bf16 kernels skip roundings, which alone can bring a MobileNet down to 0.6.
TIMED_STEPS = 5


class Outcome(NamedTuple):
    loss: float
    after: Tensors


class Trial:
    def __init__(self, engine: Engine, batch: Batch) -> None:
        self._engine, self._batch = engine, batch
        self._before = snapshot(self._live())

    def _live(self) -> Tensors:
        """All that a step changes, named `<kind>/<name>`."""
        engine, trainable = self._engine, self._engine.trainable()
        live = {f"statistics/{name}": value for name, value in engine.model.network.named_buffers()}
        for name, parameter in trainable.items():
            live[f"weights/{name}"] = parameter.detach()
            live |= {
                f"{key}/{name}": value
                for key, value in engine.optimizer.state.get(parameter, {}).items()
                if value is not None
            }
        return live

    def undo(self) -> None:
        """In place, since a graph holds the addresses. An optimizer's state of zeros is the same as none."""
        self._engine.optimizer.zero_grad()
        for name, value in self._live().items():
            value.copy_(self._before.get(name, torch.zeros(())))

    def step(self) -> Outcome:
        self.undo()
        loss = self._engine.step(self._batch, 0, self._engine.settings.lr).item()
        return Outcome(loss, snapshot(self._live()))

    def seconds(self) -> float:
        """Of one step."""
        self.undo()
        start = time.perf_counter()
        torch.stack([self._engine.step(self._batch, 0, 0.0) for _ in range(TIMED_STEPS)]).cpu()
        return (time.perf_counter() - start) / TIMED_STEPS

    def fault(self, plain: Outcome, other: Outcome, *, compiled: bool = False) -> str | None:
        """How `other` differs from `plain` by more than rounding explains."""
        if not abs(other.loss - plain.loss) <= LOSS_WITHIN * max(plain.loss, 0.3):
            return f"its loss was {other.loss:.4g}, and the plain step's {plain.loss:.4g}"
        cosine = LEAST_COSINE_IF_FUSED if compiled and self._engine.precision != "fp32" else LEAST_COSINE
        sums = defaultdict[str, torch.Tensor](lambda: torch.zeros(3, dtype=torch.float64))
        for name, value in plain.after.items():
            if value.is_floating_point():
                a, b = ((each - self._before.get(name, 0)).float() for each in (value, other.after[name]))
                sums[name.partition("/")[0]] += torch.stack([(a * a).sum(), (b * b).sum(), (a * b).sum()])
        for kind, (aa, bb, ab) in ((kind, values.tolist()) for kind, values in sums.items()):
            a_length, b_length = math.sqrt(aa), math.sqrt(bb)
            if not (abs(b_length - a_length) <= LENGTH_WITHIN * a_length and ab >= cosine * a_length * b_length):
                return f"it changed the {kind} otherwise than the plain step did"
        return None
