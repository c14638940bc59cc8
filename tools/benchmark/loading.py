"""The loaders: augmented uint8 batches, from a warm and a cold page cache."""

import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tools.benchmark.common import Bench, Rows, isolated, samples_of, steady_rate

PEERS = {
    "WebDataset": "webdataset",
    "DALI's reader": "nvidia.dali",
    "LitData": "litdata",
    "MosaicML": "streaming",
    "SPDL": "spdl",
    "FFCV": "ffcv",
}
SAMPLES = 100_000


def set_cache(folder: Path, warm: bool) -> None:
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            while warm and file.read(1 << 24):
                pass
            if not warm:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _convert(module: str, crops: Path) -> Path:
    from tools.peers import load

    if module not in load.WRITERS:
        return crops
    if not (done := crops.with_name(f"{crops.name}-{module}")).exists():
        load.WRITERS[module](list(samples_of(crops)), partial := done.with_suffix(".partial"))
        partial.rename(done)
    return done


def _rates(
    name: str, crops: Path, size: int, batch_size: int, device: str, seconds: float, caches: list[bool]
) -> list[float]:
    """`name` is a peer's module, or one of our loaders."""
    import torch

    from shards.common.workers import cores
    from tools.peers import load

    folder, rates = _convert(name, crops), []

    def batches() -> Iterable[Any]:
        if name in load.LOADERS:
            return load.LOADERS[name](folder, size, batch_size, cores(), device)
        from facetrain import FaceLoader

        return FaceLoader(folder, image_size=size, batch_size=batch_size, loader=name, device=device).steps(0, 10**9)

    def counted(batch: Any) -> int:
        assert (
            batch[0].dtype == torch.uint8 and batch[0].shape[1:] == (3, size, size) and batch[0].device.type == device
        )
        return len(batch[0])

    for warm in caches:
        set_cache(folder, warm)
        wait = torch.cuda.synchronize if device == "cuda" else int
        rates.append(steady_rate(map(counted, batches()), seconds, skip=4, wait=wait, most=SAMPLES))
    return rates


def loader(bench: Bench) -> Rows:
    crops = bench.crops()
    peers = {title: name for title, name in PEERS.items() if importlib.util.find_spec(name.partition(".")[0])}
    peers = {title: name for title, name in peers.items() if bench.wants(title) or title == "WebDataset"}
    yield "Size", "Cache", "facetrain", *peers, "× WebDataset", "× fastest"
    for name in peers.values():
        isolated(_convert, name, crops)
    for size in (96, 224):
        rates = [
            isolated(_rates, name, crops, size, 64, "cpu", bench.seconds, [False, True])
            for name in ("cpu", *peers.values())
        ]
        for cache, (ours, *theirs) in zip(("cold", "warm"), zip(*rates, strict=True), strict=True):
            yield size, cache, ours, *theirs, f"{ours / theirs[0]:.1f}", f"{ours / max(theirs):.1f}"


def dali(bench: Bench, device: str) -> Rows:
    """Our two loaders and DALI's stock reader, with batches delivered on `device`."""
    yield "Size", "Batch", "Our DALI loader", "DALI's reader", "Ratio", "Our CPU loader"
    for size, batch_size in ((96, 64), (96, 1024), (224, 64), (224, 256)):
        if bench.wants(size, batch_size):
            how = bench.crops(), size, batch_size, device, bench.seconds, [True]
            ours, theirs, cpu = (isolated(_rates, name, *how)[0] for name in ("dali", "nvidia.dali", "cpu"))
            yield size, batch_size, ours, theirs, f"{ours / theirs:.1f}×", cpu
