"""Files that a released version wrote must open, whole, in every later one.

format-1.tar.xz was written by commit 35fc435: 90 drawn faces, a finished run of four steps on them, and the log of
that run when the same commit lengthened it to ten. Never write it again; add a file for each released format.
"""

import json
import tarfile
from pathlib import Path

import pytest

from dist_train import FaceLoader, load_model
from tests.support import TINY, cli, crop_of, csv_rows, index_of, losses


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parent / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_the_shard_set_is_whole_and_loads(stored):
    assert "90 samples" in cli("shards", "verify", stored / "shards")
    assert sum(len(batch.rows) for batch in FaceLoader(stored / "shards", "all", sampling="once", image_size=32)) == 69


def test_the_model_gives_its_old_probabilities(stored):
    cli("evaluate", stored / "run", "--data", stored / "shards", "--out", stored / "scores")
    old, new = (csv_rows(stored / folder / "predictions.csv") for folder in ("run/test", "scores"))
    assert [row["key"] for row in old] == [row["key"] for row in new]
    for before, now in zip(old, new, strict=True):
        assert [float(now[key]) for key in before if key.startswith("p_")] == pytest.approx(
            [float(before[key]) for key in before if key.startswith("p_")], abs=1e-5
        )
    row = next(row for row in index_of(stored / "shards") if row["key"] == old[0]["key"])
    (face,) = load_model(stored / "run", "cpu", "none").predict(crop_of(stored / "shards", row))
    assert face.probabilities["hat"] == pytest.approx(float(old[0]["p_hat"]), abs=1e-3)


def test_the_run_is_reported_and_its_checkpoint_carries_on_as_it_did(stored):
    flags = ["--data", stored / "shards", "--out", stored / "run", *TINY, "--sampling", "prior", "--log-steps", 1]
    assert "already finished" in cli("train", *flags, "--max-steps", 4)
    cli("report", stored / "run")
    assert "55.6%" in (stored / "run/report.html").read_text()
    assert "Resuming after step 4" in cli("train", *flags, "--max-steps", 10)
    then = [json.loads(line) for line in (stored / "metrics-of-10-steps.jsonl").read_text().splitlines()]
    assert dict(losses(stored / "run")) == pytest.approx({x["step"]: x["loss"] for x in then if "loss" in x}, abs=1e-4)
