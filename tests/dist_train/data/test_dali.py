import logging
import time

import pytest
import torch

from dist_train.data.decode import dali, decoders
from dist_train.data.decode.cpu import CpuDecoder
from facetrain import FaceLoader
from shards.errors import FacetrainError

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [32, 96, 224])
@pytest.mark.parametrize("data", ["shard_set", "faces"])
def test_the_loaders_agree_on_samples_and_within_the_tolerance_on_pixels(request, data, size, device):
    folder = request.getfixturevalue(data)
    ours, theirs = (
        list(FaceLoader(folder, image_size=size, loader=name, device=device).steps(3, 9)) for name in ("cpu", "dali")
    )  # Holding every batch also shows that DALI does not reuse a buffer that it has handed over.
    for one, other in zip(ours, theirs, strict=True):
        assert other.images.device.type == device and other.images.dtype == torch.uint8
        assert torch.equal(one.rows, other.rows) and torch.equal(one.labels, other.labels)
        gaps = (one.images.float() - other.images).abs().mean(dim=(1, 2, 3))
        assert gaps.max() <= decoders.TOLERANCE and gaps.mean() <= 1


@pytest.mark.parametrize("warps", [False, True])
def test_the_gpu_graph_passes_dalis_checks(warps):
    pipe = dali.pipeline(96, 64, 2, gpu=0, warps=warps)
    if torch.cuda.is_available():
        pipe.build()
    else:  # A wrong device or argument raises its own error before this one.
        with pytest.raises(RuntimeError, match="CUDA is not available"):
            pipe.build()


def test_dali_is_refused_when_its_pixels_differ(shard_set):
    loader = FaceLoader(shard_set, image_size=32, device="cpu")
    probe, device = loader.prefetcher.probe(loader.rows), torch.device("cpu")

    class Mirrored(CpuDecoder):
        def deliver(self, decoded):
            return decoded.flip(2)

    with pytest.raises(FacetrainError, match="pixels are up to"):
        decoders.checked_dali(Mirrored(device, 1, loader.prefetcher.processes), 64, probe)


def test_auto_says_why_it_leaves_dali(shard_set, caplog, monkeypatch):
    loader = FaceLoader(shard_set, image_size=32, device="cpu")
    probe, absent = loader.prefetcher.probe(loader.rows), torch.device("cuda", 99)
    cpu = CpuDecoder(absent, 1, loader.prefetcher.processes)
    monkeypatch.setattr(decoders.log, "handlers", [caplog.handler])
    with caplog.at_level(logging.WARNING):
        assert decoders.choose_decoder("auto", cpu, 64, lambda: probe).name == "cpu"
    assert "Using the CPU loader. DALI failed on cuda:99" in caplog.text
    with pytest.raises(FacetrainError, match="DALI failed"):
        decoders.choose_decoder("dali", cpu, 64, lambda: probe)


def test_auto_takes_the_cpu_loader_only_if_it_is_clearly_faster(shard_set):
    loader = FaceLoader(shard_set, image_size=32, device="cpu")
    probe, quick = loader.prefetcher.probe(loader.rows), loader.prefetcher.decoder

    class Slow(CpuDecoder):
        def decode(self, jpegs, plan):
            time.sleep(0.1)
            return super().decode(jpegs, plan)

    slow = Slow(torch.device("cpu"), 2, loader.prefetcher.processes)
    assert decoders.faster(slow, quick, probe, 4) is quick is decoders.faster(quick, slow, probe, 4)
