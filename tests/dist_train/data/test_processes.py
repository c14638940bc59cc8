"""The loader's processes, which take over from its threads once a job is large enough."""

import gc
import shutil

import numpy as np
import psutil
import pytest
import torch

from dist_train.data.decode import processes
from dist_train.data.storage.jpegs import Jpegs, ShardFiles, Unreadable, pack
from facetrain import FaceLoader
from shards.errors import FacetrainError, InputError
from tests.support import index_of

HOW = {"image_size": 48, "batch_size": 16, "crop_fraction": 0.875, "workers": 2, "device": "cpu"}


def children():
    return {each for each in psutil.Process().children() if processes.__name__ in each.cmdline()}


@pytest.mark.parametrize("how", [{"loader": "cpu"}, {"loader": "dali"}, {"cache_gb": 0.0005}], ids=str)
def test_processes_take_over_with_the_same_batches_and_end_with_the_loader(shard_set, tmp_path, monkeypatch, how):
    how = HOW | how | ({"cache": tmp_path} if "cache_gb" in how else {})
    expected = list(FaceLoader(shard_set, **how).steps(0, 12))
    before = children()
    monkeypatch.setattr(processes, "START_AFTER", 0)
    loader = FaceLoader(shard_set, **how)
    for _ in range(2):
        for batch, wanted in zip(loader.steps(0, 12), expected, strict=True):
            assert all(map(torch.equal, batch, wanted))
        assert loader.prefetcher.processes.running
    started = children() - before
    del loader
    gc.collect()
    assert len(started) == 2 and not psutil.wait_procs(started, 5)[1]


def test_a_damaged_sample_and_a_dead_process_are_each_named(shard_set, tmp_path):
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    before, loader = children(), FaceLoader(copy, **HOW)
    loader.prefetcher.processes.start()
    row = index_of(copy)[loader.request(0).rows[3]]
    with (copy / row["shard"]).open("r+b") as shard:
        shard.seek(row["offset"] + row["size"] // 2)
        shard.write(bytes(20))
    with pytest.raises(InputError, match=row["key"]):
        next(loader.steps(0, 1))
    for child in children() - before:
        child.kill()
    with pytest.raises(FacetrainError, match="A loader process died"):
        next(loader.steps(1, 2))


def test_threads_carry_on_where_no_process_can_start(shard_set, monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/false")
    loader = FaceLoader(shard_set, **HOW)
    loader.prefetcher.processes.start()
    assert not loader.prefetcher.processes.running and len(next(loader.steps(0, 1)).rows) == 16


def test_shared_memory_stays_whole_when_a_large_batch_fails_and_smaller_ones_follow():
    workers = processes.LoaderProcesses(ShardFiles(["/absent"]), 1, at_once=True)
    with pytest.raises(Unreadable):
        workers.fill(np.empty((1, 1 << 20), np.uint8), pack, Jpegs(np.zeros((1, 4), np.uint64), {}))
    for size in (10, 1 << 19):
        workers.fill(out := np.empty((1, size), np.uint8), pack, Jpegs.of([b"x" * size]))
        assert out.tobytes() == b"x" * size
