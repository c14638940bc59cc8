"""The trainer behind the `facetrain` package and command. docs/architecture.md says what is where."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dist_train.data.loader import FaceLoader
    from dist_train.pipelines.predict import load_model

__all__ = ["FaceLoader", "load_model"]


def __getattr__(name: str) -> Any:
    """These are the very objects that `facetrain` has under the same names."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("facetrain"), name)
