"""The scripts of slurm/ on a real two-node cluster."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import torch

from shards.common.workers import CORES
from tests.support import ENV, ROOT, TINY, cli, contents, csv_rows, losses, read_json
from tools import local_slurm

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]
STEPS = 160  # Enough to be stopped twice, each time up to 50 steps after the signal.


class Cluster:
    def __init__(self, folder):
        self.env = {**os.environ, **ENV, **local_slurm.environment(folder)}
        self.env[CORES] = "1"  # The nodes share this machine, and have fewer CPUs than they are said to.

    def __call__(self, *command, cwd="/", **env):
        done = subprocess.run(list(map(str, command)), env=self.env | env, cwd=cwd, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, log, options, script, *arguments, **env):
        return Job(self, self("sbatch", "--parsable", "--output", log, *options, script, *arguments, **env), log)


class Job:
    def __init__(self, cluster, id, log):
        self.cluster, self.id, self.log = cluster, id, log

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def states(self):
        return set(re.findall(r"JobState=(\w+)", self.cluster("scontrol", "show", "job", self.id)))

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.output
            time.sleep(0.1)

    def trains(self, starts=1):
        """Wait until the job, in its start number `starts`, has logged a few steps."""

        def logged():
            parts = self.output.split("Training timm")
            assert self.states() <= {"PENDING", "RUNNING", "COMPLETING", "PREEMPTED", "REQUEUED"}, self.output
            return len(parts) > starts and parts[starts].count("images/s") >= 8

        self.until(logged)

    def ends(self, state):
        self.until(lambda: self.states() <= {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"})
        assert self.states() == {state}, self.output
        return self.output


@pytest.fixture(scope="module")
def cluster():
    if not local_slurm.installed():
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # Socket paths must be short.
        local_slurm.start(Path(folder))
        yield Cluster(Path(folder))
        local_slurm.stop(Path(folder))


@pytest.fixture(scope="module")
def submit(cluster, shard_set):
    def train(folder, *more, nodes=2, **env):
        flags = ["--data", shard_set, "--out", folder / "my run", *TINY, "--backbone", "timm/test_resnet"]
        flags += ["--dropout", 0.3, "--epochs", 1000, "--max-steps", STEPS, "--log-steps", 1, *more]
        options = ["--nodes", nodes, "--cpus-per-task", 1, "--time", 60]
        return cluster.submit(folder / "job.log", options, ROOT / "slurm/train.sbatch", *flags, **env)

    return train


@pytest.fixture(scope="module")
def unbroken(submit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    said = submit(folder).ends("COMPLETED")
    assert "2 rank(s) on 2 node(s)" in said and "with 2 process(es)" in said and "Requeueing" not in said
    return folder / "my run"


def rank_of(run, rank):
    """The process of one rank of the job that is writing `run`."""
    ours = (found for found in psutil.process_iter(["cmdline"]) if str(run) in (found.info["cmdline"] or ()))
    return next(found for found in ours if found.environ().get("RANK") == str(rank))


def assert_same_run(run, unbroken):
    assert losses(run) == losses(unbroken)
    for part in (f"checkpoints/step-{STEPS:09}", "model"):
        assert contents(run / part) == contents(unbroken / part)


def test_a_warned_job_saves_requeues_itself_and_ends_as_an_unbroken_one(cluster, submit, unbroken, tmp_path):
    job = submit(tmp_path)
    job.trains()
    cluster("scancel", "--batch", "--signal", "USR1", job.id)
    said = job.ends("COMPLETED")
    step = re.search(r"Stopped and saved at step (\d+)", said)[1]
    assert said.count("Requeueing") == 1 and "start number 1" in said and f"Resuming after step {step}." in said
    assert_same_run(tmp_path / "my run", unbroken)


def test_so_does_a_job_that_is_requeued_by_hand_and_then_preempted(cluster, submit, unbroken, tmp_path):
    job = submit(tmp_path)
    job.trains()
    cluster("scontrol", "requeue", job.id)
    job.trains(starts=2)
    cluster("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    said = job.ends("COMPLETED")
    assert said.count("Stopped and saved") == 2 and "start number 3" in said
    assert_same_run(tmp_path / "my run", unbroken)


def test_a_killed_rank_fails_the_job_and_a_resubmission_carries_on(submit, unbroken, tmp_path):
    job = submit(tmp_path)
    job.trains()
    job.until(lambda: any(tmp_path.glob("my run/checkpoints/step-*")))
    rank_of(tmp_path / "my run", 1).kill()
    assert "Requeueing" not in job.ends("FAILED")
    assert "Resuming after step" in submit(tmp_path).ends("COMPLETED")
    assert_same_run(tmp_path / "my run", unbroken)


def test_a_cancelled_job_saves_and_stays_cancelled_while_another_runs_deepspeed_beside_it(cluster, submit, tmp_path):
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
    job = submit(tmp_path / "one", "--max-steps", 100_000)
    other = submit(tmp_path / "other", "--max-steps", 5, "--engine", "zero2")
    assert "under DeepSpeed ZeRO-2" in other.ends("COMPLETED")
    job.trains()
    cluster("scancel", job.id)
    said = job.ends("CANCELLED")
    assert "Stopped and saved" in said and "Requeueing" not in said


def test_a_failing_job_does_not_loop_even_if_it_was_warned(cluster, submit, tmp_path):
    job = submit(tmp_path, "--label", "absent", nodes=1)
    job.until(lambda: "start number 1" in job.output)
    cluster("scancel", "--batch", "--signal", "USR1", job.id)
    said = job.ends("FAILED")
    assert "There is no label" in said and "start number 2" not in said


def test_evaluation_runs_on_two_nodes_from_copied_scripts_with_their_site_file(cluster, run, shard_set, tmp_path):
    cli("init", tmp_path / "my site")
    with (tmp_path / "my site/slurm/site.sh").open("a") as site:
        site.write("echo the site file was read\n")
    flags = [run, "--data", shard_set, "--out", tmp_path / "scores"]
    options = ["--nodes", 2, "--chdir", run]  # SLURM then leaves the script's path relative.
    job = cluster.submit(tmp_path / "log", options, "my site/slurm/evaluate.sbatch", *flags, cwd=tmp_path)
    assert "the site file was read" in job.ends("COMPLETED")
    assert read_json(tmp_path / "scores/metrics.json") == read_json(run / "test/metrics.json")


def test_an_array_builds_the_shards_of_one_machine(cluster, drawn, shard_set, tmp_path):
    photos = shutil.copytree(drawn, tmp_path / "my photos")
    flags = [photos, "--format", "csv", "--detector", "boxes", "--shard-size", 40, "--out", tmp_path / "set"]
    cluster.submit(tmp_path / "log", ["--array", "1-3"], ROOT / "slurm/build_shards.sbatch", *flags).ends("COMPLETED")
    assert contents(tmp_path / "set") == contents(shard_set)


@pytest.mark.parametrize(
    ("options", "inherited", "gpus"),
    [
        ("--nodes=2 --gpus-per-node=2 --cpus-per-gpu=1", {}, [2, 2]),
        ("--nodes=2 --ntasks-per-node=2 --gpus-per-task=1", {}, [2, 2]),
        ("--nodes=2 --ntasks-per-node=1 --gpus-per-task=h100:2", {}, [2, 2]),
        ("--nodes=2 --ntasks-per-node=1 --gpus-per-node=2", {}, [2, 2]),
        ("--nodes=2 --hint=nomultithread --gres=gpu:2", {}, [2, 2]),
        ("--nodes=2 --gpus-per-node=2", {"SLURM_NTASKS": "1", "SLURM_NPROCS": "1"}, [2, 2]),
        ("--nodes=1 --gpus-per-node=1", {"SLURM_NTASKS": "8"}, [1]),
        ("--gpus=h100:4", {}, [2, 2]),
        ("--gpus=h100:3", {}, [2, 1]),
    ],
)
def test_there_is_a_rank_for_each_gpu_and_it_sees_its_nodes_others(cluster, tmp_path, options, inherited, gpus):
    expected = [
        f"{sum(gpus[:node]) + local} {local} {sum(gpus)} {count} {','.join(map(str, range(count)))}"
        for node, count in enumerate(gpus)
        for local in range(count)
    ]
    assert ranks_started(cluster, tmp_path, options, **inherited) == expected


@pytest.mark.parametrize(("options", "count"), [("--nodes=2", 2), ("--nodes=2 --ntasks=3", 3)])
def test_without_gpus_there_is_a_rank_for_each_task_that_the_job_asked_for(cluster, tmp_path, options, count):
    assert len(ranks_started(cluster, tmp_path, options, SLURM_NTASKS="4")) == count


def ranks_started(cluster, folder, options, **env):
    """Python runs this file as it starts, so each rank shows what it was given and ends there."""
    shown = "os.write(1, ' '.join(os.environ.get(name, '') for name in names).encode() + b'!'); os._exit(0)"
    names = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "CUDA_VISIBLE_DEVICES"]
    (folder / "sitecustomize.py").write_text(f"import os\nnames = {names}\nif 'RANK' in os.environ: {shown}")
    job = cluster.submit(folder / "log", options.split(), ROOT / "slurm/train.sbatch", PYTHONPATH=str(folder), **env)
    return sorted(re.findall(r"(\d \d \d \d [\d,]*)!", job.ends("COMPLETED")))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_gpus_that_torch_cannot_use_stop_the_job_unless_the_cpu_was_asked_for(cluster, shard_set, tmp_path):
    how = ["--gpus=h100:1"], ROOT / "slurm/train.sbatch", "--data", shard_set, "--out", tmp_path / "run", *TINY
    said = cluster.submit(tmp_path / "refused", *how).ends("FAILED")
    assert "SLURM granted 1 GPU(s)" in said and "Install a torch build" in said and not (tmp_path / "run").exists()
    said = cluster.submit(tmp_path / "asked", *how, "--max-steps", 1, ACCELERATE_USE_CPU="true").ends("COMPLETED")
    assert "1 process(es) on cpu" in said and "--cpus-per-gpu 8" in said


def test_a_job_whose_main_rank_is_stopped_says_so_and_ends(submit, tmp_path):
    """Here that rank also hosts the store through which the ranks report."""
    job = submit(tmp_path, "--max-steps", 100_000, FACETRAIN_PATIENCE="12")
    job.trains()
    rank_of(tmp_path / "my run", 0).suspend()
    said = job.ends("FAILED")
    assert "Waiting for rank 0" in said and said.count("Gave up waiting for rank 0") == 1 and "Traceback" not in said


def test_an_experiment_runs_as_an_array_whose_tasks_fail_and_requeue_alone(cluster, shard_set, tmp_path):
    (tmp_path / "e.yaml").write_text("grid: {lr: [1e30, 0.01]}\nsettings: {optimizer: sgd, log_steps: 1, epochs: 999}")
    command = ["facetrain", "experiment", tmp_path / "e.yaml", "--data", shard_set, "--out", tmp_path / "my grid"]
    said = cluster(*command, *TINY, "--max-steps", 250, "--slurm", "--sbatch=--cpus-per-task 1 --time 60")
    array, last = re.findall(r"[jJ]ob (\d+)", said)
    job = Job(cluster, last, tmp_path / f"my grid/logs/slurm-{array}_1.log")
    job.trains()
    cluster("scancel", "--batch", "--signal", "USR1", f"{array}_1")
    assert job.ends("COMPLETED").count("Requeueing") == 1
    assert "start number 2" not in (tmp_path / f"my grid/logs/slurm-{array}_0.log").read_text()
    assert [row["images"] for row in csv_rows(tmp_path / "my grid/tables/results.csv")] == ["", "36"]
    assert "stopped being finite" in (tmp_path / "my grid/report.html").read_text()
