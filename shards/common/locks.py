"""Locks that keep out other processes on any node, and that never outlive their holder for long.

A POSIX lock does that on local disks, GPFS, NFS and Lustre; `flock` would stop at the node on GPFS. Mounts such as
Lustre's `localflock` keep POSIX locks within the node too, so the holder also takes a lease: a file that it creates
exclusively and keeps rewriting.
"""

import errno
import fcntl
import itertools
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path

from shards.common.files import PARTIAL
from shards.common.progress import log
from shards.common.waiting import Patience
from shards.errors import InputError

RENEW_EVERY = 2.0  # seconds
RENEWALS_MISSED = 15  # After so many, a lease is taken to be that of a dead process.
_HAS_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_held_here: set[Path] = set()  # A POSIX lock does not keep out the other threads of its process.
_held_here_guard = threading.Lock()


class Taken(InputError):
    """Another process holds the lock."""


class _Posix(Enum):
    HELD = auto()
    TAKEN = auto()  # By someone else.
    UNSUPPORTED = auto()  # The lease must then do alone.


@contextmanager
def claim(lock: Path, what: str, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock for the block. If another process has it, raise `Taken` or `wait` for it."""
    refusal = Taken(f"Another process is working on {what}. Wait for it, or choose another --out.")
    patience = Patience()
    for ticks in itertools.count(1):
        with ExitStack() as held:
            state = held.enter_context(_posix_lock(lock))
            if state is not _Posix.TAKEN and held.enter_context(_lease(lock, what, state is _Posix.HELD)):
                yield
                return
        if not wait:
            raise refusal
        if patience.is_notice_due(ticks):
            log.info(f"Waiting for another process, which is working on {what}.")
        time.sleep(patience.tick)


@contextmanager
def _posix_lock(path: Path) -> Iterator[_Posix]:
    """The system drops it when its holder dies."""
    path = path.resolve()
    with _held_here_guard:
        free = path not in _held_here
        _held_here.add(path)
    if not free:
        yield _Posix.TAKEN
        return
    try:
        with path.open("ab") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                state = _Posix.HELD
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN, *_HAS_NO_LOCKS):
                    raise
                state = _Posix.UNSUPPORTED if error.errno in _HAS_NO_LOCKS else _Posix.TAKEN
            yield state
    finally:
        _held_here.discard(path)


@contextmanager
def _lease(lock: Path, what: str, alone_on_node: bool) -> Iterator[bool]:
    """Yields whether it was free. Its file reads `<host> <token> <renewals>`."""
    path = lock.with_name(f"{lock.name}.lease{PARTIAL}")
    owner = f"{socket.gethostname()} {secrets.token_hex(8)} "
    while True:
        try:
            with path.open("x") as file:
                file.write(owner)
            break
        except FileExistsError:
            if not _is_abandoned(path, what, alone_on_node):
                yield False
                return
            path.unlink(missing_ok=True)
    released = threading.Event()
    renewer = threading.Thread(target=_renew, args=(path, owner, released, what), name="facetrain-lease", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)


def _read(path: Path) -> str | None:
    try:
        return path.read_text()
    except FileNotFoundError:
        return None


def _is_abandoned(path: Path, what: str, alone_on_node: bool) -> bool:
    """No clocks are compared, since those of two nodes may differ."""
    before = _read(path)
    if before is None:
        return True
    host = before.partition(" ")[0]
    if alone_on_node and host == socket.gethostname():
        return True
    log.info(f"A process on {host or 'some node'} was working on {what}. Watching whether it still is.")
    for _ in range(RENEWALS_MISSED):
        time.sleep(RENEW_EVERY)
        if (now := _read(path)) != before:
            return now is None
    return True


def _renew(path: Path, owner: str, released: threading.Event, what: str) -> None:
    for renewals in itertools.count():
        if released.wait(RENEW_EVERY):
            return
        try:
            with path.open("r+") as file:
                found = file.read()
                if found and not found.startswith(owner):  # Two writers would ruin the work of both.
                    log.error(f"Another process took over {what} while this one was suspended, so this one ends.")
                    os._exit(1)
                file.seek(0)
                file.write(f"{owner}{renewals}")
        except OSError:
            continue  # The work itself will meet a full or failing disk, and say so.
