"""A backbone with its normalisation as the first layer, so that pixels stay uint8 until they are on the device."""

from collections.abc import Sequence

import torch
from timm.layers import convert_sync_batchnorm
from torch import nn


class Classifier(nn.Module):
    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` are for RGB values from 0 to 255."""
        super().__init__()
        self.network = network
        self.normalisation = list(mean), list(std)
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(std).view(1, 3, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Logits for uint8 N×3×H×W RGB images."""
        logits: torch.Tensor = self.network((images - self.mean) * self.scale)
        return logits

    def synchronise_batchnorm(self) -> None:
        """timm's conversion keeps the activations that it fuses into BatchNorm layers, which torch's would drop."""
        self.network = convert_sync_batchnorm(self.network)

    def on(self, device: torch.device) -> "Classifier":
        """Move to `device`, in the channels-last order that both cuDNN and oneDNN are fastest in."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
