"""A rank that stops or hangs, a store that stalls, and slow work that is neither."""

import re

import pytest

from tests.servers import FileServer
from tests.support import TINY, Program, cli, launcher, losses, patched

pytestmark = pytest.mark.slow
PATIENCE = {"FACETRAIN_PATIENCE": "8"}
LONG = [*TINY, "--epochs", 100_000, "--log-steps", 1, "--batch-size", 4, "--val-fraction", 0]


def saved_step(run):
    return max(int(path.name[5:]) for path in run.glob("checkpoints/step-*"))


def assert_ends_with_one_message(said, waiting_for):
    ours = said.partition("failed (exitcode")[0]  # The launcher's own account follows.
    assert f"Waiting for {waiting_for}" in ours and ours.count("Gave up") == 1 and "Traceback" not in ours
    assert f"Gave up waiting for {waiting_for}" in ours


def test_a_stopped_rank_is_named_and_the_job_saves_and_ends(shard_set, tmp_path):
    flags = ["--data", shard_set, "--out", tmp_path, *LONG]
    job = Program([*launcher(2), *flags], PATIENCE)
    job.until(lambda: "step 10/" in job.output)
    main, stopped = job.ranks()
    stopped.suspend()
    job.until(lambda: not main.is_running())
    stopped.kill()  # The launcher would, half a minute later.
    assert_ends_with_one_message(job.finish(status=1), "rank 1 on")
    assert f"Saved step {saved_step(tmp_path)} before ending" in job.output or saved_step(tmp_path) % 72 == 0
    step = saved_step(tmp_path)
    resumed = Program([*launcher(1), *flags])
    resumed.until(lambda: f"step {step + 2}/" in resumed.output).kill()
    assert [logged for logged, _ in losses(tmp_path)][: step + 1] == list(range(1, step + 2))


def test_a_rank_that_hangs_within_a_step_ends_the_job_too(shard_set, tmp_path):
    hang = """
import os, time
from dist_train.training.engines import base
step = base.Engine.step
if os.environ["RANK"] == "1":
    base.Engine.step = lambda *given: time.sleep(999) if given[2] == 5 else step(*given)
"""
    job = Program([*patched(tmp_path, hang), "--data", shard_set, "--out", tmp_path / "run", *LONG], PATIENCE)
    assert_ends_with_one_message(job.finish(status=1), "rank 1 on")
    assert f"Saved step {saved_step(tmp_path / 'run')} before ending" in job.output


def test_slow_work_on_the_main_rank_is_spoken_of_and_waited_for(shard_set, tmp_path):
    slow = """
import time
from dist_train.training import saver
save = saver.Saver.save
saver.Saver.save = lambda *given: time.sleep(10) or save(*given)
"""
    flags = ["--data", shard_set, "--out", tmp_path / "run", *TINY, "--max-steps", 2]
    said = Program([*patched(tmp_path, slow), *flags], PATIENCE).finish()
    assert re.search(r"Waiting for rank 0 on \S+, which is alive and at work", said)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stalled_store_is_named_and_the_job_saves_and_ends(shard_set, tmp_path, ranks):
    run = tmp_path / "run"
    with FileServer(shard_set) as server:
        flags = ["--data", server.url, "--out", run, *LONG, "--cache", tmp_path / "cache", "--cache-gb", 0]
        job = Program([*launcher(ranks), *flags], PATIENCE)
        job.until(lambda: "step 10/" in job.output)
        server.answering.clear()
        assert_ends_with_one_message(job.finish(status=1, seconds=100), f"images from {server.url}")
    assert saved_step(run) > 0
    if ranks == 1:  # Of several, the main rank may have only an earlier copy of the state to save.
        assert saved_step(run) == losses(run)[-1][0]


def test_a_store_that_never_answers_is_given_up_before_the_run_begins(shard_set, tmp_path, monkeypatch):
    monkeypatch.setenv("FACETRAIN_PATIENCE", "1")
    with FileServer(shard_set) as server:
        server.answering.clear()
        said = cli("train", "--data", server.url, "--out", tmp_path / "run", "--cache", tmp_path, *TINY, status=1)
    assert_ends_with_one_message(said, f"{server.url}/manifest.json")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_ends_even_if_its_own_folder_has_stalled_too(shard_set, tmp_path, ranks):
    """From the fourth step on, nothing that is written there returns."""
    stall = """
import time
from dist_train.runtime import watchdog
from dist_train.runs.folder import RunFolder
from dist_train.training import checkpoints
watchdog.RESCUE_SECONDS = 1
append = RunFolder.append_metrics
RunFolder.append_metrics = lambda self, line: time.sleep(999) if line["step"] == 4 else append(self, line)
checkpoints.Checkpoints.save = lambda *_: time.sleep(999)
"""
    job = Program([*patched(tmp_path, stall, ranks), "--data", shard_set, "--out", tmp_path / "run", *LONG], PATIENCE)
    assert_ends_with_one_message(job.finish(status=1, seconds=100), f"the disk of {tmp_path / 'run'}")
