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
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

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


class _PosixState(Enum):
    HELD = auto()
    TAKEN = auto()  # By someone else.
    UNSUPPORTED = auto()  # The lease must then do alone.


@contextmanager
def claim(lock: Path, what: str, *, wait: bool = False) -> Iterator[None]:
    """Hold the lock for the block. If another process has it, raise `Taken` or `wait` for it.

    `what` names the work that the lock guards, for messages.
    """
    patience = Patience()
    for ticks in itertools.count(1):
        with _try_to_claim(lock, what) as is_held:
            if is_held:
                yield
                return
        if not wait:
            raise Taken(f"Another process is working on {what}. Wait for it, or choose another --out.")
        if patience.is_notice_due(ticks):
            log.info(f"Waiting for another process, which is working on {what}.")
        time.sleep(patience.tick)


@contextmanager
def _try_to_claim(lock: Path, what: str) -> Iterator[bool]:
    """Yield whether both the POSIX lock and the lease were free, and so are now held."""
    with _posix_lock(lock) as state:
        if state is _PosixState.TAKEN:
            yield False
            return
        with _lease(lock, what, alone_on_node=state is _PosixState.HELD) as has_lease:
            yield has_lease


@contextmanager
def _posix_lock(path: Path) -> Iterator[_PosixState]:
    """Try to take the POSIX lock, which the system drops when its holder dies."""
    path = path.resolve()
    with _held_here_guard:
        is_free_here = path not in _held_here
        _held_here.add(path)
    if not is_free_here:
        yield _PosixState.TAKEN
        return
    try:
        with path.open("ab") as file:
            yield _lock_file(file)
    finally:
        _held_here.discard(path)


def _lock_file(file: BinaryIO) -> _PosixState:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return _PosixState.TAKEN
        if error.errno in _HAS_NO_LOCKS:
            return _PosixState.UNSUPPORTED
        raise
    return _PosixState.HELD


@contextmanager
def _lease(lock: Path, what: str, alone_on_node: bool) -> Iterator[bool]:
    """Try to take the lease, and yield whether that worked. Its file reads `<host> <token> <renewals>`."""
    path = lock.with_name(f"{lock.name}.lease{PARTIAL}")
    owner = f"{socket.gethostname()} {secrets.token_hex(8)} "
    while not _create_lease(path, owner):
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


def _create_lease(path: Path, owner: str) -> bool:
    """Return False if there already is one."""
    try:
        with path.open("x") as file:
            file.write(owner)
    except FileExistsError:
        return False
    return True


def _read_lease(path: Path) -> str | None:
    try:
        return path.read_text()
    except FileNotFoundError:
        return None


def _is_abandoned(path: Path, what: str, alone_on_node: bool) -> bool:
    """Tell whether a lease is gone or its holder has died, by watching for a renewal.

    No clocks are compared, since those of two nodes may differ.
    """
    before = _read_lease(path)
    if before is None:
        return True
    host = before.partition(" ")[0]
    if alone_on_node and host == socket.gethostname():  # A live holder here would have the POSIX lock.
        return True
    log.info(f"A process on {host or 'some node'} was working on {what}. Watching whether it still is.")
    for _ in range(RENEWALS_MISSED):
        time.sleep(RENEW_EVERY)
        now = _read_lease(path)
        if now != before:
            return now is None
    return True


def _renew(path: Path, owner: str, released: threading.Event, what: str) -> None:
    """Keep rewriting the lease until it is `released`."""
    for renewals in itertools.count():
        if released.wait(RENEW_EVERY):
            return
        try:
            with path.open("r+") as file:
                content = file.read()
                if content and not content.startswith(owner):  # Two writers would ruin the work of both.
                    log.error(f"Another process took over {what} while this one was suspended, so this one ends.")
                    os._exit(1)
                file.seek(0)
                file.write(f"{owner}{renewals}")
        except OSError:
            continue  # The work itself will meet a full or failing disk, and say so.
