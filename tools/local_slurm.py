"""A two-node SLURM cluster on loopback, from Debian's slurmctld, slurmd, slurm-client and munge.

    eval "$(python -m tools.local_slurm start DIR)"    # prints the SLURM_CONF to export
    python -m tools.local_slurm stop DIR

It runs as the calling user, with its own key, and keeps everything in DIR. Each node declares two cores of two
threads, and two H100s that are not there, so that requests can be tried. A job that is granted those must ask for the
CPU, with ACCELERATE_USE_CPU=true.
"""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

NODES = ("n1", "n2")
PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
CONFIG = """\
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={dir}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/%n
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/%n.pid
SlurmctldLogFile={dir}/slurmctld.log
SlurmdLogFile={dir}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
ReturnToService=2
KillWait=15
NodeName=DEFAULT CPUs=4 Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 Gres=gpu:h100:2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=main Nodes=n1,n2 Default=YES PriorityTier=1 GraceTime=30
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
"""


def installed() -> bool:
    return all(shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "sbatch"))


def environment(folder: Path) -> dict[str, str]:
    return {"SLURM_CONF": str(folder / "slurm.conf")}


def _run(folder: Path, *command: object, check: bool = True) -> str:
    env = {**os.environ, **environment(folder), "PATH": PATH}
    return subprocess.run(list(map(str, command)), env=env, check=check, stdout=subprocess.PIPE, text=True).stdout


def start(folder: Path) -> None:
    for name in ("state", *NODES):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIG.format(dir=folder, ports=ports, host=host, user=getpass.getuser()))
    (folder / "gres.conf").write_text("Name=gpu Type=h100 File=/dev/zero\nName=gpu Type=h100 File=/dev/full\n")
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    places = {"key-file": "key", "socket": "socket", "pid-file": "pid", "log-file": "log", "seed-file": "seed"}
    _run(folder, "munged", "--force", *(f"--{flag}={folder}/munge.{kind}" for flag, kind in places.items()))
    _run(folder, "slurmctld", "-c")
    for node in NODES:
        _run(folder, "slurmd", "-c", "-N", node)
    for _ in range(150):
        if _run(folder, "sinfo", "-h", "-N", "-p", "main", "-o", "%T", check=False).split() == ["idle"] * len(NODES):
            return
        time.sleep(0.2)
    stop(folder)
    sys.exit(f"The nodes did not come up. See the logs in {folder}.")


def stop(folder: Path) -> None:
    _run(folder, "scancel", "--user", getpass.getuser(), check=False)
    for _ in range(100):
        if not _run(folder, "squeue", "-h", check=False):
            break
        time.sleep(0.2)
    for name in (*NODES, "slurmctld", "munge"):
        with contextlib.suppress(FileNotFoundError, psutil.Error):
            daemon = psutil.Process(int((folder / f"{name}.pid").read_text()))
            if daemon.name() in ("slurmd", "slurmctld", "munged"):
                daemon.terminate()
                daemon.wait(5)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("start", "stop"):
        sys.exit(__doc__)
    where = Path(sys.argv[2]).resolve()
    if sys.argv[1] == "stop":
        stop(where)
    else:
        start(where)
        print(f"export SLURM_CONF={shlex.quote(environment(where)['SLURM_CONF'])}")
