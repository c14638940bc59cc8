"""The backbones by name, and their pretrained weights."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.models import VGG
from torch import nn

from dist_train.models.classifier import Classifier
from dist_train.models.dense import DenseWherePossible
from dist_train.models.families import BATCH_NORMALISED, UNNORMALISED, Family, family_of
from dist_train.models.head import NewHead
from dist_train.models.published import PUBLISHED
from dist_train.models.tensors import Tensors
from shards.common.downloads import local_copy, unreachable
from shards.errors import InputError, unknown_name

BACKBONES = {
    "vgg16": "vgg16.tv_in1k",
    "vggface": "vggface",
    "resnet50": "resnet50.a1_in1k",
    "resnet34": "resnet34.a1_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "googlenet": "googlenet",
}
VGGS = ("vgg16", "vggface")


def architecture(backbone: str) -> str:
    """timm's name for a backbone, or ours for one that timm lacks."""
    if backbone in BACKBONES:
        return BACKBONES[backbone]
    name = backbone.removeprefix("timm/") if backbone.startswith("timm/") else ""
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained(name)):
        raise unknown_name("backbone", backbone, [*BACKBONES, "timm/NAME for any model of timm"])
    return name


def family(backbone: str, image_size: int) -> Family:
    if backbone in BACKBONES:
        return UNNORMALISED if backbone in VGGS else BATCH_NORMALISED
    return family_of(_network(architecture(backbone), image_size, num_classes=0))


def terms(name: str) -> str:
    """Whose the pretrained weights are, and what their publisher allows."""
    if name in PUBLISHED:
        return PUBLISHED[name].terms
    repository, licence = _repository(name), timm.get_pretrained_cfg_value(name, "license")
    imagenet = "; trained on ImageNet, whose terms allow only non-commercial research" * ("_in" in repository)
    return f"{repository} on Hugging Face, licence {licence or 'not stated'}{imagenet}"


def _repository(name: str) -> str:
    config = timm.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {name}. Give --weights FILE, or --weights none.")
    return str(config.hf_hub_id)


def weights_name(name: str) -> str:
    """What a model's weights are called in FACETRAIN_WEIGHTS."""
    return PUBLISHED[name].weights.name if name in PUBLISHED else f"{_repository(name).rpartition('/')[2]}.safetensors"


def pretrained_file(name: str, *, download: bool = True) -> Path:
    """From FACETRAIN_WEIGHTS, else a cache, else the publisher."""
    if name in PUBLISHED:
        return PUBLISHED[name].weights.path(download=download)
    repository, filename = _repository(name), weights_name(name)
    if path := local_copy(filename):
        return path
    for offline in (True, not download):  # A node with no network would wait long for the hub before trying its cache.
        try:
            return Path(hf_hub_download(repository, "model.safetensors", local_files_only=offline))
        except Exception as error:  # The hub's client raises its own errors and its HTTP library's.
            failure = error
    raise unreachable(
        f"timm/{name}", filename, f"https://huggingface.co/{repository}/resolve/main/model.safetensors", failure
    )


def create(
    name: str,
    classes: int,
    image_size: int,
    dropout: float = 0.0,
    weights: Path | None = None,
    head: Sequence[int] | None = None,
) -> Classifier:
    """A classifier on `weights`, if given. Its last layer is new; with the widths of a `head`, all dense layers are."""
    own_head = head is None
    network = _network(
        name, image_size, num_classes=classes * own_head, **{"drop_rate": dropout} if dropout and own_head else {}
    )
    if head is not None:
        network = NewHead(network, image_size, head, classes, dropout)
    if weights:
        _load(network if own_head else network.trunk, name, weights, whole=False)
    # timm scales the last layer for a thousand classes, which with a few makes the first steps wreck the trunk.
    for layer in network.get_classifier().modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return _normalising(network)


def pretrained(name: str, image_size: int, weights: Path) -> Classifier:
    """The network as it was published, with its own outputs."""
    network = _network(name, image_size)
    _load(network, name, weights, whole=True)
    return _normalising(network).eval()


def _network(name: str, image_size: int, **options: Any) -> Any:
    if name in PUBLISHED:
        return PUBLISHED[name].build(**options)
    if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = image_size
    if name.startswith("vgg"):
        options["conv_layer"] = DenseWherePossible
    return timm.create_model(name, **options)


def _normalising(network: Any) -> Classifier:
    mean, std = ([255 * value for value in network.pretrained_cfg[key]] for key in ("mean", "std"))
    return Classifier(network, mean, std)


def _read(path: Path) -> Tensors:
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        named = {key.removeprefix("module."): value for key, value in state.get("state_dict", state).items()}
    except Exception as error:
        raise InputError(
            f"{path} is not a safetensors file, nor a PyTorch file of plain tensors ({type(error).__name__})."
        ) from None
    trunk = {key.removeprefix("trunk."): value for key, value in named.items() if key.startswith("trunk.")}
    return trunk or named  # The first is from a run of ours that had a new head.


def _load(network: Any, name: str, path: Path, *, whole: bool) -> None:
    """timm's own loading passes over missing keys when the number of classes differs, leaving random weights."""
    state = _read(path)
    if name in PUBLISHED:
        state = PUBLISHED[name].rename(state)
    elif adapt := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
        state = adapt(state, network)  # Published key names, and position embeddings of another size.
    last = network.pretrained_cfg["classifier"]
    dropped = ["pre_logits"] if isinstance(network, VGG) and not hasattr(network, "pre_logits") else []
    new = tuple(f"{layer}." for layer in [*([last] if isinstance(last, str) else last), *dropped] if not whole)
    given, wanted = (
        {key: value for key, value in weights.items() if not key.startswith(new) and "num_batches_tracked" not in key}
        for weights in (state, network.state_dict())
    )
    faults = [f"{key} is missing" for key in wanted if key not in given]
    faults += [f"{key} is not expected" for key in given if key not in wanted]
    faults += [f"{key} has another shape" for key in wanted if key in given and given[key].shape != wanted[key].shape]
    if faults:
        raise InputError(f"{path} does not hold weights for {name}: {faults[0]}, and {len(faults) - 1} more differ.")
    network.load_state_dict(given, strict=False)
