import re
import shutil

import pytest

from tests.support import TINY, Program, cli


def verdicts(said):
    return dict(re.findall(r"^(\w+) +(ok|note|FAILED) ", said, re.MULTILINE))


@pytest.mark.slow
def test_fetched_weights_serve_a_node_with_no_network_and_no_cache(shared, shard_set, tmp_path):
    cli("fetch", "yunet", "mobilenet_v2", "--out", tmp_path / "weights")
    assert len(list((tmp_path / "weights").iterdir())) == 2
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
        "FACETRAIN_WEIGHTS": str(tmp_path / "weights"),
    }
    flags = ["--data", shard_set, "--image-size", 32, "--max-steps", 1, "--backbone"]
    Program(["facetrain", "train", "--out", tmp_path / "run", *flags, "mobilenet_v2"], offline).finish()
    said = Program(["facetrain", "train", "--out", tmp_path / "other", *flags, "resnet34"], offline).finish(status=2)
    assert "facetrain fetch" in said


@pytest.mark.slow
def test_doctor_tries_each_part_and_names_what_to_mend(shard_set, tmp_path):
    found = verdicts(cli("doctor", "--data", shard_set))
    assert len(found) == 7 and [found[part] for part in ("torch", "DALI", "DeepSpeed", "data")] == ["ok"] * 4
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    (copy / "all/class01-00000.tar").write_bytes(b"cut short")
    said = cli("doctor", "--data", copy, status=1)
    assert verdicts(said)["data"] == "FAILED" and "class01-00000.tar" in said


def test_init_does_not_overwrite_edits(tmp_path):
    cli("init", tmp_path)
    (tmp_path / "slurm/site.sh").write_text("mine")
    assert "exists already" in cli("init", tmp_path, status=2)
    assert (tmp_path / "slurm/site.sh").read_text() == "mine"


def test_deepspeed_without_a_launcher_says_how_to_start(shard_set, tmp_path):
    assert "launch/zero2.yaml" in cli(
        "train", "--data", shard_set, "--out", tmp_path, *TINY, "--engine", "zero2", status=2
    )
