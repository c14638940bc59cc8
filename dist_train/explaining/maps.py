"""Class activation maps by Grad-CAM (Selvaraju et al., 2017), which works whatever layers follow the convolutions."""

import math
from typing import Any

import torch
from torch.nn import functional

from dist_train.models.classifier import Classifier
from shards.errors import InputError


class NoMaps(InputError):
    pass


def activation_maps(model: Classifier, images: torch.Tensor, targets: torch.Tensor | None) -> torch.Tensor:
    """N×H×W, each from 0 to 1, for the `targets`, or else for each image's strongest output."""
    trunk = getattr(model.network, "trunk", model.network)
    model.requires_grad_(False)  # So that only the layers after the features get a backward pass.
    with torch.enable_grad():
        features, logits = _features_and_logits(model, trunk, images)
        chosen = logits.argmax(dim=1) if targets is None else targets
        (gradients,) = torch.autograd.grad(logits.gather(1, chosen[:, None]).sum(), features)
    features, gradients = (_as_grid(trunk, values.detach().float()) for values in (features, gradients))
    coarse = (gradients.mean(dim=(2, 3), keepdim=True) * features).sum(dim=1, keepdim=True).relu()
    return normalise(functional.interpolate(normalise(coarse), images.shape[2:], mode="bilinear")[:, 0])


def normalise(maps: torch.Tensor) -> torch.Tensor:
    maps = maps - maps.amin(dim=(-2, -1), keepdim=True)
    return maps / (maps.amax(dim=(-2, -1), keepdim=True) + 1e-7)


def _features_and_logits(model: Classifier, trunk: Any, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    network, inputs = model.network, model.normalised(images)
    if not getattr(trunk, "num_prefix_tokens", 0):
        features = network.forward_features(inputs).requires_grad_()
        return features, network.forward_head(features.clone())
    # A transformer's head may read only its class token, which the patches last reach in the final attention.
    if not (layer := getattr(getattr(trunk, "blocks", [None])[-1], "norm1", None)):
        raise NoMaps(f"There are no activation maps for a {type(trunk).__name__}, whose last attention is not known.")
    caught = []
    with layer.register_forward_hook(lambda _, __, output: caught.append(output.requires_grad_())):
        logits = network(inputs)
    return caught[0], logits


def _as_grid(trunk: Any, values: torch.Tensor) -> torch.Tensor:
    """N×C×H×W."""
    if values.ndim == 3:
        values = values[:, getattr(trunk, "num_prefix_tokens", 0) :]
        if (side := math.isqrt(values.shape[1])) ** 2 == values.shape[1] > 1:
            return values.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    if values.ndim != 4:
        raise NoMaps(f"There are no activation maps for a {type(trunk).__name__}, whose features form no grid.")
    return values.permute(0, 3, 1, 2) if getattr(trunk, "output_fmt", "") == "NHWC" else values
