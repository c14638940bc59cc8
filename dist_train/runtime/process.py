"""Borrowing the caller's process for a call of the library, and leaving it as it was. Nothing here imports torch."""

import functools
import gc
import logging
import multiprocessing
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from shards.common.progress import ConsoleHandler, log
from shards.common.workers import keep_freed_memory, release_freed_memory
from shards.errors import wrong_paths_as_input_errors

# The variables that we or our libraries set. Any other that changes during a call was changed by the user.
_LIBRARY_VARIABLES = re.compile(
    r"(ACCELERATE|CROSS|CUDA|DALI|DEEPSPEED|DS|KMP|_?MLFLOW|MKL|NCCL|OMP|OPENCV|ORT|PYTORCH|QT|TF|TORCH\w*|TRITON|WANDB)_.*"
    r"|LD_LIBRARY_PATH|LOCAL_SIZE"
)
_Scope = Callable[[], AbstractContextManager[Any]]
_is_command_line = False


def claim_for_command_line() -> None:
    """Say that this process runs one command and nothing else, so that it may be ended from any thread."""
    global _is_command_line
    _is_command_line = True


def is_command_line() -> bool:
    return _is_command_line


@contextmanager
def importing_torch() -> Iterator[None]:
    """On the command line, keep the garbage collector away from the modules that are imported within.

    They never become garbage, and scanning them, as they are made and again at the exit, takes a second or two.
    """
    if not _is_command_line:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def is_main_process() -> bool:
    """False on every rank of a launched job but the first."""
    return os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get("RANK", "0") == "0"


def shared_by_threads(scope: _Scope) -> _Scope:
    """Share a context manager that restores global state: the first thread in saves, and the last out restores."""
    lock = threading.Lock()
    entered = ExitStack()
    users = 0

    @contextmanager
    @functools.wraps(scope)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(scope())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return shared


@shared_by_threads
@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Speed work on a CPU up. A caller's process gets the memory back at the end."""
    keep_freed_memory()
    try:
        yield
    finally:
        if not _is_command_line:
            release_freed_memory()


def _library_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _LIBRARY_VARIABLES.fullmatch(name)}


@shared_by_threads
@contextmanager
def restoring_environment() -> Iterator[None]:
    """Undo what libraries do to the environment. Some set variables merely by being imported."""
    before = _library_variables()
    start_method = multiprocessing.get_start_method(allow_none=True)  # Making a lock of multiprocessing's fixes it.
    try:
        yield
    finally:
        for name in _library_variables().keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
        multiprocessing.set_start_method(start_method, force=True)


class _HandlerBesideUsers(ConsoleHandler):
    """Shows our INFO lines, but leaves warnings to the handlers that the user has given the root logger, if any."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO and logging.root.handlers:
            logging.root.handle(record)
        else:
            super().emit(record)


@contextmanager
def logging_through(handler: logging.Handler) -> Iterator[None]:
    """Send our log to `handler` alone. It gets INFO lines too, unless the user has given our logger a level."""
    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


@shared_by_threads
def _logging_to_console() -> AbstractContextManager[None]:
    """Show our INFO lines on standard error, unless the caller has set logging up to take them."""
    is_set_up = log.handlers or (log.hasHandlers() and log.isEnabledFor(logging.INFO))
    return nullcontext() if is_set_up else logging_through(_HandlerBesideUsers())


@contextmanager
def library_call() -> Iterator[None]:
    """What every public function runs in. Use it as a decorator."""
    with restoring_environment(), _logging_to_console(), wrong_paths_as_input_errors():
        yield
