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

from dist_train.cluster import allocation
from dist_train.cluster.allocation import ask
from dist_train.runtime.mailbox import MAILBOX, SAVED, STOP, STOPPED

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
    if layout[0].gpus and (cpus := allocation.cpus_per_rank(layout)) < FEW_CPUS:
        say(f"Each GPU has {cpus or 'under one'} CPU(s), which may not keep it fed. Ask for --cpus-per-gpu 8.")
    srun = ["srun", *allocation.srun_options(layout), "--kill-on-bad-exit=1", "--export=ALL"]
    rank = ["bash", "-c", _AS_RANK, "rank", sys.executable, "-m", "dist_train", *arguments]
    return subprocess.Popen([*srun, *rank], env=environment)


def run_ranks(arguments: Sequence[str]) -> int:
    warned: list[float] = []
    with tempfile.TemporaryDirectory(prefix="facetrain-job-") as folder:
        mailbox = Path(folder)

        def warn(*_: object) -> None:
            warned.append(time.monotonic())
            (mailbox / STOP).touch()

        signal.signal(signal.SIGUSR1, warn)
        signal.signal(signal.SIGTERM, warn)
        ranks = start_ranks(arguments, mailbox)
        while ranks.poll() is None:
            time.sleep(0.1)
            if warned and time.monotonic() - warned[0] > GRACE_SECONDS and (mailbox / SAVED).exists():
                ranks.terminate()  # Caught in a long validation. It will be done again from the last checkpoint.
                ranks.wait()
        # Only a start that saved something is worth repeating, so a job that fails cannot loop.
        interrupted = (mailbox / STOPPED).exists() or (warned and (mailbox / SAVED).exists())
    env = os.environ  # An array's last task has the number of the whole array, so tasks go by their full names.
    job = (
        f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        if "SLURM_ARRAY_JOB_ID" in env
        else env["SLURM_JOB_ID"]
    )
    # A job that was cancelled, or that SLURM is already requeueing, is no longer RUNNING.
    if ranks.returncode and interrupted and ask("squeue", "--noheader", "--jobs", job, "--format=%T") == "RUNNING":
        say("Requeueing.")
        ask("scontrol", "requeue", job)
    return ranks.returncode if ranks.returncode >= 0 else 1


def build_part(flags: Sequence[str]) -> int:
    """One task of an array builds one part. Whichever finds that all are done merges them."""
    from dist_train.cli import main, parser
    from shards.build.spool import Part

    task, first, step, count = (
        int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", 1)) for name in ("ID", "MIN", "STEP", "COUNT")
    )
    command = ["shards", "build", *flags, "--part", f"{(task - first) // step}/{count}"]
    asked = parser().parse_args(command)
    status = main(command)
    if not status and sum(bool(part.note("done")) for part in Part.all_in(asked.out)) == count:
        limits = ["--workers", str(asked.workers), "--max-rejected", str(asked.max_rejected)]
        status = main(["shards", "merge", str(asked.out), *limits])
    return status


def experiment_part(folder: str, *names: str) -> int:
    """One task of an array does one run. The job that follows the array, and is given no names, writes the report."""
    if names:
        return run_ranks(["experiment-run", folder, names[int(os.environ["SLURM_ARRAY_TASK_ID"])]])
    from dist_train.cli import main

    return main(["report", folder])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", *flags]:
            sys.exit(build_part(flags))
        case ["experiment", *given]:
            sys.exit(experiment_part(*given))
        case command:
            sys.exit(run_ranks(command))
