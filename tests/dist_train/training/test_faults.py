"""Kills, signals and rivals."""

import os
import random
import signal
import time

import pytest

from tests.support import TINY, Program, cli, contents, launcher, losses

KILLS = int(os.environ.get("FACETRAIN_TEST_KILLS", 4))
LONG = [*TINY, "--epochs", 100_000, "--log-steps", 1]


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in run.glob("checkpoints/step-*"))


@pytest.mark.slow
def test_kills_at_random_moments_lose_only_the_steps_since_the_last_checkpoint(shard_set, tmp_path):
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--log-steps", 1]
    flags += ["--epochs", 1000, "--max-steps", 40 * KILLS, "--checkpoint-steps", 3]
    whole, run, chance, inside_a_save = tmp_path / "whole", tmp_path / "run", random.Random(0), 0
    Program([*launcher(1), *flags, "--out", whole]).finish()
    for kill in range(KILLS):
        before = max(saved_steps(run), default=0)
        victim = Program([*launcher(1), *flags, "--out", run])
        victim.until(lambda victim=victim, step=before + 4: f"step {step}/" in victim.output)
        assert not before or f"Resuming after step {before}." in victim.output
        if kill % 2:
            time.sleep(chance.uniform(0, 0.15))
        else:  # Freeze it again and again, until it is caught in the middle of a save.
            while victim.process.send_signal(signal.SIGSTOP) or not any(run.glob("checkpoints/.step*/*")):
                victim.process.send_signal(signal.SIGCONT)
                assert victim.process.poll() is None
                time.sleep(0.001)
        victim.kill()
        inside_a_save += any(run.glob("checkpoints/.step*"))
        assert losses(run)[-1][0] - saved_steps(run)[-1] <= 3
    Program([*launcher(1), *flags, "--out", run]).finish()
    assert inside_a_save and losses(run) == losses(whole)
    for part in (f"checkpoints/step-{40 * KILLS:09}", "model"):
        assert contents(run / part) == contents(whole / part)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_and_exits_and_a_second_job_is_refused_meanwhile(shard_set, tmp_path, ranks):
    flags = ["--data", shard_set, "--out", tmp_path, *LONG]
    job = Program([*launcher(ranks), *flags])
    job.until(lambda: "step 3/" in job.output)
    assert "Another process is working on" in cli("train", *flags, status=2)
    os.killpg(job.process.pid, signal.SIGINT)
    job.until(lambda: job.process.poll() is not None, 30)
    assert job.process.returncode and f"Stopped and saved at step {saved_steps(tmp_path)[-1]:,}." in job.output
    assert losses(tmp_path)[-1][0] == saved_steps(tmp_path)[-1]


@pytest.mark.slow
def test_a_dead_rank_ends_the_job_with_a_failure(shard_set, tmp_path):
    job = Program([*launcher(2), "--data", shard_set, "--out", tmp_path, *LONG])
    job.until(lambda: "step 3/" in job.output)
    ranks = job.ranks()
    ranks[-1].kill()
    job.finish(status=1, seconds=30)
    assert not any(member.is_running() for member in ranks)


def test_checkpoints_are_taken_by_time_and_only_a_few_are_kept(shard_set, tmp_path):
    cli("train", "--data", shard_set, "--out", tmp_path, *TINY, "--max-steps", 2, "--checkpoint-minutes", 1e-9)
    assert saved_steps(tmp_path) == [1, 2]  # The ranks first confer after one step.
    cli("train", "--data", shard_set, "--out", tmp_path, *TINY, "--max-steps", 10, "--checkpoint-steps", 1)
    assert saved_steps(tmp_path) == [9, 10]


def test_a_dry_run_prints_the_plan_and_writes_nothing(shard_set, tmp_path):
    said = cli("train", "--data", shard_set, "--out", tmp_path / "run", "--recipe", "vmer", "--lr", 0.25, "--dry-run")
    assert "lr: 0.25" in said and "in a batch" in said and "80 steps of 64 images at most, 4 to an epoch" in said
    assert not (tmp_path / "run").exists()
