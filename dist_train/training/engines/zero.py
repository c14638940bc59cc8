"""The DeepSpeed engine. ZeRO spreads the state over the ranks; checkpoints still hold it whole, by parameter name."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state, safe_set_full_optimizer_state

from dist_train.config.training import StepSettings
from dist_train.data.batches import Batch
from dist_train.models.tensors import Tensors
from dist_train.runtime.hardware import autocast
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity
from dist_train.tasks.task import Inputs, Task, TrainingTask
from dist_train.training.engines.base import Engine, EngineState, summed
from dist_train.training.engines.exchange import Exchange
from dist_train.training.engines.plan import StepPlan

USABLE_EXTENSIONS = "__compatible_ops__"  # Its name in `deepspeed.ops`.


@contextmanager
def _compiling_no_extension() -> Iterator[None]:
    """On a CPU, DeepSpeed would spend minutes on compiling an all-reduce that only its inference engine calls."""
    names = vars(deepspeed.ops)
    probed = names.get(USABLE_EXTENSIONS)
    names[USABLE_EXTENSIONS] = {}
    try:
        yield
    finally:
        del names[USABLE_EXTENSIONS]  # It is then probed for when it is asked for.
        if probed:
            names[USABLE_EXTENSIONS] = probed


class ZeroEngine(Engine):
    """ZeRO stages 1 to 3. The plan has DeepSpeed's `zero_optimization`, and the settings decide all the rest."""

    def __init__(self, task: TrainingTask, settings: StepSettings, plan: StepPlan, ranks: Ranks) -> None:
        self._replica = copy.deepcopy(task).eval()  # ZeRO-3's own model hangs unless every rank runs it in step.
        super().__init__(task.to(ranks.device), settings, plan, ranks)
        config = {
            "zero_optimization": plan.zero,
            "train_micro_batch_size_per_gpu": 1,  # Used only for its speed log.
            "gradient_accumulation_steps": settings.accumulation,
            "gradient_clipping": settings.clip_norm or 0.0,
            # Weights, gradients and BatchNorm stay fp32, as under DDP. DeepSpeed's `bf16` would cast the weights.
            "torch_autocast": {
                "enabled": plan.precision == "bf16",
                "dtype": "bfloat16",
                "lower_precision_safe_modules": [],
            },
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # Its CPUAdam would replace the recipe's optimizer.
            "steps_per_print": 10**15,
        }
        # ZeRO flattens weights in their plain order, so only the activations are channels-last here.
        with _compiling_no_extension():
            self._engine = deepspeed.initialize(model=task, optimizer=self.optimizer, config=config)[0]
        self._exchange = Exchange([], task.statistics().values(), settings, ranks) if ranks.count > 1 else None

    def _step(self, inputs: Inputs) -> torch.Tensor:
        losses = []
        # DeepSpeed's collectives cannot be told from its work, which on a CPU may rightly take minutes.
        with self.ranks.doing(Activity.IN_STEP if self.ranks.device.type == "cuda" else Activity.WORKING):
            for part in self.passes(inputs):
                loss = self._engine(*part)
                self._engine.backward(loss * self.ranks.count, scale_wrt_gas=False)  # It takes the ranks' mean.
                self._engine.step()  # It counts the passes, and updates after the last.
                losses.append(loss.detach())
        if self._exchange:  # DeepSpeed leaves buffers alone.
            self._exchange.pack()
            self._exchange.all_reduce()
            self._exchange.unpack()
        return summed(losses)

    @contextmanager
    def evaluating(self) -> Iterator[Task]:
        self._replica.load_weights(self._weights())
        self._replica.model.on(self.ranks.device)
        with autocast(self.plan.precision, self.ranks.device):
            yield self._replica
        self._replica.cpu()

    def _weights(self) -> Tensors:
        network = self._replica.model.network
        whole = dict(network.named_parameters())  # ZeRO has no whole copy of those that are frozen.
        whole |= {name: safe_get_full_fp32_param(parameter).cpu() for name, parameter in self.task.trainable().items()}
        return {name: whole.get(name, value).detach().cpu() for name, value in self.task.weights().items()}

    def state(self) -> EngineState:
        flat_state: dict[str, Any] = next(iter(self.optimizer.state.values()), {})  # That of this rank's flat share.
        optimizer = {}
        for name, parameter in self.task.trainable().items():
            for key in sorted(flat_state):
                value = flat_state[key].clone() if key == "step" else safe_get_full_optimizer_state(parameter, key)
                if self.ranks.is_main:
                    optimizer[f"{name}/{key}"] = value.cpu()
        return EngineState(self._weights(), optimizer, {})

    def load_optimizer(self, state: EngineState, example: Batch) -> None:
        """The optimizer has no state to overwrite until it has stepped, so it first takes a step of length zero."""
        self.step(example, 0, 0.0)
        for name, buffer in self.task.buffers_by_name().items():  # That step has changed BatchNorm's statistics.
            buffer.copy_(state.weights.get(name, buffer))
        parameters = self.task.trainable()
        for full_name, value in sorted(state.optimizer.items()):
            name, _, key = full_name.rpartition("/")
            if key == "step":
                for flat_state in self.optimizer.state.values():
                    flat_state[key].copy_(value)
            else:
                safe_set_full_optimizer_state(parameters[name], value.to(self.ranks.device), key)
