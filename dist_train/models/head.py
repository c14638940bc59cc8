"""A backbone whose own fully connected layers have given way to new ones, as in the age paper."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from timm.models import VGG
from torch import nn


class NewHead(nn.Module):
    def __init__(self, trunk: Any, image_size: int, widths: Sequence[int], classes: int, dropout: float) -> None:
        super().__init__()
        self.trunk, self.pretrained_cfg, self.frozen = trunk, trunk.pretrained_cfg, False
        self.flat = isinstance(trunk, VGG)  # Its head sees every position; the others' see the mean.
        self.width: int = trunk.num_features * (image_size // 32) ** 2 if self.flat else trunk.head_hidden_size
        if self.flat:
            del trunk.pre_logits, trunk.head
        sizes, layers = [self.width, *widths], []
        for before, after in pairwise(sizes):
            layers += [nn.Linear(before, after), nn.ReLU(inplace=True), nn.Dropout(dropout)]
        self.head = nn.Sequential(*(layers or [nn.Dropout(dropout)]), nn.Linear(sizes[-1], classes))

    def freeze_trunk(self) -> None:
        """With no parameter that wants a gradient, the trunk gets no backward pass either."""
        self.frozen = True
        self.trunk.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.train(mode and not self.frozen)  # BatchNorm's statistics are frozen too.
        return self

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward_features(self, images: torch.Tensor) -> Any:
        return self.trunk.forward_features(images)

    def embed(self, maps: torch.Tensor) -> Any:
        return maps.flatten(1) if self.flat else self.trunk.forward_head(maps, pre_logits=True)

    def forward_head(self, maps: torch.Tensor) -> Any:
        return self.head(self.embed(maps))

    def forward(self, inputs: torch.Tensor) -> Any:
        """From normalised images, or from what `embed` made of them earlier."""
        return self.head(inputs) if inputs.ndim == 2 else self.forward_head(self.forward_features(inputs))
