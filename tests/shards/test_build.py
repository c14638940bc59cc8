"""A build's result does not depend on how it got there."""

import os
import random
import resource
import shutil
import signal
import time
from functools import partial

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards.build.grouping import leak_groups
from shards.common import locks
from shards.format import WORK
from shards.synthetic import write_dataset
from tests.support import Program, build, cli, contents, csv_rows, index_of, picture

CSV = ["--format", "csv", "--detector", "boxes", "--shard-size", 40]
FOLDER = ["--format", "folder", "--detector", "none"]


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """3,000 photos, and the files of their unbroken build."""
    folder = tmp_path_factory.mktemp("larger")
    write_dataset(folder / "photos", people=300, photos_each=10)
    build(folder / "photos", folder / "whole", *CSV)
    return folder / "photos", contents(folder / "whole")


def building(photos, out, **options):
    """The real command, with its spool written out often enough for a short build to show resuming."""
    code = "import shards.build.spool_writer as s, dist_train.cli as c; s.FLUSH_ROWS = 200; c.run()"
    return Program(["python", "-c", code, "shards", "build", photos, "--out", out, *CSV], **options)


def has_reached(out, pattern, count):
    """Whether the work folder has `count` files like `pattern`, or the build is past that and finished."""
    return len(list((out / WORK).glob(pattern))) >= count or (out / "manifest.json").exists()


def survivors(processes, seconds=5):
    """Those that have not ended within the time. An orphan may stay a zombie, which counts as ended."""

    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(is_alive(process) for process in processes) and time.monotonic() < deadline:
        time.sleep(0.01)
    return [process for process in processes if is_alive(process)]


@pytest.mark.parametrize("workers", [1, 5])
def test_the_bytes_do_not_depend_on_the_workers(drawn, shard_set, tmp_path, workers):
    build(drawn, tmp_path / "set", *CSV, "--workers", workers)
    assert contents(tmp_path / "set") == contents(shard_set)


@pytest.mark.parametrize("numbers", [(2, 0, 1), (1, 2, 3)])
def test_parts_merge_into_the_bytes_of_one_build(drawn, shard_set, tmp_path, numbers):
    out = tmp_path / "set"
    for number in numbers[:2]:
        build(drawn, out, *CSV, "--part", f"{number}/3")
    assert f"lacks finished parts: {numbers[2] % 3}/3" in cli("shards", "merge", out, status=2)
    assert "unfinished" in cli("shards", "info", out, status=2)
    build(drawn, out, *CSV, "--part", f"{numbers[2]}/3")
    cli("shards", "merge", out)
    assert contents(out) == contents(shard_set)


