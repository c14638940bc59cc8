"""Weights that PyTorch saved before 1.6, as VGG-Face's and GoogLeNet's were. It now reads those only unsafely.

Such a file is five pickles and then the storages, each as its length and its bytes. Here the pickles can make only
dicts and descriptions of tensors, so they run no code.
"""

import pickle
import struct
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """It notes the type of each storage that it meets in `dtypes`."""

    def __init__(self, file: IO[bytes], dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return _DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is no plain tensor")

    def persistent_load(self, saved: Any) -> _Storage:
        _, dtype, key, _, _, *part_of_another = saved
        if any(part_of_another):
            raise pickle.UnpicklingError("it has views of storages")
        self._dtypes[key] = dtype
        return _Storage(key, dtype)


def read_old_file(path: Path) -> dict[str, torch.Tensor]:
    """The tensors of a state dict, which may lie under the key `state_dict`."""
    dtypes: dict[str, torch.dtype] = {}
    with path.open("rb") as file:
        if _Unpickler(file, dtypes).load() != MAGIC:
            raise pickle.UnpicklingError("PyTorch did not save it")
        _, _, content, keys = (_Unpickler(file, dtypes).load() for _ in range(4))
        storages = {key: _read_storage(file, dtypes[key]) for key in keys}
    views = content.get("state_dict", content)
    return {
        name: storages[view.storage.key].as_strided(view.shape, view.strides, view.offset)
        for name, view in views.items()
    }


def _read_storage(file: IO[bytes], dtype: torch.dtype) -> torch.Tensor:
    (count,) = struct.unpack("<q", file.read(8))
    return torch.frombuffer(bytearray(file.read(count * dtype.itemsize)), dtype=dtype, count=count)
