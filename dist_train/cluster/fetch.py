"""`facetrain fetch`: download weights where there is a network, for nodes that have none."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dist_train.models import backbones
from dist_train.models.published import PUBLISHED
from shards.common import owned
from shards.common.downloads import Download
from shards.faces.detectors import res10, yunet

DETECTORS = {"yunet": [yunet.WEIGHTS], "res10": [res10.WEIGHTS, res10.GRAPH]}
DEFAULT = ["yunet", *(name for name in backbones.BACKBONES if name not in PUBLISHED)]


def sources(name: str) -> dict[str, Callable[..., Path]]:
    """The files of a detector or backbone: the name of each in FACETRAIN_WEIGHTS, and what finds it."""
    if name in DETECTORS:
        return {download.name: partial(Download.path, download) for download in DETECTORS[name]}
    architecture = backbones.architecture(name)
    return {backbones.weights_name(architecture): partial(backbones.pretrained_file, architecture)}


def fetch(names: Sequence[str], out: Path | None) -> None:
    """Into `out`, else FACETRAIN_WEIGHTS, else only into the caches in the home folder."""
    named = os.environ.get("FACETRAIN_WEIGHTS")
    out = out or (Path(named) if named else None)
    wanted = {filename: find for name in names or DEFAULT for filename, find in sources(name).items()}
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for filename, find in wanted.items():
        path = find()
        if out and path.resolve() != (out / filename).resolve():
            owned.write_unchanging({out / filename: path.read_bytes()})
        print(out / filename if out else path)
    if out and str(out) != named:
        print(f"On the compute nodes, set FACETRAIN_WEIGHTS to {out.resolve()}")
