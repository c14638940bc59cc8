"""The two backbones that timm lacks, with the parts of its interface that we use, and their published weights."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import nn

from dist_train.models.dense import DenseWherePossible
from dist_train.models.tensors import Tensors
from shards.common.downloads import Download

VGGFACE_MEAN = (129.1863, 104.7624, 93.5940)  # RGB from 0 to 255, which is not scaled.
_BLOCK_STARTS = (0, 5, 10, 17, 24)  # Where each of VGG-16's blocks begins among timm's `features`.
_FULLY_CONNECTED = {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2", "fc8": "head.fc"}


def _build_vggface(num_classes: int = 2622, drop_rate: float = 0.0) -> nn.Module:
    network = timm.create_model("vgg16", num_classes=num_classes, drop_rate=drop_rate, conv_layer=DenseWherePossible)
    mean = [value / 255 for value in VGGFACE_MEAN]
    network.pretrained_cfg = {"mean": mean, "std": [1 / 255] * 3, "classifier": "head.fc"}
    return network


def _rename_vggface_keys(state: Tensors) -> Tensors:
    """Translate the published layers, `conv1_1` to `fc8`, into timm's. Any other key stays as it is."""
    renamed = {}
    for key, value in state.items():
        layer, _, parameter = key.partition(".")
        if convolution := re.fullmatch(r"conv([1-5])_([1-3])", layer):
            block = int(convolution[1]) - 1
            index_in_block = int(convolution[2]) - 1
            index = _BLOCK_STARTS[block] + 2 * index_in_block  # A ReLU follows each convolution.
            renamed[f"features.{index}.{parameter}"] = value
        elif layer in _FULLY_CONNECTED:
            needs_kernel = layer != "fc8" and value.ndim == 2  # timm has the other two as convolutions.
            renamed[f"{_FULLY_CONNECTED[layer]}.{parameter}"] = _as_kernel(value) if needs_kernel else value
        else:
            renamed[key] = value
    return renamed


def _as_kernel(matrix: torch.Tensor) -> torch.Tensor:
    """Reshape a dense layer's weights as a convolution's. `fc6` sees 512 maps of 7×7, and `fc7` sees 1×1 maps."""
    side = 7 if matrix.shape[1] == 512 * 7 * 7 else 1
    return matrix.unflatten(1, (-1, side, side))


class GoogLeNet(torchvision.models.GoogLeNet):
    """torchvision's GoogLeNet without its auxiliary classifiers, and with the methods that timm's models have."""

    # torchvision's `transform_input` turns ImageNet's normalisation into this one, which the weights were trained on.
    pretrained_cfg = {"mean": [0.5] * 3, "std": [0.5] * 3, "classifier": "fc"}
    head_hidden_size = 1024

    def __init__(self, num_classes: int = 1000, drop_rate: float = 0.0) -> None:
        """As in timm, no classes means no last layer."""
        super().__init__(num_classes or 1, aux_logits=False, init_weights=False, dropout=drop_rate)
        if not num_classes:
            self.fc = nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.fc

    def forward_features(self, images: torch.Tensor) -> torch.Tensor:
        """Return the feature maps of the last layer before the pooling."""
        maps = images
        for layer in self.children():
            if layer is self.avgpool:
                break
            maps = layer(maps)
        return maps

    def forward_head(self, maps: torch.Tensor, pre_logits: bool = False) -> torch.Tensor:
        """Return the logits for some feature maps or, with `pre_logits`, the last layer's input."""
        pooled: torch.Tensor = self.dropout(self.avgpool(maps).flatten(1))
        return pooled if pre_logits else self.fc(pooled)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.forward_head(self.forward_features(images))


def _drop_auxiliary_classifiers(state: Tensors) -> Tensors:
    return {key: value for key, value in state.items() if not key.startswith(("aux1.", "aux2."))}


class Published(NamedTuple):
    """A backbone that timm lacks."""

    build: Callable[..., Any]  # Takes timm's `num_classes` and `drop_rate`.
    weights: Download
    rename: Callable[[Tensors], Tensors]  # From the published file's keys to the network's.
    terms: str  # Whose the weights are, and what they may be used for.


PUBLISHED = {
    "vggface": Published(
        _build_vggface,
        Download(
            "vggface",
            "https://www.robots.ox.ac.uk/~albanie/models/pytorch-mcn/vgg_face_dag.pth",
            "f070b241e3faf17a08c78f8700d334413230bac5de7fbcfd01b3cf05ce10de1a",
        ),
        _rename_vggface_keys,
        "VGG-Face (Parkhi, Vedaldi and Zisserman), for non-commercial research only",
    ),
    "googlenet": Published(
        GoogLeNet,
        Download(
            "googlenet",
            "https://download.pytorch.org/models/googlenet-1378be20.pth",
            "1378be20a8e875cf1568b8a71654e704449655e34711a959a38b04fb34905cef",
        ),
        _drop_auxiliary_classifiers,
        "torchvision's GoogLeNet, trained on ImageNet, whose terms allow only non-commercial research",
    ),
}
