"""Doing an experiment's runs: each in a process of its own, here or as a SLURM array."""

import os
import queue
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from dist_train import config
from dist_train.evaluation.evaluate import evaluate
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.experiments.definition import ExperimentSettings
from dist_train.experiments.folder import PLAN, ExperimentFolder, PlannedRun
from dist_train.experiments.planning import make_plan
from dist_train.experiments.summary import summarise
from dist_train.models import backbones
from dist_train.runtime.ranks import Ranks
from dist_train.training.run import LOCK
from dist_train.training.train import train
from shards.common import files, locks
from shards.common.downloads import NotFetched
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.common.text import format_table
from shards.common.workers import CORES, cores
from shards.errors import FacetrainError, InputError


def experiment(name: str, settings: ExperimentSettings, flags: Mapping[str, Any]) -> None:
    if (settings.slurm and settings.parallel) or (settings.sbatch and not settings.slurm):
        raise InputError("--parallel is for runs on this machine, and --sbatch for those with --slurm.")
    folder = ExperimentFolder(Path(settings.out).resolve())
    plan = make_plan(name, settings, flags)
    if not (folder.path / PLAN).is_file():
        files.require_empty(folder.path, "experiment", but=[LOCK, "tasks", "logs"])
    waiting = [name for name, task in plan.tasks.items() if not folder.is_finished(name, task)]
    _warn_of_downloads(plan.tasks[name] for name in waiting)
    if settings.dry_run:
        rows = [
            [f"{study}: {', '.join(row.labels.values())}", row.run] for study, rows in plan.rows.items() for row in rows
        ]
        print(format_table([[*row, "to do" if row[1] in waiting else "finished"] for row in rows]))
        print(f"{len(waiting)} of {len(plan.tasks)} runs are still to do.")
        return
    folder.path.mkdir(parents=True, exist_ok=True)
    with locks.claim(folder.path / LOCK, str(folder.path)):
        folder.save(folder.plan().updated(plan) if settings.studies and (folder.path / PLAN).is_file() else plan)
        log.info(f"{len(waiting)} of {len(plan.tasks)} runs are still to do. Their logs go to {folder.path / 'logs'}")
        if waiting and settings.slurm:
            _submit(folder, waiting, shlex.split(settings.sbatch))
            return
        _run_here(folder, waiting, settings.parallel)
        if failures := summarise(folder).keys() & plan.tasks:
            raise FacetrainError(
                f"{len(failures)} of {len(plan.tasks)} runs failed. The same command tries them again."
            )


def _warn_of_downloads(tasks: Iterable[PlannedRun]) -> None:
    """On nodes with no network, those runs would wait in the queue only to fail."""
    runs, missing = (config.resolve(task.flags | {"out": ""}) for task in tasks), []
    for name in sorted({run.backbone for run in runs if not run.weights}):
        try:
            backbones.pretrained_file(backbones.architecture(name), download=False)
        except NotFetched:
            missing.append(name)
    if missing:
        log.warning(f"Runs will download weights. If they have no network, first: facetrain fetch {' '.join(missing)}")


def run_task(folder: ExperimentFolder, name: str, ranks: Ranks) -> None:
    """Train or resume one run, then score it on the other datasets."""
    task, note = folder.task(name), folder.failure_note(name)
    flags = task.flags | {"out": str(folder.run(name))}
    ranks.on_main(lambda: note.unlink(missing_ok=True))
    try:
        settings = config.resolve(flags)
        if not train(settings, flags, ranks)["test"]:
            raise FacetrainError("No image of its test split could be scored.")
        for other, location in task.others.items():
            if not ranks.on_main(lambda: folder.scores(name, other)):  # noqa: B023
                how: dict[str, Any] = settings.model_dump(include=set(config.DataSettings.model_fields)) | {
                    "data": location
                }
                scoring = EvaluateSettings(out=str(folder.scores_folder(name, other)), **how)
                evaluate(folder.run(name), scoring, ranks, on_conflict=OnConflict.SET_ASIDE)
    except Exception as error:
        if str(error):  # With several ranks it may be empty, and only in the log.
            files.write_text(note, str(error) if isinstance(error, FacetrainError) else repr(error))
        raise


def _run_here(folder: ExperimentFolder, names: list[str], parallel: int | None) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else list(map(str, range(64))))[: torch.cuda.device_count()]
    count = max(1, min(parallel or len(gpus), len(names)))
    slots = queue.SimpleQueue[dict[str, str]]()
    for slot in range(count):
        share = dict.fromkeys((CORES, "OMP_NUM_THREADS"), str(max(1, cores() // count))) if count > 1 else {}
        slots.put(share | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}))

    def run(number: int, name: str) -> None:
        slot = slots.get()
        log.info(f"[{number}/{len(names)}] {name}")
        with (folder.path / "logs" / f"{name}.log").open("ab") as output:
            command = [sys.executable, "-m", "dist_train", "experiment-run", str(folder.path), name, "--attached"]
            # The run ends when this pipe closes, which it does however this process ends.
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
            with subprocess.Popen(command, env=os.environ | slot, **pipes) as process:
                status = process.wait()
        slots.put(slot)
        if status:
            log.warning(f"{name} failed: {folder.why_unfinished(name)}")

    with ThreadPoolExecutor(count) as pool:  # After Ctrl-C, `map` starts no more, and those that are running save.
        list(pool.map(run, range(1, len(names) + 1), names))


def _submit(folder: ExperimentFolder, names: list[str], options: list[str]) -> None:
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs sbatch, which is not on the PATH.")
    own = Path("slurm", "experiment.sbatch")  # One that `facetrain init` copied here has the user's site.sh beside it.
    script = (own if own.is_file() else config.TEMPLATES / own).resolve()

    def sbatch(how: list[str], log_name: str, *arguments: str) -> str:
        output = f"--output={str(folder.path / 'logs').replace('%', '%%')}/{log_name}"
        command = ["sbatch", "--parsable", output, *options, *how, str(script), str(folder.path), *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"sbatch refused the job: {done.stderr.strip()}")
        return done.stdout.strip().partition(";")[0]

    array = sbatch([f"--array=0-{len(names) - 1}"], "slurm-%A_%a.log", *names)
    report = sbatch([f"--dependency=afterany:{array}", "--nodes=1"], "report.log")
    print(f"Submitted {len(names)} runs as job {array}. Job {report} then writes {folder.path / 'report.html'}")
