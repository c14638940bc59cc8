"""Locks between real processes, also where the file system's own locks stop at the node."""

import sys

import pytest

from shards.common import files, locks
from tests.support import Program

HOLD = """
import pathlib, sys, time, fcntl, socket
from shards.common import locks
locks.RENEW_EVERY = 0.05
fcntl.flock = lambda *_: None  # As on GPFS, where it does not reach other nodes.
if sys.argv[2] == "local locks":
    socket.gethostname, fcntl.lockf = lambda: "elsewhere", lambda *_: None
with locks.claim(pathlib.Path(sys.argv[1]), "the run"):
    print("held", flush=True)
    time.sleep(100)
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_EVERY", 0.1)
    started = []

    def start(mount):
        program = Program([sys.executable, "-c", HOLD, tmp_path / "lock", mount])
        started.append(program)
        return program.until(lambda: "held" in program.output)

    yield start
    for program in started:
        program.kill()


def skip_the_wait_for_renewals(monkeypatch):
    """Once the holder is dead or suspended, no renewal can come, however long the lease is watched."""
    monkeypatch.setattr(locks, "RENEW_EVERY", 0.01)


def is_free(lock):
    try:
        with locks.claim(lock, "the run"):
            return True
    except locks.Taken:
        return False


@pytest.mark.parametrize("mount", ["shared locks", "local locks"])
def test_a_lock_holds_while_its_holder_lives_and_no_longer(holder, tmp_path, monkeypatch, mount):
    program = holder(mount)
    assert not is_free(tmp_path / "lock")
    assert not is_free(tmp_path / "lock")  # The refused claim has left the lock as it was.
    program.kill()
    skip_the_wait_for_renewals(monkeypatch)
    assert is_free(tmp_path / "lock")
    assert [path.name for path in tmp_path.iterdir()] == ["lock"]


def test_a_holder_that_lost_its_lease_while_suspended_ends(holder, tmp_path, monkeypatch):
    program = holder("local locks")
    program.family()[0].suspend()
    skip_the_wait_for_renewals(monkeypatch)
    with locks.claim(tmp_path / "lock", "the run"):
        program.family()[0].resume()
        assert "took over the run" in program.finish(status=1)


def test_a_second_claim_in_the_same_process_is_refused_and_does_not_undo_the_first(tmp_path):
    with locks.claim(tmp_path / "lock", "the run"):
        assert not is_free(tmp_path / "lock")
        assert "Another process" in Program([sys.executable, "-c", HOLD, tmp_path / "lock", "shared"]).finish(status=1)


def test_writers_with_the_same_process_id_do_not_share_a_temporary_file(tmp_path):
    with files.atomic(tmp_path / "file") as one, files.atomic(tmp_path / "file") as other:
        one.write_text("one")
        other.write_text("other")
    assert (tmp_path / "file").read_text() == "one"
