"""A backbone whose own fully connected layers have given way to new ones, as in the age paper."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from timm.models import VGG
from torch import nn

VGG_STRIDE = 32  # Its feature maps are this many times smaller than the image.


class NewHead(nn.Module):
    """A backbone (the trunk), followed by new hidden layers of the given `widths` and a new last layer.

    `width` is the length of the embedding that the trunk hands to the head.
    """

    def __init__(self, trunk: Any, image_size: int, widths: Sequence[int], classes: int, dropout: float) -> None:
        super().__init__()
        self.trunk = trunk
        self.pretrained_cfg = trunk.pretrained_cfg
        self._is_trunk_frozen = False
        self._flattens_maps = isinstance(trunk, VGG)  # Its head sees every position; the others' see the mean.
        if self._flattens_maps:
            self.width: int = trunk.num_features * (image_size // VGG_STRIDE) ** 2
            del trunk.pre_logits, trunk.head
        else:
            self.width = trunk.head_hidden_size
        self.head = _dense_layers([self.width, *widths], classes, dropout)

    def freeze_trunk(self) -> None:
        """Train only the head. With no parameter that wants a gradient, the trunk gets no backward pass either."""
        self._is_trunk_frozen = True
        self.trunk.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but leave a frozen trunk in evaluation mode, so that BatchNorm's statistics are frozen too."""
        super().train(mode)
        self.trunk.train(mode and not self._is_trunk_frozen)
        return self

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward_features(self, images: torch.Tensor) -> Any:
        return self.trunk.forward_features(images)

    def embed(self, maps: torch.Tensor) -> Any:
        """Turn the trunk's feature maps into the head's input."""
        if self._flattens_maps:
            return maps.flatten(1)
        return self.trunk.forward_head(maps, pre_logits=True)

    def forward_head(self, maps: torch.Tensor) -> Any:
        return self.head(self.embed(maps))

    def forward(self, images: torch.Tensor) -> Any:
        return self.forward_head(self.forward_features(images))


def _dense_layers(widths: Sequence[int], classes: int, dropout: float) -> nn.Sequential:
    """`widths` are those of the input and of each hidden layer. Dropout comes before the last layer in any case."""
    layers: list[nn.Module] = []
    for in_width, out_width in pairwise(widths):
        layers += [nn.Linear(in_width, out_width), nn.ReLU(inplace=True), nn.Dropout(dropout)]
    if not layers:
        layers.append(nn.Dropout(dropout))
    layers.append(nn.Linear(widths[-1], classes))
    return nn.Sequential(*layers)
