"""VGG-Face and GoogLeNet, from generated files with the published keys, against independent forward passes."""

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

from dist_train.models import backbones
from shards.errors import InputError

BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def vggface_file(path):
    torch.manual_seed(0)
    shapes, before = {}, 3
    for block, (width, depth) in enumerate(BLOCKS, 1):
        for layer in range(1, depth + 1):
            shapes[f"conv{block}_{layer}"], before = (width, before, 3, 3), width
    shapes |= {"fc6": (4096, 25088), "fc7": (4096, 4096), "fc8": (2622, 4096)}
    state = {f"{name}.weight": nn.init.kaiming_uniform_(torch.empty(shape)) for name, shape in shapes.items()}
    state |= {f"{name}.bias": torch.randn(shape[0]) for name, shape in shapes.items()}
    torch.save(state, path, _use_new_zipfile_serialization=False)  # The published file is older than that format.
    return state


@pytest.mark.slow
@torch.no_grad()
def test_vggface_matches_a_forward_pass_through_the_published_keys(tmp_path):
    state, images = vggface_file(tmp_path / "vgg.pth"), torch.randint(256, (1, 3, 224, 224), dtype=torch.uint8)
    x = images - torch.tensor([129.1863, 104.7624, 93.5940]).view(3, 1, 1)
    for block, (_, depth) in enumerate(BLOCKS, 1):
        for name in (f"conv{block}_{layer}" for layer in range(1, depth + 1)):
            x = functional.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], padding=1).relu()
        x = functional.max_pool2d(x, 2)
    pooled = x = x.flatten(1)
    for name in ("fc6", "fc7"):
        x = functional.linear(x, state[f"{name}.weight"], state[f"{name}.bias"]).relu()
    logits = functional.linear(x, state["fc8.weight"], state["fc8.bias"])
    close = {"rtol": 1e-3, "atol": 1e-4 * float(logits.abs().max())}
    torch.testing.assert_close(backbones.pretrained("vggface", 224, tmp_path / "vgg.pth")(images), logits, **close)

    tuned = backbones.create("vggface", 4, 224, weights=tmp_path / "vgg.pth").eval()
    last = tuned.network.get_classifier()
    torch.testing.assert_close(tuned(images), functional.linear(x, last.weight, last.bias), **close)
    assert tuned(images[..., :96, :96]).shape == (1, 4)
    headed = backbones.create("vggface", 8, 224, weights=tmp_path / "vgg.pth", head=[16]).eval()
    torch.testing.assert_close(headed(images), headed.network.head(pooled), **close)
    with pytest.raises(InputError, match="does not hold weights for vgg16"):
        backbones.create("vgg16.tv_in1k", 4, 224, weights=tmp_path / "vgg.pth")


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
        assert backbones.create("googlenet", 5, size, 0.5, tmp_path / "googlenet.pth", head)(images).shape == (4, 5)


def test_a_file_that_is_not_the_published_one_needs_to_be_named(tmp_path, monkeypatch):
    (tmp_path / "vgg_face_dag.pth").write_bytes(b"other")
    monkeypatch.setenv("FACETRAIN_WEIGHTS", str(tmp_path))
    with pytest.raises(InputError, match="is not the published file"):
        backbones.pretrained_file("vggface")
