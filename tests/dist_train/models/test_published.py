"""VGG-Face and GoogLeNet, from generated files with the published keys, against independent forward passes."""

from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from dist_train.models import backbones
from dist_train.models.old_files import read_old_file
from shards.errors import InputError

VGG_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Each block's channels, and its number of layers.


def write_vggface_file(path):
    """Save random weights with the published file's keys and shapes, and return them."""
    torch.manual_seed(0)
    shapes = {}
    in_channels = 3
    for block, (channels, depth) in enumerate(VGG_BLOCKS, 1):
        for layer in range(1, depth + 1):
            shapes[f"conv{block}_{layer}"] = (channels, in_channels, 3, 3)
            in_channels = channels
    shapes |= {"fc6": (4096, 25088), "fc7": (4096, 4096), "fc8": (2622, 4096)}
    state = {f"{name}.weight": nn.init.kaiming_uniform_(torch.empty(shape)) for name, shape in shapes.items()}
    state |= {f"{name}.bias": torch.randn(shape[0]) for name, shape in shapes.items()}
    torch.save(state, path, _use_new_zipfile_serialization=False)  # The published file is older than that format.
    return state


def vggface_forward(state, images):
    """Return the flattened feature maps, the last hidden layer and the logits, computed from the published keys."""

    def parameters(layer):
        return state[f"{layer}.weight"], state[f"{layer}.bias"]

    maps = images - torch.tensor([129.1863, 104.7624, 93.5940]).view(3, 1, 1)
    for block, (_, depth) in enumerate(VGG_BLOCKS, 1):
        for layer in range(1, depth + 1):
            maps = functional.conv2d(maps, *parameters(f"conv{block}_{layer}"), padding=1).relu()
        maps = functional.max_pool2d(maps, 2)
    features = maps.flatten(1)
    hidden = functional.linear(features, *parameters("fc6")).relu()
    hidden = functional.linear(hidden, *parameters("fc7")).relu()
    return features, hidden, functional.linear(hidden, *parameters("fc8"))


@pytest.mark.slow
@torch.no_grad()
def test_vggface_matches_a_forward_pass_through_the_published_keys(tmp_path):
    path = tmp_path / "vgg.pth"
    state = write_vggface_file(path)
    images = torch.randint(256, (1, 3, 224, 224), dtype=torch.uint8)
    features, hidden, logits = vggface_forward(state, images)
    tolerance = {"rtol": 1e-3, "atol": 1e-4 * float(logits.abs().max())}
    torch.testing.assert_close(backbones.pretrained("vggface", 224, path)(images), logits, **tolerance)

    with_new_last_layer = backbones.create("vggface", 4, 224, weights=path).eval()
    last_layer = with_new_last_layer.network.get_classifier()
    expected = functional.linear(hidden, last_layer.weight, last_layer.bias)
    torch.testing.assert_close(with_new_last_layer(images), expected, **tolerance)
    assert with_new_last_layer(images[..., :96, :96]).shape == (1, 4)

    with_new_head = backbones.create("vggface", 8, 224, weights=path, head=[16]).eval()
    torch.testing.assert_close(with_new_head(images), with_new_head.network.head(features), **tolerance)

    with pytest.raises(InputError, match="does not hold weights for vgg16"):
        backbones.create("vgg16.tv_in1k", 4, 224, weights=path)


@pytest.mark.parametrize("size", [96, 224])
@torch.no_grad()
def test_googlenet_matches_torchvisions_with_its_input_transform(tmp_path, size):
    theirs = torchvision.models.GoogLeNet(transform_input=True, init_weights=False)
    images = torch.randint(256, (4, 3, size, size), dtype=torch.uint8)
    inputs = torchvision.models.GoogLeNet_Weights.DEFAULT.transforms(crop_size=size, resize_size=size)(images)
    for layer in theirs.modules():
        layer.momentum = 1.0
    theirs(inputs)  # So that BatchNorm's statistics let the input through.
    torch.save(theirs.eval().state_dict(), tmp_path / "googlenet.pth")
    ours = backbones.pretrained("googlenet", size, tmp_path / "googlenet.pth")
    torch.testing.assert_close(ours(images), theirs(inputs), atol=1e-2, rtol=0)
    assert (theirs(inputs) - theirs(inputs.flip(1))).abs().max() > 0.1
    for head in (None, [8]):
        model = backbones.create("googlenet", 5, size, dropout=0.5, weights=tmp_path / "googlenet.pth", head=head)
        assert model(images).shape == (4, 5)


def test_a_file_that_is_not_the_published_one_needs_to_be_named(tmp_path, monkeypatch):
    (tmp_path / "vgg_face_dag.pth").write_bytes(b"other")
    monkeypatch.setenv("FACETRAIN_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match="is not the published file"):
        backbones.pretrained_file("vggface")


def test_a_file_of_the_old_format_is_read_whole_and_runs_no_code(tmp_path):
    shared = torch.arange(24.0).view(4, 6)
    state = {"turned": shared.T, "part": shared[1:3, 2:], "count": torch.tensor(7), "own": nn.Parameter(shared.half())}
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_old_file(tmp_path / "old.pth"), state)

    class Harmful:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Harmful()}, tmp_path / "bad.pth", _use_new_zipfile_serialization=False)
    (tmp_path / "short.pth").write_bytes((tmp_path / "old.pth").read_bytes()[:-5])
    for name in ("bad.pth", "short.pth"):
        with pytest.raises(InputError, match="nor a PyTorch file of plain tensors"):
            backbones.create("test_resnet", 2, 32, weights=tmp_path / name)
    assert not (tmp_path / "ran").exists()
