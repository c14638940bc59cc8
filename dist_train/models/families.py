"""How gently each family of backbones must be fine-tuned. Our own recipes' rates are those of the first."""

from typing import Any, NamedTuple

from timm.models import group_parameters
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from shards.errors import InputError


class Family(NamedTuple):
    """docs/performance.md has the trials behind these values."""

    name: str
    rate_factor: float
    warmup_steps: int
    layer_decay: float


BATCH_NORMALISED = Family("a network with BatchNorm", 1.0, 0, 1.0)
# Nothing rescales their activations, so Adam's first full-size steps kill units for good.
UNNORMALISED = Family("a network with no normalisation, such as a VGG", 0.1, 200, 1.0)
LAYER_NORMALISED = Family("a transformer or another network with LayerNorm", 0.07, 200, 0.8)


def family_of(network: nn.Module) -> Family:
    """By the kind of normalisation that most of its layers have."""
    batch_norms = sum(isinstance(layer, _BatchNorm) for layer in network.modules())
    others = sum("Norm" in type(layer).__name__ for layer in network.modules() if not isinstance(layer, _BatchNorm))
    if others > batch_norms:
        return LAYER_NORMALISED
    return BATCH_NORMALISED if batch_norms else UNNORMALISED


def rate_scales(network: Any, layer_decay: float) -> dict[str, float]:
    """For each parameter's name: 1 in the head, and `layer_decay` times less for each block before it."""
    scales = dict.fromkeys(dict(network.named_parameters()), 1.0)
    if layer_decay == 1:
        return scales
    trunk, prefix = (network.trunk, "trunk.") if hasattr(network, "trunk") else (network, "")
    if not hasattr(trunk, "group_matcher"):
        raise InputError("--layer-decay needs one of timm's backbones, which say what their blocks are.")
    depths = group_parameters(trunk, trunk.group_matcher(coarse=False), reverse=True)
    deepest = max(depths.values())
    return scales | {prefix + name: layer_decay ** (deepest - depth) for name, depth in depths.items()}
