"""Loader processes, which do the work on each sample so that it never holds the training process's GIL.

They are plain subprocesses. A fork is unsafe once CUDA or threads have started, and `multiprocessing`'s other ways
would run the user's script again in each. It imports no torch.
"""

import mmap
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.storage.jpegs import Jpegs, ShardFiles
from shards.common.progress import log
from shards.common.workers import keep_freed_memory
from shards.errors import FacetrainError

MAX_PROCESSES = 16
START_AFTER = 2.0  # seconds of work in threads; a smaller job would not repay starting processes
Fill = Callable[..., None]  # Takes an array to fill, a batch's JPEGs and further arguments.


class LoaderProcesses:
    """Fills batches in the calling thread until its processes are up, and in those afterwards, with the same result."""

    def __init__(self, files: ShardFiles, count: int, *, at_once: bool = False) -> None:
        self._files, self._count = files, min(count, MAX_PROCESSES)
        self._idle = queue.SimpleQueue[_Process]()
        self._starting = threading.Lock()
        self._seconds_in_threads = 0.0
        self._tried = self.running = False
        if at_once:
            self.start()

    def start(self) -> None:
        """Start the processes, unless that has been done or is being done."""
        with self._starting:
            if self._tried:
                return
            self._tried = True
        try:
            processes = [_Process(self._files) for _ in range(self._count)]
            for process in processes:
                process.wait_until_ready()
                self._idle.put(process)
            self.running = True
        except (OSError, EOFError) as error:
            log.warning(f"Loading in threads, which is slower, since no loader process would start: {error!r}")

    def fill(self, out: NDArray[np.uint8], function: Fill, jpegs: Jpegs, *arguments: Any) -> None:
        """Read the JPEGs, and call `function(out, contents, *arguments)`. Any thread may do this."""
        if self.running:
            process = self._idle.get()
            try:
                process.fill(out, function, jpegs, arguments)
            finally:
                self._idle.put(process)
            return
        began = time.perf_counter()
        function(out, jpegs.read(self._files), *arguments)
        self._seconds_in_threads += time.perf_counter() - began
        if self._seconds_in_threads > START_AFTER:
            self.start()


class _SharedMemory:
    """Memory that two processes see, which grows as needed. It takes no room in /dev/shm, which is often small."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("facetrain-batch")
        elif descriptor is None:
            descriptor, path = tempfile.mkstemp()
            os.unlink(path)
        self.descriptor = descriptor
        self._bytes = np.empty(0, np.uint8)
        weakref.finalize(self, os.close, descriptor)

    def array(self, shape: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        if size > len(self._bytes):
            if size > os.fstat(self.descriptor).st_size:  # The other process may have mapped more than this one.
                os.ftruncate(self.descriptor, size)
            self._bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)
        return self._bytes[:size].reshape(shape)


class _Process:
    """One loader process. It ends when this object is dropped, or when its owner dies."""

    def __init__(self, files: ShardFiles) -> None:
        self._memory = _SharedMemory()
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        environment = {name: value for name, value in os.environ.items() if name != "RANK"}
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        inherited = [theirs.fileno(), self._memory.descriptor]
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=inherited if files.folder is None else [*inherited, files.folder],
                start_new_session=True,  # Ctrl-C is for the trainer, which still needs batches to reach its last step.
            )
        weakref.finalize(self, _end, child)
        self._files = files

    def wait_until_ready(self) -> None:
        self._connection.send(self._files)
        self._connection.recv()

    def fill(self, out: NDArray[np.uint8], function: Fill, jpegs: Jpegs, arguments: tuple[Any, ...]) -> None:
        try:
            self._connection.send((out.shape, out.size, function, jpegs, arguments))
            error = self._connection.recv()
        except (OSError, EOFError):
            raise FacetrainError(
                "A loader process died, perhaps for lack of memory. The same command carries on; "
                "lower --workers if it recurs."
            ) from None
        if error:
            raise error
        np.copyto(out, self._memory.array(out.shape, out.size))  # NumPy lets go of the GIL for this.


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    try:
        child.wait(1)
    except subprocess.TimeoutExpired:
        log.debug("A loader process is held by a file system that does not answer.")


def _serve(connection: Connection, memory: _SharedMemory) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):  # SLURM sends these to every process of a job.
        signal.signal(number, signal.SIG_IGN)
    import dist_train.data.decode.pixels  # noqa: F401  # Now, so that the first batch does not wait for OpenCV.

    keep_freed_memory()
    files = connection.recv()
    connection.send("ready")
    while True:
        shape, size, function, jpegs, arguments = connection.recv()
        try:
            function(memory.array(shape, size), jpegs.read(files), *arguments)
        except Exception as error:
            connection.send(error)
        else:
            connection.send(None)


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])), _SharedMemory(int(sys.argv[2])))
    except (EOFError, ConnectionError):
        sys.exit()
