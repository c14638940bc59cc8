"""What SLURM granted this job, and how srun is to lay ranks out over it."""

import os
import re
import subprocess
from functools import cache
from typing import NamedTuple

# sbatch sets these from the job's options, or passes them on from the job in which it was typed. A step that inherited
# them would get too few tasks, clash with our --cpus-per-task, or hide a node's other GPUs from each rank.
_REQUESTS = re.compile(
    r"SLURM_(NPROCS|NTASKS.*|GPUS(_PER_.*)?|CPUS_PER_(GPU|TASK)|TRES_.*|GPU_BIND|HINT|THREADS_PER_CORE|DISTRIBUTION)"
    r"|SRUN_CPUS_PER_TASK"
)
_DESCRIBE_NODE = 'echo "node $SLURM_NODEID $SLURMD_NODENAME ${SLURM_GPUS_ON_NODE:-0}"'


class Node(NamedTuple):
    """One node of the job."""

    name: str
    cpus: int
    gpus: int
    ranks: int


def ask(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=step_environment()).stdout.strip()


def step_environment() -> dict[str, str]:
    """With this, a step gets all of the job's GPUs, however they were asked for."""
    return {name: value for name, value in os.environ.items() if not _REQUESTS.fullmatch(name)}


@cache
def _job() -> str:
    return ask("scontrol", "show", "job", os.environ["SLURM_JOB_ID"])


def _tasks() -> int:
    """How many the job asked for. SLURM_NTASKS may be another job's."""
    return int(next(iter(re.findall(r"NumTasks=(\d+)", _job())), 1))


def _all_gpus() -> list[str]:
    """A step inherits --gpus-per-task from its job, and with other tasks would get too few GPUs or ask for too many."""
    per_task = re.search(r"TresPerTask=\S*gpu\S*?[:=](\d+)(?:,|\s|$)", _job())
    return [f"--gpus={int(per_task[1]) * _tasks()}"] if per_task else []


def nodes() -> list[Node]:
    """A rank for each GPU. A job with none has a rank for each of its tasks, which by default is one a node."""
    count = int(os.environ["SLURM_JOB_NUM_NODES"])
    one_each = [f"--nodes={count}", f"--ntasks={count}", *_all_gpus(), "--export=ALL"]
    said = ask("srun", *one_each, "sh", "-c", _DESCRIBE_NODE)
    found = sorted(re.findall(r"^node (\d+) (\S+) (\d+)$", said, re.MULTILINE), key=lambda each: int(each[0]))
    names, gpus = [name for _, name, _ in found], [int(gpus) for _, _, gpus in found]
    if any(gpus):
        ranks = gpus
    else:
        tasks = max(count, _tasks())
        ranks = [len(range(place, tasks, count)) for place in range(count)]
    return [node for node in map(Node, names, _cpus_by_node(), gpus, ranks) if node.ranks]


def _cpus_by_node() -> list[int]:
    """SLURM writes 16, 16, 8 as `16(x2),8`."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    return [int(cpus) for cpus, repeats in groups for _ in range(int(repeats or 1))]


def cpus_per_rank(layout: list[Node]) -> int:
    """0 if some node has fewer CPUs than ranks."""
    return min(node.cpus // node.ranks for node in layout)


def srun_options(layout: list[Node]) -> list[str]:
    hosts = [node.name for node in layout for _ in range(node.ranks)]
    cpus = cpus_per_rank(layout)
    options = [f"--ntasks={len(hosts)}", "--distribution=arbitrary", f"--nodelist={','.join(hosts)}", "--cpu-bind=none"]
    options += _all_gpus()
    return [*options, f"--cpus-per-task={cpus}"] if cpus else [*options, "--cpus-per-task=1", "--overcommit"]
