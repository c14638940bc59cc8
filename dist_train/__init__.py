"""Training and evaluating face-attribute classifiers on shard sets."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dist_train.data.loader import FaceLoader

__all__ = ["FaceLoader"]


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, so it waits until the loader is asked for."""
    if name == "FaceLoader":
        from dist_train.data.loader import FaceLoader

        return FaceLoader
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
