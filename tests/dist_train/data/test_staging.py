"""Reading from a real S3 server on loopback, through a cache."""

import logging
import os
import random
import shutil
import threading
import time

import fsspec
import pytest
import torch
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

from dist_train.data.storage import remote
from facetrain import FaceLoader
from shards.errors import FacetrainError, InputError
from shards.format import ShardSet
from tests.support import TINY, cli, contents, index_of, metric_lines

URL = "s3://faces/set"
HOW = {"image_size": 32, "batch_size": 16, "shuffle_window": 1, "sampling": "prior", "device": "cpu"}


class Flaky:
    """Stands in front of the server, and spoils a share of its answers to GET."""

    def __init__(self):
        self.app, self.chance = create_backend_app("s3"), random.Random(0)
        self.faults, self.spoiled, self.whole_shards, self.hold = 0.0, [], [], threading.Event()

    def __call__(self, environ, start_response):
        if environ["REQUEST_METHOD"] != "GET":
            return self.app(environ, start_response)
        if environ["PATH_INFO"].endswith(".tar") and environ.get("HTTP_RANGE", "").startswith("bytes=0-"):
            self.hold.wait()
            self.whole_shards.append(environ["PATH_INFO"])
        if self.chance.random() >= self.faults:
            return self.app(environ, start_response)
        self.spoiled.append(kind := self.chance.choice(["busy", "gateway", "garbled"]))
        if kind == "garbled":
            body = b"".join(self.app(environ, start_response))
            return [body[:-40] + bytes(byte ^ 1 for byte in body[-40:])]
        start_response("503 Slow Down" if kind == "busy" else "502 Bad Gateway", [("Content-Length", "0")])
        return [b""]


@pytest.fixture(scope="module")
def server(shard_set):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    flaky = Flaky()
    http = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = {"ENDPOINT_URL": f"http://127.0.0.1:{http.server_port}", "EC2_METADATA_DISABLED": "true"}
        account = {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
            "MAX_ATTEMPTS": "1",
        }
        for name, value in (endpoint | account).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("NO_PROXY", "127.0.0.1")
        files = fsspec.filesystem("s3")
        files.mkdir("faces")
        files.put(f"{shard_set}/", URL, recursive=True)
        yield flaky
    http.shutdown()


@pytest.fixture
def s3(server):
    server.faults, server.spoiled, server.whole_shards = 0.0, [], []
    server.hold.set()
    yield server
    server.hold.set()
    settle()


def settle():
    for thread in threading.enumerate():
        if thread.name == "facetrain-stager":
            thread.join()


def held(cache):
    return sum(path.stat().st_size for path in cache.glob("*/*.tar*"))


def total(shard_set):
    return sum(shard.size for shard in ShardSet(shard_set).manifest.shards)


def assert_same(batches, expected):
    for batch, wanted in zip(batches, expected, strict=True):
        assert all(map(torch.equal, batch, wanted))


def test_a_small_cache_and_injected_errors_give_the_batches_of_local_disk(s3, shard_set, tmp_path):
    s3.faults, cap, peak = 0.08, total(shard_set) // 2, 0
    loader = FaceLoader(URL, cache=tmp_path, cache_gb=cap / 1e9, **HOW)
    for step, expected in enumerate(FaceLoader(shard_set, **HOW).steps(0, 45)):
        assert_same(loader.steps(step, step + 1), [expected])
        if step % 3 == 0:
            settle()
            peak = max(peak, held(tmp_path))
    assert 0 < peak <= cap and set(s3.spoiled) == {"busy", "gateway", "garbled"}
    assert len(set(s3.whole_shards)) > len(list(tmp_path.glob("*/*.tar")))  # Some had to make way for others.


@pytest.mark.slow
def test_a_run_from_s3_is_the_run_from_disk(s3, shard_set, tmp_path):
    s3.faults = 0.05
    flags = [*TINY, "--max-steps", 24, "--shuffle-window", 1]
    cli("train", "--data", shard_set, "--out", tmp_path / "disk", *flags)
    cache = ["--cache", tmp_path / "cache", "--cache-gb", total(shard_set) / 3e9]
    assert "bytes fetched for each used" in cli("train", "--data", URL, "--out", tmp_path / "s3", *flags, *cache)
    for part in ("model", "test"):
        assert contents(tmp_path / "s3" / part) == contents(tmp_path / "disk" / part)
    assert metric_lines(tmp_path / "s3")[0]["fetched_per_used"] > 0


