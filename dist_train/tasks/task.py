"""The model with its loss. An engine only runs it forward and backward, and steps its parameters."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from dist_train.models.classifier import Classifier
from dist_train.models.families import rate_scales
from dist_train.models.tensors import Tensors


class Task(nn.Module):
    """Classification by cross-entropy. It owns all that is learned, and knows nothing of ranks or precision."""

    def __init__(self, model: Classifier, batch_size: int, label_smoothing: float, layer_decay: float = 1.0) -> None:
        """`batch_size` is that of the global batch."""
        super().__init__()
        self.model = model
        self._sample_weight = 1 / batch_size
        self._label_smoothing = label_smoothing
        self._rate_scales = rate_scales(model.network, layer_decay)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """These samples' part of the global batch's mean loss. The parts of all passes and ranks add up to that."""
        logits = self.model(inputs).float()
        total = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=self._label_smoothing)
        return total * self._sample_weight

    def trainable(self) -> dict[str, nn.Parameter]:
        """By the names that checkpoints use."""
        return {name: value for name, value in self.model.network.named_parameters() if value.requires_grad}

    def rate_groups(self) -> dict[float, list[nn.Parameter]]:
        """The trainable parameters, by the share of the learning rate that they get."""
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.trainable().items():
            groups.setdefault(self._rate_scales[name], []).append(parameter)
        return groups

    def batchnorm_layers(self) -> dict[str, _BatchNorm]:
        """Those that are not frozen."""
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

    def weights(self) -> Tensors:
        """All that a checkpoint must hold of it. These are the live tensors, not copies."""
        weights: Tensors = self.model.network.state_dict()
        return weights

    def load_weights(self, weights: Tensors) -> None:
        """In place, so that a captured graph stays valid."""
        self.model.network.load_state_dict(weights)
