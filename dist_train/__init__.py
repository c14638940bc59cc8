"""Training and evaluating face-attribute classifiers on shard sets."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dist_train.data.loader import FaceLoader
    from dist_train.prediction.predictor import load_model

__all__ = ["FaceLoader", "load_model"]
_HOMES = {"FaceLoader": "dist_train.data.loader", "load_model": "dist_train.prediction.predictor"}


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, so it waits until one of these is asked for."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
