import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from safetensors.torch import load_file

from dist_train.explaining.maps import activation_maps
from dist_train.explaining.maximisation import maximise
from dist_train.models import backbones
from dist_train.models.store import StoredModel
from dist_train.tasks.task import Task
from tests.support import TINY, build, cli, read_json

LAYERS = {
    "vgg16": "features",
    "vggface": "features",
    "resnet50": "layer4",
    "resnet34": "layer4",
    "mobilenet_v2": "bn2",
    "googlenet": "inception5b",
    "timm/test_vit": "blocks.5.norm1",
}
PATCH = np.s_[..., 64:96, 0:32]


@pytest.mark.parametrize(
    ("backbone", "head"),
    [pytest.param(name, None, marks=[pytest.mark.slow] * ("vgg" in name)) for name in LAYERS] + [("googlenet", [32])],
)
def test_maps_match_the_grad_cam_package_and_maximisation_runs(backbone, head):
    torch.manual_seed(0)
    model = backbones.create(backbones.architecture(backbone), 3, 96, head=head)
    images, targets = torch.rand(6, 3, 96, 96) * 255, [0, 1, 2] * 2
    for layer in model.modules():
        layer.momentum = 1.0
    model(images)  # So that BatchNorm's statistics let the input through.
    layer = model.eval().network.get_submodule("trunk." * bool(head) + LAYERS[backbone])
    as_grid = (lambda tokens: tokens[:, 1:].unflatten(1, (6, 6)).permute(0, 3, 1, 2)) if "vit" in backbone else None
    with GradCAM(model, [layer], as_grid) as cam:
        theirs = cam(images, list(map(ClassifierOutputTarget, targets)))
    ours = activation_maps(model, images, torch.tensor(targets))
    assert theirs.max() > 0.9
    np.testing.assert_allclose(ours, theirs, atol=2e-3)
    assert maximise(model, [1], 96, 4).float().std() > 2 * maximise(model, [1], 96, 0).float().std()


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    """A run on a task whose answer is the colour of one patch, at the bottom left."""
    folder, random = tmp_path_factory.mktemp("patch"), np.random.default_rng(0)
    for number in range(400):
        image = np.kron(random.integers(60, 200, (1, 12, 12)), np.ones((3, 8, 8))).astype(np.uint8)
        image[2 * (number % 2)][PATCH] = 255
        (path := folder / "photos" / ["red", "blue"][number % 2] / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    build(folder / "photos", folder / "set", "--format", "folder", "--detector", "none")
    flags = [*TINY, "--backbone", "timm/test_resnet", "--image-size", 96, "--augment", "none", "--lr", 0.003]
    cli(
        "train",
        "--data",
        folder / "set",
        "--out",
        folder / "run",
        *flags,
        "--epochs",
        3,
        "--select-by",
        "accuracy",
        "--val-fraction",
        0,
    )
    return folder


@pytest.mark.xdist_group("patch")
@pytest.mark.usefixtures("shared")  # For the detector, which is run on --images.
def test_the_maps_find_the_patch_and_single_faces_reach_the_report_only_on_request(patched):
    run = patched / "run"
    assert read_json(run / "test/metrics.json")["accuracy"] == 1
    assert (run / "report.html").read_text().count("data:image/jpeg") == 1
    assert "First run" in cli("report", run, "--faces", status=2)
    cli("explain", run, "--examples", 2, "--images", patched / "photos/red/0.png", "--steps", 60)
    arrays, contents = (
        load_file(run / "explanations/arrays.safetensors"),
        read_json(run / "explanations/explanations.json"),
    )
    for heat in [*arrays["average_maps/fine-tuned"], *arrays["single_maps/fine-tuned"]]:
        assert heat[PATCH].max() > 0.9 * heat.max() and heat[PATCH].mean() > 2 * heat.mean()
        assert heat[:32].mean() < 0.2 > heat[:, 64:].mean()
    assert contents["averaged"] == [20, 20] and contents["singles"][-1] == "0.png: red"
    blue, red = arrays["average_faces"][PATCH].mean(dim=(2, 3))
    assert red[0] > 240 > 160 > red[2] and blue[2] > 240 > 160 > blue[0]
    made = Task.load(StoredModel.open(run), torch.device("cpu")).outputs(arrays["maximisation/fine-tuned"])
    assert (made.diagonal() > 0.9).all()
    assert (run / "report.html").read_text().count("data:image/jpeg") == 2
    cli("report", run, "--faces")
    assert (run / "report.html").read_text().count("data:image/jpeg") == 3


@pytest.mark.xdist_group("patch")
def test_the_pretrained_network_is_explained_beside_ours(patched, tmp_path):
    flags = [patched / "run", "--pretrained", "--steps", 2, "--per-class", 8, "--out", tmp_path / "out"]
    assert "started from random weights" in cli("explain", *flags, status=2)
    torch.save(backbones.create("test_resnet", 1000, 96).network.state_dict(), tmp_path / "published.pth")
    cli("explain", *flags, "--weights", tmp_path / "published.pth")
    arrays = load_file(tmp_path / "out/arrays.safetensors")
    assert arrays["maximisation/pretrained"].shape == (2, 3, 96, 96) and "average_maps/pretrained" in arrays
    (tmp_path / "out/averages.png").write_text("mine")
    assert "averages.png was edited" in cli("explain", patched / "run", "--out", tmp_path / "out", status=2)


def test_an_average_of_a_few_people_is_not_shown(run):
    assert "too few people" in (run / "report.html").read_text()
    assert not load_file(run / "explanations/arrays.safetensors")["average_faces"].any()
