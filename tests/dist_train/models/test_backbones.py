import os

import pytest
import torch
from safetensors.torch import load_file, save_file

from dist_train.models import backbones
from dist_train.models.dense import DenseWherePossible
from dist_train.models.published import PUBLISHED
from shards.errors import InputError


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [name for name in backbones.BACKBONES if name not in PUBLISHED])
def test_each_backbone_starts_from_imagenet_and_trains_every_layer_at_both_sizes(backbone):
    name = backbones.architecture(backbone)
    path = backbones.pretrained_file(name)
    model = backbones.create(name, 4, 96, weights=path)
    published = load_file(path)
    ours = model.network.state_dict()
    changed = [key for key in ours if "num_batches" not in key and not torch.equal(ours[key], published[key])]
    assert len(changed) == 2  # The last layer's weight and bias.

    assert model(torch.zeros(2, 3, 224, 224, dtype=torch.uint8)).shape == (2, 4)
    logits = model(torch.randint(0, 256, (2, 3, 96, 96), dtype=torch.uint8))
    assert logits.abs().max() < 3
    logits.square().sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters() if parameter.ndim > 1)


def test_normalisation_is_the_first_layer():
    model = backbones.create("test_resnet", 3, 32).eval()
    images = torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8)
    mean = torch.tensor(model.network.pretrained_cfg["mean"]).view(3, 1, 1)
    std = torch.tensor(model.network.pretrained_cfg["std"]).view(3, 1, 1)
    torch.testing.assert_close(model(images), model.network((images / 255 - mean) / std))


def test_weights_of_another_model_are_refused_rather_than_left_random(tmp_path):
    state = backbones.create("test_resnet", 1000, 32).network.state_dict()
    torch.save(state, tmp_path / "whole.pth")
    loaded = backbones.create("test_resnet", 3, 32, weights=tmp_path / "whole.pth").network
    assert torch.equal(loaded.conv1[0].weight, state["conv1.0.weight"])
    del state["bn1.weight"]
    save_file(state, tmp_path / "short.safetensors")
    with pytest.raises(InputError, match=r"bn1\.weight is missing"):
        backbones.create("test_resnet", 3, 32, weights=tmp_path / "short.safetensors")


def test_weights_that_timm_cannot_translate_are_refused_too(tmp_path):
    save_file(backbones.create("test_resnet", 3, 32).network.state_dict(), tmp_path / "resnet.safetensors")
    with pytest.raises(InputError, match="does not hold weights for test_convnext"):
        backbones.create("test_convnext", 3, 32, weights=tmp_path / "resnet.safetensors")


def test_a_pickle_that_runs_code_is_not_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(InputError, match="plain tensors"):
        backbones.create("test_resnet", 3, 32, weights=tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


def test_the_weights_folder_comes_before_any_download(tmp_path, monkeypatch):
    (tmp_path / "resnet50.a1_in1k.safetensors").touch()
    monkeypatch.setenv("FACETRAIN_WEIGHTS", str(tmp_path))
    assert backbones.pretrained_file("resnet50.a1_in1k").parent == tmp_path


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("side", [3, 4])
def test_a_dense_layer_is_the_convolution_that_it_stands_for(layout, side):
    layer = DenseWherePossible(5, 4, 3).to(memory_format=layout)
    inputs = torch.randn(2, 5, side, side)
    torch.testing.assert_close(layer(inputs), torch.conv2d(inputs, layer.weight, layer.bias))
