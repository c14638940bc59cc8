"""A pool of worker processes that neither hangs when one dies nor outlives its parent."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import connection
from typing import Any

from shards.errors import FacetrainError

CORES = "FACETRAIN_CORES"  # Caps the cores of a process that shares the machine with others.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def cores() -> int:
    """The cores that this process may use, which under SLURM is fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get(CORES, allowed)))


def cores_of_rank() -> int:
    """This process's share of those, where several ranks run on the machine."""
    share = cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, min(share, int(os.environ.get("SLURM_CPUS_PER_TASK", share))))


def keep_freed_memory() -> None:
    """By default glibc hands large buffers back to the system, and up to half of our time goes on faulting them in."""
    _set_malloc_thresholds(mmap=1 << 30, trim=(1 << 31) - 1)


def release_freed_memory() -> None:
    """Undo `keep_freed_memory`. These are the thresholds that glibc reaches by itself with large buffers."""
    _set_malloc_thresholds(mmap=32 << 20, trim=64 << 20)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _set_malloc_thresholds(*, mmap: int, trim: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, mmap)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, trim)


class _PandasHider:
    """Makes `import pandas` fail as it does where pandas is not installed."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def do_without_pandas() -> None:
    """Keep Arrow from importing pandas, which takes a quarter of a second. This is only for a process of our own."""
    sys.meta_path.insert(0, _PandasHider())


def ordered_map[A, R](pool: Executor, work: Callable[[A], R], tasks: Iterable[A], ahead: int) -> Iterator[R]:
    """Like `pool.map`, but with at most `ahead` tasks in memory beside the one being handed over."""
    running: deque[Future[R]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


@contextmanager
def process_pool(count: int) -> Iterator[Executor]:
    """A pool of `count` processes that are already running. One that dies raises an error."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(count, context, initializer=_start_worker)
    try:
        # The first task makes the pool fork. That must come before there are locks or label tables to inherit.
        pool.submit(os.getpid).result()
        if context.get_start_method() == "fork":
            _end_workers_together(pool)
        yield pool
    except BrokenProcessPool:
        raise FacetrainError(
            "A worker process died, perhaps for lack of memory. Finished work is kept: "
            "run the same command again, with fewer --workers if it recurs."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _end_workers_together(pool: Any) -> None:
    """The pool would wait for ever for the rest of a killed worker's answer, as long as anyone could still write it."""
    workers = list(pool._processes.values())

    def kill_all_once_one_ends() -> None:
        connection.wait([worker.sentinel for worker in workers])
        for worker in workers:
            worker.kill()

    pool._result_queue._writer.close()
    threading.Thread(target=kill_all_once_one_ends, daemon=True).start()


def _start_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    keep_freed_memory()
    do_without_pandas()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
