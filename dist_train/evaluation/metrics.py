"""Scores from true and predicted class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards.info import aligned


def score(truth: NDArray[np.integer], predicted: NDArray[np.integer], classes: Sequence[str]) -> dict[str, Any]:
    """Means over classes leave out those with no image, whose accuracy is None."""
    count = len(classes)
    confusion = np.bincount(truth.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    sizes, right = confusion.sum(axis=1), confusion.diagonal()
    accuracies = right[sizes > 0] / sizes[sizes > 0]
    return {
        "n": len(truth),
        "classes": list(classes),
        "accuracy": float(right.sum() / len(truth)),
        "balanced_accuracy": float(accuracies.mean()),
        "per_class": {
            name: {"n": size, "accuracy": hits / size if size else None}
            for name, size, hits in zip(classes, sizes.tolist(), right.tolist(), strict=True)
        },
        "error_mean": float(1 - accuracies.mean()),
        "error_std": float(accuracies.std()),
        "confusion": confusion.tolist(),
    }


def as_text(metrics: dict[str, Any]) -> str:
    rows = [
        [f"  {name}", about["n"], "-" if about["accuracy"] is None else f"{about['accuracy']:.1%}"]
        for name, about in metrics["per_class"].items()
    ]
    return "\n".join(
        [
            f"{metrics['label']} on {metrics['split']}, {metrics['n']:,} images: accuracy {metrics['accuracy']:.2%}, "
            f"balanced accuracy {metrics['balanced_accuracy']:.2%}, "
            f"error per class {metrics['error_mean']:.1%} ± {metrics['error_std']:.1%}",
            aligned([["  class", "images", "accuracy"], *rows]),
            *metrics["notes"],
        ]
    )
