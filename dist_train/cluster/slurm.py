"""What the scripts in slurm/ run: `python -m dist_train.cluster.slurm train|evaluate|build|experiment FLAGS`.

Each rank is a task of its own, with no launcher in between, since `accelerate launch` dies of SLURM's warning and
gives its workers only seconds after SIGTERM.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dist_train.cluster import allocation
from dist_train.cluster.allocation import ask
from dist_train.runtime.mailbox import MAILBOX, SAVED, STOP, STOPPED

FACETRAIN = [sys.executable, "-m", "dist_train"]
GRACE_SECONDS = 240  # The scripts ask to be warned 300 s before the time limit.
FEW_CPUS = 4  # For each GPU. With fewer, the loader and the training thread slow each other down.
_AS_RANK = """
sizes=($FACETRAIN_RANKS_BY_NODE)
export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID
export WORLD_SIZE=$SLURM_STEP_NUM_TASKS LOCAL_WORLD_SIZE=${sizes[$SLURM_NODEID]}
exec "$@"
"""


def say(message: str) -> None:
    print(f"[job {os.environ['SLURM_JOB_ID']}] {message}", file=sys.stderr, flush=True)


def start_ranks(arguments: Sequence[str], mailbox: Path) -> "subprocess.Popen[bytes]":
    """Start one `srun`, with a task for each rank."""
    layout = allocation.nodes()
    # A node's name need not resolve. This process is on the first node, so it can find a port that is free there.
    address = re.findall(r"NodeAddr=(\S+)", ask("scontrol", "show", "node", layout[0].name))[0]
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    environment = allocation.step_environment() | {
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "FACETRAIN_RANKS_BY_NODE": " ".join(str(node.ranks) for node in layout),
        MAILBOX: str(mailbox),
    }
    start = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
    say(f"{sum(node.ranks for node in layout)} rank(s) on {len(layout)} node(s); this is start number {start}.")
    cpus = allocation.cpus_per_rank(layout)
    if layout[0].gpus and cpus < FEW_CPUS:
        say(f"Each GPU has {cpus or 'under one'} CPU(s), which may not keep it fed. Ask for --cpus-per-gpu 8.")
    srun = ["srun", *allocation.srun_options(layout), "--kill-on-bad-exit=1", "--export=ALL"]
    rank = ["bash", "-c", _AS_RANK, "rank", *FACETRAIN, *arguments]
    return subprocess.Popen([*srun, *rank], env=environment)


def run_ranks(arguments: Sequence[str]) -> int:
    """Run `facetrain ARGUMENTS` on all ranks, and requeue the job if it was stopped with work still to do."""
    with tempfile.TemporaryDirectory(prefix="facetrain-job-") as folder:
        status, is_worth_repeating = _supervise(arguments, Path(folder))
    # A job that was cancelled, or that SLURM is already requeueing, is no longer RUNNING.
    if status and is_worth_repeating and ask("squeue", "--noheader", "--jobs", _job_name(), "--format=%T") == "RUNNING":
        say("Requeueing.")
        ask("scontrol", "requeue", _job_name())
    return status if status >= 0 else 1


def _supervise(arguments: Sequence[str], mailbox: Path) -> tuple[int, bool]:
    """Pass SLURM's warning on to the ranks. Return their status, and whether starting again would get somewhere."""
    warned_at: list[float] = []

    def on_warning(*_: object) -> None:
        warned_at.append(time.monotonic())
        (mailbox / STOP).touch()

    signal.signal(signal.SIGUSR1, on_warning)
    signal.signal(signal.SIGTERM, on_warning)
    ranks = start_ranks(arguments, mailbox)
    while ranks.poll() is None:
        time.sleep(0.1)
        is_out_of_time = warned_at and time.monotonic() - warned_at[0] > GRACE_SECONDS
        if is_out_of_time and (mailbox / SAVED).exists():
            ranks.terminate()  # Caught in a long validation. It will be done again from the last checkpoint.
            ranks.wait()
    # Only a start that saved something is worth repeating, so a job that fails cannot loop.
    has_saved_before_the_limit = bool(warned_at) and (mailbox / SAVED).exists()
    return ranks.returncode, (mailbox / STOPPED).exists() or has_saved_before_the_limit


def _job_name() -> str:
    """An array's last task has the number of the whole array, so tasks go by their full names."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def _part_of_array() -> str:
    """This task's share of a build, as --part takes it. A job that is no array does all of it."""

    def of_array(name: str) -> int:
        return int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", 1))

    number = (of_array("ID") - of_array("MIN")) // of_array("STEP")
    return f"{number}/{of_array('COUNT')}"


def _become(*arguments: str) -> NoReturn:
    """Replace this process with `facetrain ARGUMENTS`."""
    os.execv(sys.executable, [*FACETRAIN, *arguments])


def main(words: list[str]) -> int:
    match words:
        case ["build", *flags]:  # Each task of an array builds one part, and the last to end merges them.
            _become("shards", "build", *flags, "--part", _part_of_array(), "--merge-if-last")
        case ["experiment", folder]:  # The job that follows an experiment's array.
            _become("report", folder)
        case ["experiment", folder, *names]:
            return run_ranks(["experiment-run", folder, names[int(os.environ["SLURM_ARRAY_TASK_ID"])]])
        case _:
            return run_ranks(words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
