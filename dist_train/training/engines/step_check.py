"""Whether a compiled or graphed step does what the plain one does. Each rank checks its own, with no collective.

The loss, each gradient and each BatchNorm statistic are compared one by one. The update is then made from the same
gradients on both sides, since Adam would turn the least rounding into a change of sign.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from dist_train.models.tensors import Tensors, snapshot
from dist_train.tasks.task import Inputs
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
# By kind: the loss, the gradient, the statistics, the update and the optimizer's state.
StepEffects = dict[str, Tensors]


class Reference(NamedTuple):
    """What a step did, and how far each tensor of that moves under noise that is no fault."""

    effects: StepEffects
    noise: dict[str, dict[str, float]]

    def tolerance(self, kind: str) -> float:
        """How far a tensor of this kind may be off, as a share of its length."""
        noise = _joint_length(list(self.noise[kind].values()))
        return max(TOLERANCE, NOISE_MARGIN * noise / (self._length(kind) or 1))

    def _length(self, kind: str) -> float:
        return _joint_length([_length(value) for value in self.effects[kind].values()])

    def fault(self, other: StepEffects) -> str | None:
        """How `other` differs by more than noise explains, or None if it does not."""
        for kind, expected in self.effects.items():
            unmatched = expected.keys() ^ other[kind].keys()
            if unmatched:
                return f"only one of it and the plain step has a {kind} for {min(unmatched)}"
            tolerance = self.tolerance(kind)
            least_length = NEGLIGIBLE * self._length(kind)
            for name, value in expected.items():
                length = max(_length(value), least_length)
                gap = _length(other[kind][name] - value)
                if not gap <= max(tolerance * length, NOISE_MARGIN * self.noise[kind][name]):
                    return f"its {kind} for {name} was {gap / (length or 1):.1%} off the plain step's"
        return None


def _length(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values.float()))


def _joint_length(lengths: list[float]) -> float:
    return _length(torch.tensor(lengths))


class StepCheck:
    """Takes trial steps from `state`. The task's weights are left as the last one made them."""

    def __init__(self, build: Callable[[StepPlan], DdpEngine], state: EngineState, inputs: Inputs) -> None:
        """`inputs` must not be those that graphs are captured on, or stale ones would go unseen."""
        self._build = build
        self._state = state
        self._inputs = inputs
        self._references: dict[bool, Reference] = {}  # By whether the step is compiled.

    def prepare(self, plan: StepPlan) -> None:
        """Record what the step of `plan` does without a graph, before a capture that fails could spoil the device."""
        if plan.compile not in self._references:
            self._references[plan.compile] = self._reference(plan._replace(cuda_graph=False), self._inputs, 0)

    def replay_fault(self, engine: DdpEngine, *, strict: bool = True) -> str | None:
        """A graph launches the very kernels of the step that was prepared, so in any precision it must match that."""
        return self._fault(self._references[engine.plan.compile], engine, self._inputs, strict=strict)

    def compile_fault(self, plan: StepPlan) -> str | None:
        """Fused kernels round otherwise, and in bf16 that alone can turn a deep network's gradient by 50 degrees.

        So the strict comparison is in true fp32. The step as it will run need only be as near as rounding explains.
        """
        plain = plan._replace(compile=False, cuda_graph=False)
        compiled = plan._replace(compile=True, cuda_graph=False)
        if plan.precision == "fp32" and not self._inputs[0].is_cuda:
            reference = self._reference(plain, self._inputs, EXACT_ROUNDING)
            return self._fault(reference, self._build(compiled), self._inputs, strict=True)
        with _true_fp32():
            engine = self._build(compiled._replace(precision="fp32"))
            few = tuple(values[: EXACT_SAMPLES * engine.settings.accumulation] for values in self._inputs)
            reference = self._reference(plain._replace(precision="fp32"), few, EXACT_ROUNDING)
            if fault := self._fault(reference, engine, few, strict=True):
                return fault
        del engine
        reference = self._reference(plain, self._inputs, ROUNDING[plan.precision])
        return self._fault(reference, self._build(compiled), self._inputs, strict=False)

    def seconds(self, engine: DdpEngine) -> float:
        """The time of one step, less the exchange between ranks, which no speed-up changes."""

        def steps(count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                engine.prepare_step(0, 0.0)
                loss = engine.backward(self._inputs)
                engine.update()
            loss.item()
            return (time.perf_counter() - start) / count

        engine.load(self._state)
        steps(1)
        return steps(TIMED_STEPS)

    def _fault(self, reference: Reference, engine: DdpEngine, inputs: Inputs, *, strict: bool) -> str | None:
        if strict and max(map(reference.tolerance, reference.effects)) > LOOSEST:
            return "the plain step itself varies too much for a comparison to mean anything"
        return reference.fault(self._effects(engine, inputs, reference.effects["gradient"]))

    def _reference(self, plan: StepPlan, inputs: Inputs, rounding: float) -> Reference:
        """The noise is that between two runs of the step, the second from weights that are shaken by `rounding`."""
        engine = self._build(plan)
        first = self._effects(engine, inputs)
        second = self._effects(engine, inputs, first["gradient"], rounding)
        noise = {
            kind: {name: _length(second[kind][name] - value) for name, value in values.items()}
            for kind, values in first.items()
        }
        return Reference(first, noise)

    def _effects(
        self, engine: DdpEngine, inputs: Inputs, gradients: Tensors | None = None, rounding: float = 0
    ) -> StepEffects:
        """One step. Its update is made from the `gradients` given, if any, in place of its own."""
        engine.load(self._state)
        parameters = engine.task.trainable()
        if rounding:
            _shake(parameters, rounding)
        before = snapshot(engine.task.weights())
        engine.prepare_step(0, RATE)
        loss = engine.backward(inputs)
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
