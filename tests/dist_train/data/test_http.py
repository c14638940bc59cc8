"""Shard sets behind plain web servers and the Hugging Face Hub's file system."""

import fsspec
import pytest
import torch
from huggingface_hub import constants

from facetrain import FaceLoader
from shards.errors import InputError
from shards.format import ShardSet
from tests.servers import FileServer, HubServer
from tests.support import index_of

HOW = {"image_size": 32, "batch_size": 16, "sampling": "prior", "device": "cpu"}
STEPS = 18  # About one epoch.


def bytes_used_by_the_same_batches(loader, shard_set):
    sizes, used = [row["size"] for row in index_of(shard_set)], 0
    for batch, wanted in zip(loader.steps(0, STEPS), FaceLoader(shard_set, **HOW).steps(0, STEPS), strict=True):
        assert all(map(torch.equal, batch, wanted))
        used += sum(sizes[row] for row in batch.rows)
    return used


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_server_with_ranges_needs_no_cache(shard_set, tmp_path):
    with FileServer(shard_set) as server:
        used = bytes_used_by_the_same_batches(FaceLoader(server.url, cache=tmp_path, cache_gb=0, **HOW), shard_set)
    assert used < server.sent - (shard_set / "index.parquet").stat().st_size < 1.1 * used


def test_a_server_without_ranges_sends_each_shard_once(shard_set, tmp_path):
    with FileServer(shard_set, ranges=False) as server:
        bytes_used_by_the_same_batches(FaceLoader(server.url, cache=tmp_path, workers=4, **HOW), shard_set)
    assert server.sent < 1.05 * size_of(shard_set)


def test_it_is_refused_if_the_cache_cannot_hold_the_shards_in_use(shard_set, tmp_path):
    cap = 2.5 * max(shard.size for shard in ShardSet(shard_set).manifest.shards)
    with FileServer(shard_set, ranges=False) as server, pytest.raises(InputError, match="Raise --cache-gb"):
        list(FaceLoader(server.url, cache=tmp_path, cache_gb=cap / 1e9, **HOW).steps(0, STEPS))
    assert server.sent < size_of(shard_set)


def test_the_hub_is_asked_for_no_more_than_is_used(shard_set, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)  # Whatever the environment has set for the real Hub.
    with HubServer(shard_set) as server:
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
        loader = FaceLoader("hf://datasets/lab/faces", cache=tmp_path, cache_gb=0, **HOW)
        used = bytes_used_by_the_same_batches(loader, shard_set)
    assert used < server.sent < 1.2 * used
