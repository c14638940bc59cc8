"""A backbone with its normalisation as the first layer, so that pixels stay uint8 until they are on the device."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import torch
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

PREDICTION_VIEWS = 3


def corners(size: int, crop: int) -> list[tuple[int, int]]:
    """Top and left of the crops that predictions average (centre, bottom-left, top-right), then of the other two."""
    far = size - crop
    return [(far // 2, far // 2), (far, 0), (0, far), (0, 0), (far, far)]


class Classifier(nn.Module):
    """A network that takes uint8 RGB images, and gives logits."""

    mean: torch.Tensor
    scale: torch.Tensor
    network: Any  # A timm model, or one of ours with the same methods. They share no base class.
    crop: int | None = None  # The side of the network's input, if that is cut from larger images.

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are for RGB values from 0 to 255."""
        super().__init__()
        self.network = network
        self.normalisation = list(mean), list(std)
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(std).view(1, 3, 1, 1), persistent=False)

    def normalised(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) * self.scale

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Logits for uint8 N×3×H×W RGB images."""
        logits: torch.Tensor = self.network(self.normalised(images))
        return logits

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """What a new head takes from the trunk."""
        features: torch.Tensor = self.network.embed(self.network.forward_features(self.normalised(images)))
        return features

    def classify_features(self, features: torch.Tensor) -> torch.Tensor:
        """Logits from `features` that were computed earlier."""
        logits: torch.Tensor = self.network.head(features)
        return logits

    @property
    def view_count(self) -> int:
        """How many crops of an image a prediction averages."""
        return PREDICTION_VIEWS if self.crop else 1

    def views(self, images: torch.Tensor, count: int = PREDICTION_VIEWS) -> list[torch.Tensor]:
        """The crops of `corners`, or the images themselves if the model takes them whole."""
        side = self.crop
        if not side:
            return [images]
        return [
            images[..., top : top + side, left : left + side] for top, left in corners(images.shape[-1], side)[:count]
        ]

    def freeze_early_layers(self, size: int, stride: int) -> None:
        """Freeze those whose output is at least 1/`stride` of the input's side. They cost most to train."""
        for layer, side in self._output_sides(size).items():
            is_pooled = side == 1  # As in a squeeze-and-excitation block, which belongs with the layers around it.
            if not is_pooled and side * stride < size - stride:
                break
            layer.requires_grad_(False)
        self.train()

    @torch.no_grad()
    def _output_sides(self, size: int) -> dict[nn.Module, int]:
        """The side of each parametrised layer's feature map, or 0 if it has none, in the order in which they run."""
        sides: dict[nn.Module, int] = {}

        def record(layer: nn.Module, _: Any, output: Any) -> None:
            sides.setdefault(layer, output.shape[2] if getattr(output, "ndim", 0) == 4 else 0)

        with ExitStack() as hooks:
            for layer in self.modules():
                if list(layer.parameters(recurse=False)):
                    hooks.enter_context(layer.register_forward_hook(record))
            self.eval()(torch.zeros(1, 3, size, size))
        return sides

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad:
                layer.eval()  # Its statistics are frozen with it.
        return self

    def synchronise_batchnorm(self) -> None:
        """timm's conversion keeps the activations that it fuses into BatchNorm layers, which torch's would drop."""
        self.network = convert_sync_batchnorm(self.network)
        self.train(self.training)

    def on(self, device: torch.device) -> "Classifier":
        """Move to `device`, in the channels-last order that both cuDNN and oneDNN are fastest in."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
