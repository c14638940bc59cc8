"""How gently each family of backbones must be fine-tuned. Our own recipes' rates are for networks with BatchNorm."""

from typing import Any, NamedTuple

from timm.models import group_parameters
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from shards.errors import InputError


class Family(NamedTuple):
    """The fine-tuning defaults for a kind of network. docs/performance.md has the trials behind these values."""

    name: str  # As messages describe it.
    rate_factor: float  # Multiplies the recipe's learning rate.
    warmup_steps: int
    layer_decay: float  # See `rate_scales`.


BATCH_NORMALISED = Family("a network with BatchNorm", rate_factor=1.0, warmup_steps=0, layer_decay=1.0)
# Nothing rescales their activations, so Adam's first full-size steps kill units for good.
UNNORMALISED = Family(
    "a network with no normalisation, such as a VGG", rate_factor=0.1, warmup_steps=200, layer_decay=1.0
)
LAYER_NORMALISED = Family(
    "a transformer or another network with LayerNorm", rate_factor=0.07, warmup_steps=200, layer_decay=0.8
)


def family_of(network: nn.Module) -> Family:
    """Return a network's family, going by the kind of normalisation layer that it has most of."""
    batch_norms = 0
    other_norms = 0
    for layer in network.modules():
        if isinstance(layer, _BatchNorm):
            batch_norms += 1
        elif "Norm" in type(layer).__name__:
            other_norms += 1
    if other_norms > batch_norms:
        return LAYER_NORMALISED
    return BATCH_NORMALISED if batch_norms else UNNORMALISED


def rate_scales(network: Any, layer_decay: float) -> dict[str, float]:
    """Return a factor on the learning rate for each parameter's name.

    It is 1 in the head, and is multiplied by `layer_decay` for each block further from there.
    """
    scales = {name: 1.0 for name, _ in network.named_parameters()}
    if layer_decay == 1:
        return scales
    has_new_head = hasattr(network, "trunk")
    trunk = network.trunk if has_new_head else network
    prefix = "trunk." if has_new_head else ""
    if not hasattr(trunk, "group_matcher"):
        raise InputError("--layer-decay needs one of timm's backbones, which say what their blocks are.")
    depths = group_parameters(trunk, trunk.group_matcher(coarse=False), reverse=True)
    deepest = max(depths.values())
    for name, depth in depths.items():
        scales[prefix + name] = layer_decay ** (deepest - depth)
    return scales
