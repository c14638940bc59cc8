"""`facetrain fetch`: download weights where there is a network, for nodes that have none."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from dist_train.models import backbones
from dist_train.models.published import PUBLISHED
from shards.common import owned
from shards.faces.detectors import res10, yunet

DETECTORS = {"yunet": [yunet.WEIGHTS], "res10": [res10.WEIGHTS, res10.GRAPH, yunet.WEIGHTS]}
DEFAULT = ["yunet", *(name for name in backbones.BACKBONES if name not in PUBLISHED)]


def weight_files(name: str) -> dict[str, Callable[..., Path]]:
    """The files of a detector or backbone: the name of each in FACETRAIN_WEIGHTS, and the function that finds it."""
    if name in DETECTORS:
        return {download.name: download.path for download in DETECTORS[name]}
    architecture = backbones.architecture(name)
    return {backbones.weights_name(architecture): partial(backbones.pretrained_file, architecture)}


def fetch(names: Sequence[str], out: Path | None) -> Iterator[Path]:
    """Download into the caches in the home folder, and copy into `out`. Yields each file as it is ready."""
    finders = {filename: find for name in names or DEFAULT for filename, find in weight_files(name).items()}
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for filename, find in finders.items():
        path = find()
        if out and path.resolve() != (out / filename).resolve():
            owned.write_unchanging({out / filename: path.read_bytes()})
        yield out / filename if out else path
