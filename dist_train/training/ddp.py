"""The plain engine: one process, or several under DistributedDataParallel."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import DDPCommunicationHookType, DistributedDataParallelKwargs

from dist_train.config import TrainSettings
from dist_train.models.classifier import Classifier
from dist_train.ranks import Ranks
from dist_train.training.engine import Engine, State, Update


class DdpEngine(Engine):
    def __init__(self, model: Classifier, settings: TrainSettings, ranks: Ranks, state: State | None) -> None:
        super().__init__(model, settings, ranks)
        on_cpu = ranks.device.type == "cpu"
        # DDP regroups its buckets after the first step unless it is looking for unused parameters. That changes the
        # order of the sums, so a resumed run would differ from an unbroken one in the last bits.
        ddp = DistributedDataParallelKwargs(
            broadcast_buffers=False,
            find_unused_parameters=on_cpu,
            gradient_as_bucket_view=True,
            bucket_cap_mb=settings.bucket_mb,
            comm_hook=DDPCommunicationHookType.BF16 if settings.compress_gradients else DDPCommunicationHookType.NO,
        )
        mixed = "no" if self.precision == "fp32" else self.precision
        self._accelerator = Accelerator(cpu=on_cpu, mixed_precision=mixed, kwargs_handlers=[ddp], dynamo_backend="no")
        self._accelerator.gradient_accumulation_steps = 1  # The launcher's own setting would scale our loss.
        model.on(ranks.device)
        self.optimizer = self.make_optimizer()
        # A lone rank under a launcher would be wrapped in DDP too, for nothing, and could not be captured as a graph.
        self._wrapped = self._accelerator.prepare_model(model, evaluation_mode=ranks.count == 1)
        self._stepper = self._accelerator.prepare_optimizer(self.optimizer)
        if settings.optimizer == "sgd" and settings.momentum:
            # Fused SGD leaves its momentum uninitialised if fp16 overflows on the very first step.
            for parameter in self.trainable().values():
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.forward: Update = self.plain_forward
        if state:
            self._restore(state)

    def plain_forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.loss(self._wrapped(images), labels)

    def learn(self, images: torch.Tensor, labels: torch.Tensor, *, last: bool) -> torch.Tensor:
        with nullcontext() if last else self._accelerator.no_sync(self._wrapped):
            loss = self.forward(images, labels)
            self._accelerator.backward(loss)
        if last:
            if self.settings.clip_norm:
                self._accelerator.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
            self._stepper.step()
            self._stepper.zero_grad()
        return loss.detach()

    @contextmanager
    def evaluating(self) -> Iterator[Classifier]:
        self.share_statistics()
        yield self.model.eval()
        self.model.train()

    def state(self) -> State:
        optimizer = {
            f"{name}/{key}": value
            for name, parameter in self.model.network.named_parameters()
            for key, value in self.optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        scaler = self._accelerator.scaler
        return State(self.model.network.state_dict(), optimizer, scaler.state_dict() if scaler else {})

    def _restore(self, state: State) -> None:
        parameters = dict(self.model.network.named_parameters())
        for full_name, value in state.optimizer.items():
            name, _, key = full_name.rpartition("/")
            parameter = parameters[name]
            # A fused optimizer walks raw memory, so its state must be in the parameter's channels-last order.
            restored = torch.empty_like(value if key == "step" else parameter, device=parameter.device).copy_(value)
            self.optimizer.state[parameter][key] = restored
        if state.loss_scale and self._accelerator.scaler:
            self._accelerator.scaler.load_state_dict(state.loss_scale)