def test_mismatched_parts_are_refused(drawn, tmp_path):
    out = tmp_path / "set"
    build(drawn, out, *CSV, "--part", "0/2")
    assert "--margin was 0.25, is now 0.3" in build(drawn, out, *CSV, "--part", "1/2", "--margin", 0.3, status=2)
    assert "begun in 2 part" in build(drawn, out, *CSV, "--part", "1/3", status=2)
    other = shutil.copytree(drawn, tmp_path / "other")
    (other / "person0003/1.jpg").unlink()
    build(other, out, *CSV, "--part", "1/2")
    assert "other files or labels" in cli("shards", "merge", out, status=2)
    assert "not those" in build(other, out, *CSV, "--part", "0/2", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_build_killed_at_random_moments_ends_as_an_unbroken_one(larger, tmp_path, seed):
    photos, expected = larger
    out = tmp_path / "set"
    chance = random.Random(seed)
    spools = {}
    for pattern, count in [("*/*.arrow", 1), ("*/*.arrow", 6), ("*/done.json", 1), ("index-*", 1), ("index-*", 30)]:
        victim = building(photos, out)
        victim.until(partial(has_reached, out, pattern, count))
        time.sleep(chance.uniform(0, 0.02))
        family = victim.family()
        victim.process.kill()  # The parent alone: its workers must follow by themselves.
        victim.process.wait()
        assert not survivors(family)
        if not (out / "manifest.json").exists():
            assert "unfinished" in cli("shards", "verify", out, status=2)
            now = {path: path.stat().st_mtime_ns for path in out.glob(".building/*/[0-9]*.arrow")}
            assert spools.items() <= now.items()  # Finished work is not done again.
            spools = now
    building(photos, out).finish()
    assert spools
    assert contents(out) == expected


@pytest.mark.slow
def test_a_crashed_worker_and_a_full_disk_give_a_message_and_a_resumable_folder(larger, tmp_path):
    photos, expected = larger
    out = tmp_path / "set"
    cramped = building(photos, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    output = cramped.finish(status=1)
    assert "Make room" in output
    assert "Traceback" not in output
    victim = building(photos, out).until(lambda: any(out.glob(".building/*/[0-9]*.arrow")))
    os.kill(victim.family()[-1].pid, signal.SIGKILL)
    assert "worker process died" in victim.finish(status=1, seconds=30)
    assert "Resuming after" in building(photos, out).finish()
    assert contents(out) == expected


def test_a_finished_build_is_left_as_it_is(drawn, shard_set, tmp_path):
    out = shutil.copytree(shard_set, tmp_path / "set")
    assert "already built" in build(drawn, out, *CSV)
    assert "--quality was 90, is now 50" in build(drawn, out, *CSV, "--quality", 50, status=2)
    other = shutil.copytree(drawn, tmp_path / "other")
    (other / "labels.csv").write_text((other / "labels.csv").read_text().replace("hat", "mask", 1))
    assert "not those" in build(other, out, *CSV, status=2)
    assert contents(out) == contents(shard_set)


def test_a_folder_that_is_not_ours_is_refused(drawn, tmp_path):
    picture(tmp_path / "holiday.jpg")
    assert "not a facetrain build" in build(drawn, tmp_path, *CSV, status=2)
    assert os.listdir(tmp_path) == ["holiday.jpg"]


def test_an_out_inside_the_source_is_not_read_as_input(tmp_path):
    picture(tmp_path / "a/1.jpg")
    build(tmp_path, tmp_path / "shards", *FOLDER)
    assert "already built" in build(tmp_path, tmp_path / "shards", *FOLDER)


def test_a_build_that_rejects_most_of_its_input_fails_and_names_the_cause(shared, tmp_path):
    for number in range(4):
        picture(tmp_path / f"photos/noise/{number}.jpg", number)
    shutil.copy(shared / "vggface2/test/n000106/0003_01.jpg", picture(tmp_path / "photos/face/1.jpg"))
    output = build(tmp_path / "photos", tmp_path / "set", "--format", "folder", status=2)
    assert "4 of 5" in output
    assert "--detector none" in output
    assert not (tmp_path / "set/manifest.json").exists()
    output = build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--max-rejected", 1)
    assert "4 (100.0%)" in output
    assert csv_rows(tmp_path / "set/rejected.csv")[0] == {
        "source": "noise/0.jpg",
        "reason": "no face",
        "split": "all",
        "labels": '{"class": "noise"}',
    }


def test_identical_files_conflicts_and_overlap_are_reported(tmp_path):
    for name, seed in {"train/a/1": 1, "train/b/2": 1, "train/a/3": 2, "test/a/4": 2, "train/b/5": 3}.items():
        picture(tmp_path / f"photos/{name}.jpg", seed)
    output = build(tmp_path / "photos", tmp_path / "set", *FOLDER)
    assert "4 in 2 groups, 1 of them with conflicting" in output
    assert "0 identities and 1 photos" in output
    flags = {row["source"][-5]: row["conflict"] for row in csv_rows(tmp_path / "set/duplicates.csv")}
    assert flags == {"1": "yes", "2": "yes", "3": "no", "4": "no"}
    assert len({row["leak_group"] for row in index_of(tmp_path / "set")}) == 3


def test_past_sixteen_classes_shards_are_mixed(tmp_path):
    for number in range(17):
        picture(tmp_path / f"photos/{number}/1.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", *FOLDER)
    assert {row["shard"] for row in index_of(tmp_path / "set")} == {"all/mixed-00000.tar"}


@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.integers(100, 125), st.sampled_from([0] * 20 + [1, 2, 3])),
        min_size=1,
        max_size=40,
    )
)
def test_leak_groups_are_the_connected_components(rows):
    identities, files, copies = np.array(rows, np.uint64).T
    linked = (files[:, None] == files) | ((identities[:, None] == identities) & (identities != 0))
    linked |= (copies[:, None] == copies) & (copies != 0)
    for _ in range(6):
        linked = linked @ linked
    groups = leak_groups(identities, files, copies)
    assert ((groups[:, None] == groups) == linked).all()


def test_a_merge_whose_lock_is_cleared_away_by_the_one_that_finished_succeeds(drawn, shard_set, tmp_path):
    out = tmp_path / "set"
    build(drawn, out, *CSV, "--part", "1/1")
    with locks.claim(out / WORK / "lock", "the merge"):
        late = Program(["facetrain", "shards", "merge", out, "--workers", 1], {"FACETRAIN_PATIENCE": "1"})
        late.until(lambda: "Waiting for another process" in late.output)
        waiter = late.family()[0]
        waiter.suspend()  # So that it loses the race for the lock.
        late.until(lambda: waiter.status() == psutil.STATUS_STOPPED)
    try:
        cli("shards", "merge", out)
        assert not (out / WORK).exists()
    finally:
        waiter.resume()
    assert "360 faces" in late.finish()
    assert contents(out) == contents(shard_set)
