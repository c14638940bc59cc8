"""Starting the CPU ranks that `accelerate launch --num_processes N` was asked for, and did not start.

With `--cpu`, or on a machine with no GPU, it starts one process unless MPI is there, and leaves no word of N but on its
own command line.
"""

import os
import sys
from collections.abc import Sequence

from shards.errors import InputError


def _processes_asked_for() -> int:
    """1 unless this is the lone child of an `accelerate launch` that was asked for more."""
    if "RANK" in os.environ or not {"MASTER_ADDR", "ACCELERATE_USE_CPU"} <= os.environ.keys():
        return 1
    import psutil
    from accelerate.commands.config.config_args import default_config_file, load_config_from_file
    from accelerate.commands.launch import launch_command_parser

    words = psutil.Process(os.getppid()).cmdline()
    launch_position = next((position for position, word in enumerate(words) if word.endswith("launch")), None)
    if launch_position is None:
        return 1
    given = launch_command_parser().parse_args(words[launch_position + 1 :])
    if (given.num_machines or 1) > 1:
        raise InputError(
            "`accelerate launch --cpu` cannot join machines. Use --config_file launch/cpu.yaml, or sbatch."
        )
    if given.num_processes is None and (given.config_file or os.path.isfile(default_config_file)):
        return int(load_config_from_file(given.config_file).num_processes)
    return given.num_processes or 1


def become_the_ranks_asked_for(arguments: Sequence[str]) -> None:
    """If there should be several, replace this process with a launcher of `facetrain ARGUMENTS`."""
    count = _processes_asked_for()
    if count > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        os.execv(
            sys.executable, [sys.executable, *launcher, f"--nproc-per-node={count}", "-m", "dist_train", *arguments]
        )
