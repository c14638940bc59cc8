"""Loading a file of weights into a network, and refusing a file that does not fit it."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models import VGG

from dist_train.models.old_files import read_old_file
from dist_train.models.published import PUBLISHED
from dist_train.models.tensors import Tensors
from shards.errors import InputError


def load_weights(network: Any, name: str, path: Path, *, with_classifier: bool) -> None:
    """Load the weights at `path` into a network of the architecture `name`.

    Unless that is `with_classifier`, the layers that are made anew for our classes are left as they are. Every other
    weight must match. timm's own loading passes over missing keys when the number of classes differs, which would
    leave random weights.
    """
    try:
        state = _adapt_to_network(_read_state(path), network, name)
    except KeyError as error:  # timm's translation took the file for one of this network's, and missed a key.
        raise InputError(f"{path} does not hold weights for {name}: {error.args[0]} is missing.") from None
    skipped_prefixes = () if with_classifier else _classifier_prefixes(network)
    given = _without(state, skipped_prefixes)
    expected = _without(network.state_dict(), skipped_prefixes)
    faults = _mismatches(given, expected)
    if faults:
        raise InputError(f"{path} does not hold weights for {name}: {faults[0]}, and {len(faults) - 1} more differ.")
    network.load_state_dict(given, strict=False)


def _read_state(path: Path) -> Tensors:
    """Read a safetensors or PyTorch file, without running any code from it, and strip the wrappers' prefixes."""
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        content = _read_file(path)
        wrapped = content.get("state_dict", content)
        state = {key.removeprefix("module."): value for key, value in wrapped.items()}
    except Exception as error:
        raise InputError(
            f"{path} is not a safetensors file, nor a PyTorch file of plain tensors ({type(error).__name__})."
        ) from None
    # A run of ours that had a new head keeps its backbone under `trunk`.
    trunk_state = {key.removeprefix("trunk."): value for key, value in state.items() if key.startswith("trunk.")}
    return trunk_state or state


def _read_file(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return load_file(path)
    return torch.load(path, "cpu", weights_only=True) if zipfile.is_zipfile(path) else read_old_file(path)


def _adapt_to_network(state: Tensors, network: Any, name: str) -> Tensors:
    """Translate the publisher's key names, and resize position embeddings that were made for another image size."""
    if name in PUBLISHED:
        return PUBLISHED[name].rename(state)
    timm_module = sys.modules[type(network).__module__]
    adapt = getattr(timm_module, "checkpoint_filter_fn", None)
    return adapt(state, network) if adapt else state


def _classifier_prefixes(network: Any) -> tuple[str, ...]:
    """Return the key prefixes of the last layer, and of a VGG's other dense layers if a new head has removed them."""
    classifier = network.pretrained_cfg["classifier"]
    layers = [classifier] if isinstance(classifier, str) else list(classifier)
    if isinstance(network, VGG) and not hasattr(network, "pre_logits"):
        layers.append("pre_logits")
    return tuple(f"{layer}." for layer in layers)


def _without(state: Tensors, prefixes: tuple[str, ...]) -> Tensors:
    """Leave out the keys with those `prefixes`, and BatchNorm's counters."""
    return {
        key: value for key, value in state.items() if not key.startswith(prefixes) and "num_batches_tracked" not in key
    }


def _mismatches(given: Tensors, expected: Tensors) -> list[str]:
    missing = [f"{key} is missing" for key in expected if key not in given]
    unexpected = [f"{key} is not expected" for key in given if key not in expected]
    misshapen = [
        f"{key} has another shape" for key in expected if key in given and given[key].shape != expected[key].shape
    ]
    return [*missing, *unexpected, *misshapen]
