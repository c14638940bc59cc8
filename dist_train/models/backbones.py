"""The backbones by name, and their pretrained weights."""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from dist_train.models.classifier import Classifier
from shards.errors import InputError, unknown
from shards.weights import local_copy, unreachable

BACKBONES = {
    "vgg16": "vgg16.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet34": "resnet34.a1_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
}
# With no normalisation layers, Adam's first full-size steps kill the units, and the network learns only the prior.
WARMUP_STEPS = {"vgg16": 200}


def architecture(backbone: str) -> str:
    """timm's name for a backbone."""
    name = backbone.removeprefix("timm/") if backbone.startswith("timm/") else BACKBONES.get(backbone, "")
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained(name)):
        raise unknown("backbone", backbone, [*BACKBONES, "timm/NAME for any model of timm"])
    return name


def _repository(name: str) -> str:
    config = timm.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {name}. Give --weights FILE, or --weights none.")
    return str(config.hf_hub_id)


def weights_name(name: str) -> str:
    """What a timm model's weights are called in FACETRAIN_WEIGHTS."""
    return f"{_repository(name).rpartition('/')[2]}.safetensors"


def pretrained_file(name: str, *, download: bool = True) -> Path:
    """The weights of a timm model: from FACETRAIN_WEIGHTS, else the Hugging Face cache, else the hub."""
    repository, filename = _repository(name), weights_name(name)
    if path := local_copy(filename):
        return path
    for offline in (True, not download):  # A node with no network would wait long for the hub before trying its cache.
        try:
            return Path(hf_hub_download(repository, "model.safetensors", local_files_only=offline))
        except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
            failure = error
    raise unreachable(filename, f"https://huggingface.co/{repository}/resolve/main/model.safetensors", failure)


def create(name: str, classes: int, image_size: int, dropout: float = 0.0, weights: Path | None = None) -> Classifier:
    """A classifier with a new last layer, on `weights` if given."""
    options: dict[str, Any] = {"num_classes": classes, **({"drop_rate": dropout} if dropout else {})}
    if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = image_size
    network = timm.create_model(name, **options)
    if weights:
        _load_trunk(network, name, weights)
    # timm scales the last layer for a thousand classes, which with a few makes the first steps wreck the trunk.
    for layer in network.get_classifier().modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    mean, std = ([255 * value for value in network.pretrained_cfg[key]] for key in ("mean", "std"))
    return Classifier(network, mean, std)


def _read(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in state.get("state_dict", state).items()}
    except Exception as error:
        raise InputError(
            f"{path} is not a safetensors file, nor a PyTorch file of plain tensors ({type(error).__name__})."
        ) from None


def _load_trunk(network: Any, name: str, path: Path) -> None:
    """timm's own loading passes over missing keys when the number of classes differs, leaving random weights."""
    state = _read(path)
    if adapt := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
        state = adapt(state, network)  # Published key names, and position embeddings of another size.
    head = network.pretrained_cfg["classifier"]
    heads = tuple(f"{layer}." for layer in ([head] if isinstance(head, str) else head))
    given, wanted = (
        {key: value for key, value in weights.items() if not key.startswith(heads) and "num_batches_tracked" not in key}
        for weights in (state, network.state_dict())
    )
    faults = [f"{key} is missing" for key in wanted if key not in given]
    faults += [f"{key} is not expected" for key in given if key not in wanted]
    faults += [f"{key} has another shape" for key in wanted if key in given and given[key].shape != wanted[key].shape]
    if faults:
        raise InputError(f"{path} does not hold weights for {name}: {faults[0]}, and {len(faults) - 1} more differ.")
    network.load_state_dict(given, strict=False)