def test_batches_come_before_staging_ends_and_a_node_stages_each_shard_once(s3, shard_set, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    how = HOW | {"shuffle_window": 16, "world_size": 2}
    ranks = [FaceLoader(URL, cache=tmp_path, rank=rank, **how) for rank in (0, 1)]
    s3.hold.clear()
    for rank, loader in enumerate(ranks):
        assert_same(loader.steps(0, 2), FaceLoader(shard_set, rank=rank, **how).steps(0, 2))
    assert not list(tmp_path.glob("*/*.tar"))
    s3.hold.set()
    settle()
    assert held(tmp_path) == total(shard_set) and len(s3.whole_shards) == len(set(s3.whole_shards))
    store = ranks[0].faces.store
    fetched = store.remote.fetched
    assert len(list(ranks[0].steps(2, 30))) == 28 and store.remote.fetched == fetched


def test_a_node_that_uses_little_of_a_shard_reads_ranges_rather_than_evicting(s3, shard_set, tmp_path):
    cap = total(shard_set) // 4
    loader = FaceLoader(URL, cache=tmp_path, cache_gb=cap / 1e9, world_size=16, **HOW)
    for step in range(60):
        next(loader.steps(step, step + 1))
        time.sleep(0.005)
    settle()
    store = loader.faces.store
    assert len(s3.whole_shards) == len(list(tmp_path.glob("*/*.tar"))) > 0
    assert store.remote.fetched < store.used + cap + 100_000


def test_a_folder_is_staged_on_request_and_a_spoiled_cache_mends_itself(shard_set, tmp_path):
    loader = FaceLoader(shard_set, cache=tmp_path, **HOW | {"shuffle_window": 16})
    expected = list(loader.steps(0, 20))
    settle()
    (folder,) = tmp_path.iterdir()
    assert held(tmp_path) == total(shard_set) and folder.stat().st_mode & 0o077 == 0
    for path in folder.glob("*.tar"):
        path.write_bytes(bytes(path.stat().st_size))
    (folder / "dead.tar.partial").write_bytes(b"left by a killed process")
    assert_same(loader.steps(0, 20), expected)
    settle()
    assert not (folder / "dead.tar.partial").exists()


def test_another_sets_shards_make_way_once_nobody_wants_them(shard_set, tmp_path):
    old = remote.cache_folder(tmp_path) / "other.tar"
    old.write_bytes(bytes(total(shard_set)))
    for age, stays in ((0, True), (3600, False)):
        os.utime(old, (time.time() - age,) * 2)
        list(FaceLoader(shard_set, cache=tmp_path, cache_gb=total(shard_set) / 1e9, **HOW).steps(0, 2))
        settle()
        assert old.exists() == stays


def test_damage_in_the_store_stops_the_run_by_shard_and_key(shard_set, tmp_path):
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    row = index_of(copy)[FaceLoader(copy).rows[7]]
    with (copy / row["shard"]).open("r+b") as shard:
        shard.seek(row["offset"] + 800)
        shard.write(bytes(20))
    flags = ["--data", f"file://{copy}", "--cache", tmp_path / "cache", "--out", tmp_path / "run", *TINY]
    assert f"Sample {row['key']} in file://{copy}/{row['shard']}" in cli("train", *flags, status=2)
    settle()


def test_a_wrong_address_and_a_store_that_stays_down_get_a_message(s3, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"s3://faces/other/manifest\.json"):
        FaceLoader("s3://faces/other", cache=tmp_path)
    with pytest.raises(InputError, match=r"^nonsense://host/set cannot"):
        FaceLoader("nonsense://me:secret@host/set", cache=tmp_path)
    monkeypatch.setattr(remote, "WAITS", (0, 0))
    monkeypatch.setattr(s3, "app", lambda _, start: start("502 Bad Gateway", []) and [b""])
    with pytest.raises(FacetrainError, match="carries on"):
        FaceLoader(URL, cache=tmp_path)
