"""Real processes that start with torch already imported. Importing it takes far longer than a tiny run does.

A job is forked from a server that has done the imports. If it is `accelerate launch`, that forks its ranks in turn.
The tests of SLURM, the wheel, the README and the API start fresh interpreters, as users do.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler

multiprocessing.set_forkserver_preload([__name__, "accelerate.commands.launch", "dist_train.pipelines.train"])
LAUNCHERS_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


class Forked:
    """What `subprocess.Popen` would be for `python ARGUMENTS`, in a session of its own."""

    def __init__(self, arguments, env, cwd=".", log=None, method="forkserver"):
        context = multiprocessing.get_context(method)
        self._process = context.Process(target=_become, args=(arguments, env, cwd, log), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _become(arguments, env, cwd, log):
    multiprocessing.current_process().daemon = False  # Or it could have no children.
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in LAUNCHERS_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    if log:
        with open(log, "ab") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
    SubprocessHandler._popen = _fork_rank

    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


def _fork_rank(_, command, env):
    """The launcher's command is `python -u ARGUMENTS`."""
    return Forked(list(command[2:]), env, method="fork")
