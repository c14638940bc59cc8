"""Starting an experiment's runs, each in a process of its own: on this machine, or as a SLURM array."""

import os
import queue
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import torch

from dist_train.config import templates
from dist_train.experiments.folder import ExperimentFolder
from shards.common.progress import ProgressBar, log
from shards.common.workers import CORES, cores
from shards.errors import InputError

Environment = dict[str, str]


def run_here(folder: ExperimentFolder, names: list[str], parallel: int | None) -> None:
    """Do the runs, `parallel` at a time or one on each GPU. A run that fails is logged, and the others go on."""
    environments = _environments(parallel, len(names))
    free = queue.SimpleQueue[Environment]()
    for environment in environments:
        free.put(environment)
    running: dict[str, subprocess.Popen[bytes]] = {}

    def do_run(number: int, name: str) -> None:
        environment = free.get()
        log.info(f"[{number}/{len(names)}] {name}")
        with _start(folder, name, environment) as running[name]:
            status = running[name].wait()
        free.put(environment)
        if status:
            log.warning(f"{name} failed: {folder.why_unfinished(name)}")

    with ThreadPoolExecutor(len(environments)) as pool, closing(ProgressBar("Runs")) as bar:
        try:
            for done, _ in enumerate(pool.map(do_run, range(1, len(names) + 1), names), 1):
                bar.show(done / len(names), f"{done} of {len(names)}")
        except KeyboardInterrupt:  # `map` starts no more. In a notebook, the interrupt may not have reached the runs.
            for process in list(running.values()):
                process.terminate()
            raise


def _environments(parallel: int | None, run_count: int) -> list[Environment]:
    """For each run that goes on at a time: its GPU, and its share of the cores."""
    gpu_count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:gpu_count] if visible else [str(number) for number in range(gpu_count)]
    count = max(1, min(parallel or len(gpus), run_count))
    environments = []
    for slot in range(count):
        environment = dict(os.environ)
        if count > 1:
            environment[CORES] = environment["OMP_NUM_THREADS"] = str(max(1, cores() // count))
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
        environments.append(environment)
    return environments


def _start(folder: ExperimentFolder, name: str, environment: Environment) -> "subprocess.Popen[bytes]":
    """The run saves and stops when its standard input closes, which it does however this process ends."""
    command = [sys.executable, "-m", "dist_train", "experiment-run", str(folder.path), name, "--attached"]
    with (folder.logs / f"{name}.log").open("ab") as output:
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output)


class Submission(NamedTuple):
    """The ids of an experiment's SLURM jobs."""

    runs: str  # The array.
    report: str


def submit(folder: ExperimentFolder, names: list[str], sbatch_options: list[str]) -> Submission:
    """Submit the runs as an array, and a job that writes the report when they have ended."""
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch, which is not on the PATH.")
    copy = Path("slurm", "experiment.sbatch")  # One that `facetrain init` put here has the user's site.sh beside it.
    script = (copy if copy.is_file() else templates.ROOT / copy).resolve()
    log_folder = str(folder.logs).replace("%", "%%")

    def sbatch(options: list[str], log_name: str, arguments: list[str]) -> str:
        all_options = ["--parsable", f"--output={log_folder}/{log_name}", *sbatch_options, *options]
        command = ["sbatch", *all_options, str(script), str(folder.path), *arguments]
        answer = subprocess.run(command, capture_output=True, text=True)
        if answer.returncode:
            raise InputError(f"sbatch refused the job: {answer.stderr.strip()}")
        return answer.stdout.strip().partition(";")[0]

    array = sbatch([f"--array=0-{len(names) - 1}"], "slurm-%A_%a.log", names)
    report = sbatch([f"--dependency=afterany:{array}", "--nodes=1"], "report.log", [])
    return Submission(array, report)
