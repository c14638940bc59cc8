"""Safetensors files with a checksum, since the format itself notices only a wrong length."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from shards.common.owned import checksum
from shards.errors import FacetrainError

Tensors = Mapping[str, torch.Tensor]


def snapshot(tensors: Tensors) -> Tensors:
    """Return a copy in host memory, which training will not change."""
    return {name: value.detach().to("cpu", copy=True) for name, value in tensors.items()}


def save(tensors: Tensors, path: Path) -> str:
    """Write the tensors to `path`, and return the file's checksum."""
    plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    try:
        save_file(plain, path)
    except SafetensorError as error:
        raise FacetrainError(
            f"Could not write {path}: {error}. Free some space, then run the same command again."
        ) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # It may be written as private, whatever the umask.
    return checksum(path)
