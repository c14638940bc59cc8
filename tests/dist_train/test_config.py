import subprocess
import sys

import pytest

from dist_train.config import templates
from dist_train.config.recipes import resolve
from shards.errors import InputError
from tests.support import cli

PLACES = {"data": "d", "out": "o"}


def test_the_defaults_are_the_vmer_recipe_but_for_what_is_fitted_to_the_data_and_the_backbone():
    """test_papers.py holds that recipe to the paper."""
    default, vmer = (resolve(flags).model_dump(exclude={"recipe"}) for flags in (PLACES, PLACES | {"recipe": "vmer"}))
    differences = {name: value for name, value in default.items() if value != vmer[name]}
    assert differences == {"sampling": "auto", "select_by": "auto", "fit_backbone": True}


@pytest.mark.parametrize("name", templates.built_in("recipes"))
def test_a_flag_overrides_every_recipe(name):
    assert resolve({"lr": "0.123", **PLACES, "recipe": name}).lr == 0.123


def test_a_users_recipe_builds_on_another(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfbase: vmer-96\r\nLR: 1e-3\r\nbatch-size: 32\r\n")
    settings = resolve({**PLACES, "recipe": str(tmp_path / "mine.yaml")})
    assert (settings.image_size, settings.lr, settings.batch_size) == (96, 0.001, 32)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("epocs: 3", "try epochs"),
        ("lr: fast", "--lr 'fast'"),
        ("lr: 1\nlr: 2", "given twice"),
        ("base: mine.yaml", "its own base"),
        ("- lr", "name: value"),
        ("a: &a [1]\nb: *a", "aliases"),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(tmp_path, text, says):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=says):
        resolve({**PLACES, "recipe": str(tmp_path / "mine.yaml")})


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--recipe", "vmr"], "vmer"),
        (["--backbone", "resnet5"], "resnet50"),
        (["--label", "age"], "accessory"),
        (["--train-splits", "train"], "all"),
        (["--train-splits", "all", "--test-split", "all"], "both"),
        (["--out", "s3://bucket/run"], "only --data may be a URL"),
        (["--weights", "absent.pth", "--dry-run"], "absent.pth"),
        (["--batch-size", "0"], "--batch-size"),
        (["--weights", "absent.pth"], "absent.pth"),
        (["--bakbone", "vgg16"], "Did you mean --backbone? Choose from: --accumulation"),
        (["--label", "acessory"], "Choose from: accessory"),
        (["--test-split", "tset"], "Choose from: all"),
        (["--backbone", "vgg61"], "Choose from: vgg16, vggface"),
        (["--recipe", "vemr"], "Choose from: adience"),
        (["--sampling", "even"], "balanced-subset"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(shard_set, tmp_path, flags, says):
    assert says in cli("train", "--data", shard_set, "--out", tmp_path / "run", *flags, status=2).splitlines()[-1]


def test_help_and_the_builder_need_no_torch():
    code = "import sys, dist_train.cli.parser as p; p.make_parser(); assert 'numpy' not in sys.modules;"
    code += "import shards.build.builder, shards.verify; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
