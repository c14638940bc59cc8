"""A model with what it predicts, and the same with its loss."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from dist_train.data.batches import Batch
from dist_train.models import backbones
from dist_train.models.classifier import Classifier
from dist_train.models.families import rate_scales
from dist_train.models.metadata import Calibration, Head
from dist_train.models.store import StoredModel
from dist_train.models.tensors import Tensors
from dist_train.tasks import scales
from dist_train.tasks.target import target_for

Inputs = tuple[torch.Tensor, ...]  # What the loss is computed from. Each has a row for each sample.


class Task(nn.Module):
    """A model and its labels: all that predicting needs."""

    def __init__(self, model: Classifier, heads: Sequence[Head], *, from_features: bool = False) -> None:
        """With `from_features`, its inputs are a frozen trunk's cached features in place of images."""
        super().__init__()
        self.model = model
        self.heads = list(heads)
        self.targets = list(map(target_for, heads))
        self._from_features = from_features

    @classmethod
    def load(cls, stored: StoredModel, device: torch.device) -> "Task":
        return Task(backbones.restore(stored), stored.metadata.labels).on(device).eval()

    def on(self, device: torch.device) -> Self:
        self.model.on(device)
        return self.to(device)

    @property
    def device(self) -> torch.device:
        return self.model.mean.device

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model.classify_features(inputs) if self._from_features else self.model(inputs)
        return logits

    def logits_by_view(self, inputs: torch.Tensor) -> torch.Tensor:
        """N × crops × logits. Cached features come as N × crops × width."""
        views = inputs.unbind(1) if self._from_features else self.model.views(inputs)
        return torch.stack([self.logits(view).float() for view in views], dim=1)

    def by_head(self, logits: torch.Tensor) -> Sequence[torch.Tensor]:
        """Each label's part of the last axis."""
        return logits.split([head.width for head in self.heads], dim=-1)

    def read(self, logits_by_view: torch.Tensor, calibrations: Sequence[Calibration] = ()) -> list[torch.Tensor]:
        """Each label's probabilities, as the mean over the crops. A number's summaries follow its own.

        Any `calibrations` take the place of the heads' own.
        """
        calibrations = calibrations or [head.calibration for head in self.heads]
        parts = []
        for head, calibration, logits in zip(self.heads, calibrations, self.by_head(logits_by_view), strict=True):
            probabilities = mean_softmax(logits, calibration.temperature)
            parts.append(probabilities)
            if head.scale:
                parts.append(scales.summaries(probabilities, head.scale, calibration.range_tail))
        return parts

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """The table that the targets read."""
        return torch.cat(self.read(self.logits_by_view(inputs)), dim=1)


def mean_softmax(logits_by_view: torch.Tensor, temperature: float) -> torch.Tensor:
    return (logits_by_view / temperature).softmax(dim=2).mean(dim=1)


class TrainingTask(Task):
    """A task with its loss. It owns all that is learned, and knows nothing of ranks or precision.

    An engine only calls it on its `inputs`, runs backward, and steps its `trainable` parameters.
    """

    def __init__(
        self,
        model: Classifier,
        heads: Sequence[Head],
        loss: nn.Module,
        layer_decay: float = 1.0,
        *,
        from_features: bool = False,
    ) -> None:
        super().__init__(model, heads, from_features=from_features)
        self.loss = loss
        self._rate_scales = rate_scales(model.network, layer_decay)

    def inputs(self, batch: Batch) -> Inputs:
        """The arguments of `forward`."""
        return batch.images, batch.truth, batch.weights

    def forward(self, images: torch.Tensor, truth: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """These samples' part of the global batch's mean loss. The parts of all passes and ranks add up to that."""
        loss: torch.Tensor = self.loss(self.logits(images).float(), truth, weights)
        return loss

    def trainable(self) -> dict[str, nn.Parameter]:
        """The parameters that are not frozen, by the names that checkpoints use."""
        return {name: value for name, value in self.model.network.named_parameters() if value.requires_grad}

    def rate_groups(self) -> dict[float, list[nn.Parameter]]:
        """The trainable parameters, by the share of the learning rate that they get."""
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.trainable().items():
            groups.setdefault(self._rate_scales[name], []).append(parameter)
        return groups

    def batchnorm_layers(self) -> dict[str, _BatchNorm]:
        """The BatchNorm layers that are not frozen."""
        layers = self.model.network.named_modules()
        return {name: layer for name, layer in layers if isinstance(layer, _BatchNorm) and layer.training}

    def statistics(self) -> dict[str, torch.Tensor]:
        """The running means and variances that a forward pass changes."""
        return {
            f"{name}.{kind}": values
            for name, layer in self.batchnorm_layers().items()
            for kind, values in layer.named_buffers(recurse=False)
            if kind in ("running_mean", "running_var")
        }

    def buffers_by_name(self) -> dict[str, torch.Tensor]:
        """The tensors of `weights` that are no parameters."""
        return dict(self.model.network.named_buffers())

    def weights(self) -> Tensors:
        """All that a checkpoint must hold of it. These are the live tensors, not copies."""
        weights: Tensors = self.model.network.state_dict()
        return weights

    def load_weights(self, weights: Tensors) -> None:
        """Load them in place, so that a captured graph stays valid."""
        self.model.network.load_state_dict(weights)
