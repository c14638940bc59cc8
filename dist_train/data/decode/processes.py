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
        """The `count` processes start `at_once`, or else when threads have done enough work to make them worth it."""
        self.running = False
        self._files = files
        self._count = min(count, MAX_PROCESSES)
        self._idle = queue.SimpleQueue[_Process]()
        self._start_lock = threading.Lock()
        self._start_attempted = False
        self._seconds_in_threads = 0.0
        if at_once:
            self.start()

    def start(self) -> None:
        """Start the processes, unless that has been done or is being done."""
        with self._start_lock:
            if self._start_attempted:
                return
            self._start_attempted = True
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
            self._fill_in_process(out, function, jpegs, arguments)
        else:
            self._fill_in_thread(out, function, jpegs, arguments)

    def _fill_in_process(
        self, out: NDArray[np.uint8], function: Fill, jpegs: Jpegs, arguments: tuple[Any, ...]
    ) -> None:
        process = self._idle.get()
        try:
            process.fill(out, function, jpegs, arguments)
        finally:
            self._idle.put(process)

    def _fill_in_thread(self, out: NDArray[np.uint8], function: Fill, jpegs: Jpegs, arguments: tuple[Any, ...]) -> None:
        began = time.perf_counter()
        function(out, jpegs.read(self._files), *arguments)
        self._seconds_in_threads += time.perf_counter() - began
        if self._seconds_in_threads > START_AFTER:
            self.start()


class _SharedMemory:
    """Memory that two processes see, which grows as needed. It takes no room in /dev/shm, which is often small."""

    def __init__(self, descriptor: int | None = None) -> None:
        """Create the memory, or attach to the other process's by its `descriptor`."""
        self.descriptor = _anonymous_file() if descriptor is None else descriptor
        self._bytes = np.empty(0, np.uint8)
        weakref.finalize(self, os.close, self.descriptor)

    def array(self, shape: tuple[int, ...], size: int) -> NDArray[np.uint8]:
        """Return the first `size` bytes as an array of that `shape`."""
        if size > len(self._bytes):
            if size > os.fstat(self.descriptor).st_size:  # The other process may have mapped more than this one.
                os.ftruncate(self.descriptor, size)
            self._bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)
        return self._bytes[:size].reshape(shape)


def _anonymous_file() -> int:
    """Open a file that has no name, in memory where the system can do that, and return its descriptor."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("facetrain-batch")
    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


class _Process:
    """One loader process. It ends when this object is dropped, or when its owner dies."""

    def __init__(self, files: ShardFiles) -> None:
        self._files = files
        self._memory = _SharedMemory()
        parent_socket, child_socket = socket.socketpair()
        self._connection = Connection(parent_socket.detach())
        environment = {name: value for name, value in os.environ.items() if name != "RANK"}
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        descriptors = [child_socket.fileno(), self._memory.descriptor]
        command = [sys.executable, "-P", "-m", __name__, *map(str, descriptors)]
        if files.folder is not None:
            descriptors.append(files.folder)
        with child_socket:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the trainer, which still needs batches to reach its last step.
            )
        weakref.finalize(self, _kill, child)

    def wait_until_ready(self) -> None:
        """Send the process the files to read from, and wait for its answer."""
        self._connection.send(self._files)
        self._connection.recv()

    def fill(self, out: NDArray[np.uint8], function: Fill, jpegs: Jpegs, arguments: tuple[Any, ...]) -> None:
        """Have the process fill the shared memory, and copy that to `out`. Its errors are raised here."""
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


def _kill(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    try:
        child.wait(1)
    except subprocess.TimeoutExpired:
        log.debug("A loader process is held by a file system that does not answer.")


def _serve(connection: Connection, memory: _SharedMemory) -> None:
    """Run a loader process: fill the shared memory for each request, and answer with None or with the error."""
    for signal_number in (signal.SIGTERM, signal.SIGUSR1):  # SLURM sends these to every process of a job.
        signal.signal(signal_number, signal.SIG_IGN)
    import cv2

    import dist_train.data.decode.pixels  # noqa: F401  # Now, so that the first batch does not wait for it.

    cv2.setNumThreads(1)  # There is a batch for each core; OpenCV's own threads would only get in their way.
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
    socket_descriptor, memory_descriptor = map(int, sys.argv[1:])
    try:
        _serve(Connection(socket_descriptor), _SharedMemory(memory_descriptor))
    except (EOFError, ConnectionError):  # The owner has gone.
        sys.exit()
