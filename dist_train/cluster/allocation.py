"""What SLURM granted this job, and how srun is to lay ranks out over it."""

import os
import re
import subprocess
from functools import cache
from typing import NamedTuple

# sbatch sets these from the job's options, or passes them on from the job in which it was typed. A step that inherited
# them would get too few tasks, clash with our --cpus-per-task, or hide a node's other GPUs from each rank.
_REQUEST_VARIABLES = re.compile(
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
    """Run a SLURM command in the `step_environment`, and return its output."""
    result = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=step_environment())
    return result.stdout.strip()


def step_environment() -> dict[str, str]:
    """Return an environment in which a step gets all of the job's GPUs, however they were asked for."""
    return {name: value for name, value in os.environ.items() if not _REQUEST_VARIABLES.fullmatch(name)}


@cache
def _job_description() -> str:
    return ask("scontrol", "show", "job", os.environ["SLURM_JOB_ID"])


def _requested_tasks() -> int:
    """Return how many tasks the job asked for. SLURM_NTASKS will not do, since it may be another job's."""
    tasks = re.search(r"NumTasks=(\d+)", _job_description())
    return int(tasks[1]) if tasks else 1


def _all_gpus_options() -> list[str]:
    """Return the options, if any are needed, with which srun asks for all of the job's GPUs.

    A step inherits --gpus-per-task from its job, and with other tasks would get too few GPUs or ask for too many.
    """
    gpus_per_task = re.search(r"TresPerTask=\S*gpu\S*?[:=](\d+)(?:,|\s|$)", _job_description())
    if not gpus_per_task:
        return []
    return [f"--gpus={int(gpus_per_task[1]) * _requested_tasks()}"]


def nodes() -> list[Node]:
    """Return the nodes of this job that get a rank.

    There is a rank for each GPU. A job with none has a rank for each of its tasks, which by default is one a node.
    """
    node_count = int(os.environ["SLURM_JOB_NUM_NODES"])
    names, gpus = _probe_nodes(node_count)
    if any(gpus):
        ranks = gpus
    else:
        tasks = max(node_count, _requested_tasks())
        ranks = [len(range(index, tasks, node_count)) for index in range(node_count)]  # They are dealt in turn.
    all_nodes = map(Node, names, _cpus_by_node(), gpus, ranks)
    return [node for node in all_nodes if node.ranks]


def _probe_nodes(node_count: int) -> tuple[list[str], list[int]]:
    """Run a task on each node, and return the nodes' names and their numbers of GPUs, in SLURM's order."""
    one_task_each = [f"--nodes={node_count}", f"--ntasks={node_count}", *_all_gpus_options(), "--export=ALL"]
    output = ask("srun", *one_task_each, "sh", "-c", _DESCRIBE_NODE)
    answers = re.findall(r"^node (\d+) (\S+) (\d+)$", output, re.MULTILINE)
    answers.sort(key=lambda answer: int(answer[0]))
    names = [name for _, name, _ in answers]
    gpus = [int(count) for _, _, count in answers]
    return names, gpus


def _cpus_by_node() -> list[int]:
    """Return each node's number of CPUs. SLURM writes 16, 16, 8 as `16(x2),8`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    return [int(cpus) for cpus, repeats in runs for _ in range(int(repeats or 1))]


def cpus_per_rank(layout: list[Node]) -> int:
    """Return how many CPUs every rank can have, which is 0 if some node has fewer CPUs than ranks."""
    return min(node.cpus // node.ranks for node in layout)


def srun_options(layout: list[Node]) -> list[str]:
    """Return the options with which srun starts each node's ranks on it."""
    hosts = [node.name for node in layout for _ in range(node.ranks)]
    options = [f"--ntasks={len(hosts)}", "--distribution=arbitrary", f"--nodelist={','.join(hosts)}", "--cpu-bind=none"]
    options += _all_gpus_options()
    cpus = cpus_per_rank(layout)
    if cpus:
        options.append(f"--cpus-per-task={cpus}")
    else:
        options += ["--cpus-per-task=1", "--overcommit"]
    return options
