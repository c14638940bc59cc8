"""The real trackers, each writing to a local folder."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import TINY, cli, losses, read_json


@pytest.fixture
def train(shard_set, tmp_path, monkeypatch):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    store = {"MLFLOW_TRACKING_URI": (tmp_path / "mlflow").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in (offline | store).items():
        monkeypatch.setenv(name, value)

    def run(tracker, steps):
        how = ["--max-steps", steps, "--log-steps", 1, "--trackers", tracker]
        return cli("train", "--data", shard_set, "--out", tmp_path / "run", *TINY, *how)

    return run


def test_tensorboard_gets_each_logged_step_across_a_resume(train, tmp_path):
    for steps in (3, 6):
        train("tensorboard", steps)
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == losses(tmp_path / "run")


@pytest.mark.slow
def test_mlflow_has_one_run_across_a_resume_and_another_for_a_new_run_in_the_same_folder(train, tmp_path):
    import mlflow

    def logged():
        run_id = read_json(tmp_path / "run/trackers.json")["mlflow"]
        return run_id, sorted(each.step for each in mlflow.MlflowClient().get_metric_history(run_id, "loss"))

    for steps in (3, 6):
        train("mlflow", steps)
    first, steps = logged()
    assert steps == [1, 2, 3, 4, 5, 6]
    shutil.rmtree(tmp_path / "run")
    train("mlflow", 2)
    second, steps = logged()
    assert second != first and steps == [1, 2]
    mlflow.MlflowClient().delete_run(second)
    assert "Starting a new mlflow run" in train("mlflow", 4)
    assert logged()[1] == [3, 4]


@pytest.mark.slow
def test_wandb_gets_the_same_id_on_a_resume_and_another_for_a_new_run_in_the_same_folder(train, tmp_path):
    def ids():
        return [path.name.split("-")[3] for path in (tmp_path / "run/wandb").glob("offline-run-*")]

    for steps in (3, 6):
        train("wandb", steps)
    (first,) = set(ids())
    shutil.rmtree(tmp_path / "run")
    train("wandb", 2)
    assert len(ids()) == 1 and first not in ids()


def test_a_tracker_that_fails_does_not_end_the_run(train, tmp_path):
    train("tensorboard", 2)
    shutil.rmtree(tmp_path / "run/tensorboard")
    (tmp_path / "run/tensorboard").write_text("in the way")
    assert "Going on without tensorboard" in train("tensorboard", 4)
    assert len(losses(tmp_path / "run")) == 4
