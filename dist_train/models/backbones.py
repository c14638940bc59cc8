"""The backbones by name: where their pretrained weights are, and building classifiers on them.

A `backbone` is the name that a user gives, and a `name` is that of its architecture, as `architecture` returns it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file
from torch import nn

from dist_train.models.classifier import Classifier
from dist_train.models.dense import DenseWherePossible
from dist_train.models.families import BATCH_NORMALISED, UNNORMALISED, Family, family_of
from dist_train.models.head import NewHead
from dist_train.models.published import PUBLISHED
from dist_train.models.store import StoredModel
from dist_train.models.weight_files import load_weights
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
LONGEST_WAIT = 7 * 24 * 3600  # seconds
HUB_FILE = "model.safetensors"  # What timm's repositories on Hugging Face call their weights.


def architecture(backbone: str) -> str:
    """Return timm's name for a backbone, or ours for one that timm lacks."""
    if backbone in BACKBONES:
        return BACKBONES[backbone]
    name = backbone.removeprefix("timm/")
    if not backbone.startswith("timm/") or not _is_known_to_timm(name):
        raise unknown_name("backbone", backbone, [*BACKBONES, "timm/NAME for any model of timm"])
    return name


def _is_known_to_timm(name: str) -> bool:
    """A name may end in a tag that chooses among the model's weights, as `resnet50.a1_in1k` does."""
    if not timm.is_model(name):
        return False
    has_tag = "." in name
    return not has_tag or name in timm.list_pretrained(name)


def family(backbone: str, image_size: int) -> Family:
    """Return a backbone's family. One that is not in `BACKBONES` is built to find that out."""
    if backbone in BACKBONES:
        return UNNORMALISED if backbone in VGGS else BATCH_NORMALISED
    return family_of(_build_network(architecture(backbone), image_size, num_classes=0))


def terms(name: str) -> str:
    """Say whose the pretrained weights are, and what their publisher allows."""
    if name in PUBLISHED:
        return PUBLISHED[name].terms
    repository = _repository(name)
    licence = timm.get_pretrained_cfg_value(name, "license")
    text = f"{repository} on Hugging Face, licence {licence or 'not stated'}"
    if "_in" in repository:  # As in the tags `a1_in1k` and `ft_in22k`.
        text += "; trained on ImageNet, whose terms allow only non-commercial research"
    return text


def _repository(name: str) -> str:
    config = timm.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {name}. Give --weights FILE, or --weights none.")
    return str(config.hf_hub_id)


def weights_name(name: str) -> str:
    """Return the name of a model's weights file in FACETRAIN_WEIGHTS."""
    if name in PUBLISHED:
        return PUBLISHED[name].weights.name
    _, _, model = _repository(name).rpartition("/")
    return f"{model}.safetensors"


def pretrained_file(name: str, *, download: bool = True) -> Path:
    """Return the path of the pretrained weights: from FACETRAIN_WEIGHTS, else a cache, else the publisher."""
    if name in PUBLISHED:
        return PUBLISHED[name].weights.path(download=download)
    repository = _repository(name)
    filename = weights_name(name)
    if path := local_copy(filename):
        return path
    # The hub's client raises its own errors and its HTTP library's, so any exception counts as a failure.
    if download:
        # A node with no network would wait long for the hub before trying its cache, so the cache is asked first.
        with suppress(Exception):
            return Path(hf_hub_download(repository, HUB_FILE, local_files_only=True))
    try:
        with _waiting_no_longer_than_a_socket_can():
            return Path(hf_hub_download(repository, HUB_FILE, local_files_only=not download))
    except Exception as error:
        url = f"https://huggingface.co/{repository}/resolve/main/{HUB_FILE}"
        raise unreachable(f"timm/{name}", filename, url, error) from None


@contextmanager
def _waiting_no_longer_than_a_socket_can() -> Iterator[None]:
    """Sites set HF_HUB_ETAG_TIMEOUT to years, to mean no limit. Connecting then fails with an OverflowError."""
    seconds = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(seconds, LONGEST_WAIT)
    try:
        yield
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = seconds


def create(
    name: str,
    classes: int,
    image_size: int,
    dropout: float = 0.0,
    weights: Path | None = None,
    head: Sequence[int] | None = None,
) -> Classifier:
    """Build a classifier that starts from `weights`, if those are given.

    Its last layer is new. With the widths of a `head`, all of its dense layers are.
    """
    if head is None:
        options = {"drop_rate": dropout} if dropout else {}
        trunk = _build_network(name, image_size, num_classes=classes, **options)
        network = trunk
    else:
        trunk = _build_network(name, image_size, num_classes=0)
        network = NewHead(trunk, image_size, head, classes, dropout)
    if weights:
        load_weights(trunk, name, weights, with_classifier=False)
    _initialise_new_layers(network.get_classifier())
    return _with_normalisation(network)


def restore(stored: StoredModel) -> Classifier:
    """Build a stored model's network, on the CPU and ready to predict."""
    metadata, preprocessing = stored.metadata, stored.metadata.preprocessing
    outputs = sum(head.width for head in metadata.labels)
    with torch.random.fork_rng(devices=[]):  # It is first filled at random, which must not move the user's generator.
        network = create(metadata.architecture, outputs, preprocessing.input_size, head=metadata.head).network
    network.load_state_dict(load_file(stored.weights_path))
    model = Classifier(network, preprocessing.mean, preprocessing.std).eval()
    model.crop = preprocessing.crop_size
    return model


def pretrained(name: str, image_size: int, weights: Path) -> Classifier:
    """Build the network as it was published, with its own outputs, ready for inference."""
    network = _build_network(name, image_size)
    load_weights(network, name, weights, with_classifier=True)
    return _with_normalisation(network).eval()


def _build_network(name: str, image_size: int, **options: Any) -> Any:
    if name in PUBLISHED:
        return PUBLISHED[name].build(**options)
    if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = image_size
    if name.startswith("vgg"):
        options["conv_layer"] = DenseWherePossible
    return timm.create_model(name, **options)


def _initialise_new_layers(classifier: nn.Module) -> None:
    """timm scales the last layer for a thousand classes, which with a few makes the first steps wreck the trunk."""
    for layer in classifier.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _with_normalisation(network: Any) -> Classifier:
    """timm states the mean and the deviation for pixels from 0 to 1, and ours run to 255."""
    mean = [255 * value for value in network.pretrained_cfg["mean"]]
    std = [255 * value for value in network.pretrained_cfg["std"]]
    return Classifier(network, mean, std)
