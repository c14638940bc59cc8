"""We replace or delete only what we wrote, and only if nobody has edited it."""

import contextlib
import shutil
import threading

import pytest
import torch

from dist_train.models import store, tensors
from dist_train.models.backbones import restore
from dist_train.models.store import StoredModel
from shards.common import owned
from tests.support import TINY, cli, contents, read_json


def add_to(path, text="MINE"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def test_lengthening_a_run_and_reporting_it_lose_nothing_of_the_users(shard_set, tmp_path):
    run, flags = tmp_path / "run", ["train", "--data", shard_set, "--out", tmp_path / "run", *TINY, "--lr", 0.003]
    cli(*flags, "--max-steps", 2)
    (checkpoint,) = (run / "checkpoints").iterdir()
    in_place = ["model/README.md", "model/LICENSE", "model/.git/config", "test/notes.txt", "explanations/mine.png"]
    set_aside = ["test/predictions.csv", "report.html", "config.yaml", f"checkpoints/{checkpoint.name}/notes.txt"]
    for name in (*in_place, *set_aside):
        add_to(run / name, "# MINE")
    assert "README.new.md" in cli("report", run)
    cli(*flags, "--max-steps", 40, "--checkpoint-steps", 5)
    mine = {str(path.relative_to(run)) for path in run.rglob("*") if path.is_file() and b"# MINE" in path.read_bytes()}
    moved = ["test/predictions.kept-1.csv", "report.kept-1.html", "config.kept-1.yaml"]
    assert mine == {*in_place, *moved, f"checkpoints/{checkpoint.name}.kept-1/notes.txt"}
    step = read_json(run / "result.json")["model_step"]
    assert step > 2 and f"step {step}." in (run / "model/README.new.md").read_text()


def test_a_run_that_nobody_has_touched_keeps_no_old_files(shard_set, tmp_path):
    for steps in (2, 4):
        cli("train", "--data", shard_set, "--out", tmp_path, *TINY, "--max-steps", steps)
    cli("explain", tmp_path, "--steps", 1)
    cli("report", tmp_path)
    assert not [name for name in contents(tmp_path) if ".kept" in name or ".new" in name]


COMMANDS = {
    "sheet.png": "shards info {data} --contact-sheet {out}/sheet.png",
    "votes.csv": "agreement {out}/1.csv {out}/2.csv --out {out}/votes.csv",
    "scores.html": "evaluate {run} --data {data} --out {out}",
    "predictions.csv": "evaluate {run} --data {data} --out {out}",
    "metrics.json": "evaluate --predictions {run}/test/predictions.csv --out {out}",
    "p.csv": "predict {run} {photos}/person0001 --detector none --out {out}/p.csv",
    "model.onnx": "export {run} --out {out}/model.onnx",
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * n.endswith("onnx")) for n in COMMANDS])
def test_a_named_output_replaces_only_our_own_unedited_file(run, shard_set, drawn, tmp_path, name):
    command = COMMANDS[name].format(run=run, data=shard_set, photos=drawn, out=tmp_path).split()
    for annotator in "12":
        add_to(tmp_path / f"{annotator}.csv", "id,label\n1,a\n2,b\n")
    add_to(tmp_path / name)
    assert "Choose another --out" in cli(*command, status=2) and (tmp_path / name).read_text() == "MINE"
    (tmp_path / name).unlink()
    cli(*command)
    cli(*command)
    add_to(tmp_path / name)
    assert "was edited" in cli(*command, status=2) and (tmp_path / name).read_bytes().endswith(b"MINE")


def test_the_demo_writes_nothing_beside_a_users_labels(tmp_path):
    add_to(tmp_path / "photos/labels.csv")
    cli("demo", "--out", tmp_path, status=2)
    assert list(contents(tmp_path)) == ["photos/labels.csv"]


@pytest.fixture
def publish(run, tmp_path):
    """Call it to put the weights of one of two steps into a copy of the run, as training would."""
    folder = shutil.copytree(run, tmp_path / "run") / "model"
    model = StoredModel.open(folder)
    for step in (0, 1):
        weights = {name: torch.full_like(value, step) for name, value in restore(model).network.state_dict().items()}
        tensors.save(weights, tmp_path / str(step))
    return lambda step: store.save_model(
        folder, model.metadata.model_copy(update={"step": step}), tmp_path / str(step), ""
    )


def step_and_weight(folder):
    model = StoredModel.open(folder)
    return model.metadata.step, next(restore(model).parameters()).flatten()[0].item()


def test_a_model_is_whole_at_every_moment_beside_a_live_run(publish, tmp_path):
    publish(0)
    writer = threading.Thread(target=lambda: [publish(step % 2) for step in range(150)])
    writer.start()
    found = set()
    while writer.is_alive():
        found.add(step_and_weight(tmp_path / "run"))
    assert found <= {(0, 0), (1, 1)} and found


def test_and_after_a_kill_between_its_weights_and_their_description(publish, tmp_path, monkeypatch):
    publish(0)
    writing = owned.writing

    def killed_after(*arguments):
        with writing(*arguments) as temporary:
            yield temporary
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owned, "writing", contextlib.contextmanager(killed_after))
        publish(1)
    assert step_and_weight(tmp_path / "run") == (1, 1)
    publish(0)
    assert step_and_weight(tmp_path / "run") == (0, 0) and len(contents(tmp_path / "run/model")) == 3


def test_a_run_beside_other_outputs_has_a_ledger_of_its_own_that_moves_with_it(shard_set, tmp_path):
    owned.write_text(tmp_path / "other.txt", "ours")
    cli("train", "--data", shard_set, "--out", tmp_path / "run", *TINY, "--max-steps", 2)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    cli("train", "--data", shard_set, "--out", moved, *TINY, "--max-steps", 4)
    assert not [name for name in contents(moved) if ".kept" in name or ".new" in name]
