"""Whether a compiled or graphed step does what the plain one does. Each rank checks its own, with no collective.

The loss, each gradient and each BatchNorm statistic are compared one by one. The update is then made from the same
gradients on both sides, since Adam would turn the least rounding into a change of sign.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from dist_train.data.prefetch import Batch
from dist_train.models.tensors import Tensors, snapshot
from dist_train.training.engines.base import EngineState
from dist_train.training.engines.ddp import DdpEngine
from dist_train.training.engines.plan import StepPlan

TOLERANCE = 0.02  # Of a tensor's length, which is a cosine of 0.9998. Measured noise may widen it.
NOISE_MARGIN = 4  # How many times the measured noise a difference may be.
LOOSEST = 0.2  # Where noise would need a wider tolerance than this, a match shows nothing.
NEGLIGIBLE = 1e-3  # Of all of a kind. A shorter tensor, such as a gradient that BatchNorm cancels, is only rounding.
ROUNDING = {"bf16": 2**-8, "fp32": 2**-10}  # At worst: on a GPU, fp32 convolutions are TF32.
EXACT_ROUNDING = 1e-6  # Of true fp32, with some to spare.
EXACT_SAMPLES = 16  # In a pass. Few, since fp32 takes twice the memory that the run was sized for.
RATE = 0.01  # Large enough for every weight to move by more than its rounding.
TIMED_STEPS = 5
Outcome = dict[str, Tensors]  # By kind: the loss, the gradient, the statistics, the update and the optimizer's state.


class Reference(NamedTuple):
    """What a step did, and how far each tensor of that moves under noise that is no fault."""

    outcome: Outcome
    noise: dict[str, dict[str, float]]

    def tolerance(self, kind: str) -> float:
        """As a share of a tensor's length."""
        noise = _joint_length(list(self.noise[kind].values()))
        return max(TOLERANCE, NOISE_MARGIN * noise / (self._length(kind) or 1))

    def _length(self, kind: str) -> float:
        return _joint_length([_length(value) for value in self.outcome[kind].values()])

    def fault(self, other: Outcome) -> str | None:
        """How `other` differs by more than noise explains."""
        for kind, expected in self.outcome.items():
            if unmatched := expected.keys() ^ other[kind].keys():
                return f"only one of it and the plain step has a {kind} for {min(unmatched)}"
            tolerance, least = self.tolerance(kind), NEGLIGIBLE * self._length(kind)
            for name, value in expected.items():
                length, gap = max(_length(value), least), _length(other[kind][name] - value)
                if not gap <= max(tolerance * length, NOISE_MARGIN * self.noise[kind][name]):
                    return f"its {kind} for {name} was {gap / (length or 1):.1%} off the plain step's"
        return None


def _length(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values.float()))


def _joint_length(lengths: list[float]) -> float:
    return _length(torch.tensor(lengths))


class StepCheck:
    """Takes trial steps from `state`. The task's weights are left as the last one made them."""

    def __init__(self, build: Callable[[StepPlan], DdpEngine], state: EngineState, batch: Batch) -> None:
        """`batch` must not be the one that graphs are captured on, or stale inputs would go unseen."""
        self._build, self._state, self._batch = build, state, batch
        self._references: dict[bool, Reference] = {}  # By whether the step is compiled.

    def prepare(self, plan: StepPlan) -> None:
        """Record what the step of `plan` does without a graph, before a capture that fails could spoil the device."""
        if plan.compile not in self._references:
            self._references[plan.compile] = self._reference(plan._replace(cuda_graph=False), self._batch, 0)

    def replay_fault(self, engine: DdpEngine, *, strict: bool = True) -> str | None:
        """A graph launches the very kernels of the step that was prepared, so in any precision it must match that."""
        return self._fault(self._references[engine.plan.compile], engine, self._batch, strict=strict)

    def compile_fault(self, plan: StepPlan) -> str | None:
        """Fused kernels round otherwise, and in bf16 that alone can turn a deep network's gradient by 50 degrees.

        So the strict comparison is in true fp32. The step as it will run need only be as near as rounding explains.
        """
        plain, compiled = (plan._replace(compile=each, cuda_graph=False) for each in (False, True))
        if plan.precision == "fp32" and not self._batch.images.is_cuda:
            reference = self._reference(plain, self._batch, EXACT_ROUNDING)
            return self._fault(reference, self._build(compiled), self._batch, strict=True)
        with _true_fp32():
            engine = self._build(compiled._replace(precision="fp32"))
            few = Batch._make(part[: EXACT_SAMPLES * engine.settings.accumulation] for part in self._batch)
            reference = self._reference(plain._replace(precision="fp32"), few, EXACT_ROUNDING)
            if fault := self._fault(reference, engine, few, strict=True):
                return fault
        del engine
        reference = self._reference(plain, self._batch, ROUNDING[plan.precision])
        return self._fault(reference, self._build(compiled), self._batch, strict=False)

    def seconds(self, engine: DdpEngine) -> float:
        """Of one step, less the exchange between ranks, which no speed-up changes."""

        def steps(count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                engine.prepare_step(0, 0.0)
                loss = engine.backward(self._batch.images, self._batch.labels)
                engine.update()
            loss.item()
            return (time.perf_counter() - start) / count

        engine.load(self._state)
        steps(1)
        return steps(TIMED_STEPS)

    def _fault(self, reference: Reference, engine: DdpEngine, batch: Batch, *, strict: bool) -> str | None:
        if strict and max(map(reference.tolerance, reference.outcome)) > LOOSEST:
            return "the plain step itself varies too much for a comparison to mean anything"
        return reference.fault(self._outcome(engine, batch, reference.outcome["gradient"]))

    def _reference(self, plan: StepPlan, batch: Batch, rounding: float) -> Reference:
        """The noise is that between two runs of the step, the second from weights that are shaken by `rounding`."""
        engine = self._build(plan)
        first = self._outcome(engine, batch)
        second = self._outcome(engine, batch, first["gradient"], rounding)
        noise = {
            kind: {name: _length(second[kind][name] - value) for name, value in values.items()}
            for kind, values in first.items()
        }
        return Reference(first, noise)

    def _outcome(
        self, engine: DdpEngine, batch: Batch, gradients: Tensors | None = None, rounding: float = 0
    ) -> Outcome:
        """One step. Its update is made from the `gradients` given, if any, in place of its own."""
        engine.load(self._state)
        parameters = engine.task.trainable()
        if rounding:
            _shake(parameters, rounding)
        before = snapshot(engine.task.weights())
        engine.prepare_step(0, RATE)
        loss = engine.backward(batch.images, batch.labels)
        live = {name: value.grad for name, value in parameters.items() if value.grad is not None}
        own = snapshot(live)
        for name, value in live.items():
            value.copy_((gradients or own).get(name, value))
        engine.update()
        after = engine.state().snapshot()
        return {
            "loss": {"the batch": loss.cpu()},
            "gradient": own,
            "statistic": {name: after.weights[name] - before[name] for name in engine.task.statistics()},
            "update": {name: after.weights[name] - before[name] for name in parameters},
            "optimizer state": {
                name: value - self._state.optimizer.get(name, 0) for name, value in after.optimizer.items()
            },
        }


@torch.no_grad()
def _shake(parameters: Tensors, share: float) -> None:
    generator = torch.Generator().manual_seed(0)
    for value in parameters.values():
        value.mul_(1 + share * torch.randn(value.shape, generator=generator).to(value.device))


@contextmanager
def _true_fp32() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, benchmark=False, allow_tf32=False):
        yield
