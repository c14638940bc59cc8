"""Class activation maps by Grad-CAM (Selvaraju et al., 2017), which works whatever layers follow the convolutions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from dist_train.models.classifier import Classifier
from shards.errors import InputError

Readout = Callable[[torch.Tensor], torch.Tensor]  # From the logits to the outputs that are explained.


class NoMaps(InputError):
    """The network is of a kind for which no activation maps can be drawn."""


def activation_maps(
    model: Classifier, images: torch.Tensor, targets: torch.Tensor | None, readout: Readout = torch.clone
) -> torch.Tensor:
    """Return N×H×W maps, each from 0 to 1, for the `targets`, or else for each image's strongest output."""
    trunk = getattr(model.network, "trunk", model.network)
    model.requires_grad_(False)  # So that only the layers after the features get a backward pass.
    with torch.enable_grad():
        features, logits = _features_and_logits(model, trunk, images)
        logits = readout(logits)
        if targets is None:
            targets = logits.argmax(dim=1)
        target_logits = logits.gather(1, targets[:, None])
        (gradients,) = torch.autograd.grad(target_logits.sum(), features)

    feature_grid = _as_grid(trunk, features.detach().float())
    gradient_grid = _as_grid(trunk, gradients.detach().float())
    channel_weights = gradient_grid.mean(dim=(2, 3), keepdim=True)
    coarse = (channel_weights * feature_grid).sum(dim=1, keepdim=True).relu()
    full_size = functional.interpolate(normalise(coarse), images.shape[2:], mode="bilinear")
    return normalise(full_size[:, 0])


def normalise(maps: torch.Tensor) -> torch.Tensor:
    """Scale each map to run from 0 to 1."""
    maps = maps - maps.amin(dim=(-2, -1), keepdim=True)
    return maps / (maps.amax(dim=(-2, -1), keepdim=True) + 1e-7)


def _features_and_logits(model: Classifier, trunk: Any, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the features that maps are drawn from, and logits that can be differentiated with respect to them."""
    network = model.network
    inputs = model.normalised(images)
    if not _prefix_token_count(trunk):
        features = network.forward_features(inputs).requires_grad_()
        return features, network.forward_head(features.clone())

    # A transformer's head may read only its class token, which the patches last reach in the final attention.
    captured = []

    def capture(_layer: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        captured.append(output.requires_grad_())

    with _norm_before_last_attention(trunk).register_forward_hook(capture):
        logits = network(inputs)
    return captured[0], logits


def _prefix_token_count(trunk: Any) -> int:
    """Return how many tokens, such as the class token, a transformer puts before those of the patches."""
    return getattr(trunk, "num_prefix_tokens", 0)


def _norm_before_last_attention(trunk: Any) -> nn.Module:
    last_block = trunk.blocks[-1] if hasattr(trunk, "blocks") else None
    layer: nn.Module | None = getattr(last_block, "norm1", None)
    if not layer:
        raise NoMaps(f"There are no activation maps for a {type(trunk).__name__}, whose last attention is not known.")
    return layer


def _as_grid(trunk: Any, values: torch.Tensor) -> torch.Tensor:
    """Arrange features, or their gradients, as N×C×H×W. They may come as tokens, or with their channels last."""
    if values.ndim == 3:
        patches = values[:, _prefix_token_count(trunk) :]
        patch_count = patches.shape[1]
        side = math.isqrt(patch_count)
        if side > 1 and side**2 == patch_count:
            return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    if values.ndim != 4:
        raise NoMaps(f"There are no activation maps for a {type(trunk).__name__}, whose features form no grid.")
    has_channels_last = getattr(trunk, "output_fmt", "") == "NHWC"
    return values.permute(0, 3, 1, 2) if has_channels_last else values
