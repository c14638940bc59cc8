"""A model's probabilities for some rows, computed by all ranks together."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.index import Rows
from dist_train.data.prefetch import Batch
from dist_train.models.classifier import Classifier
from dist_train.runtime.ranks import Ranks
from shards.errors import FacetrainError

NOT_FINITE = "The model's outputs are not finite, so it cannot be used. Train with a lower --lr."


@torch.no_grad()
def probabilities(
    model: Classifier, classes: int, batches: Iterable[Batch], rows: Rows, ranks: Ranks
) -> NDArray[np.float32]:
    """A line for each of the ascending `rows`. Each rank fills in its own lines, so nothing is padded or repeated."""
    table = torch.zeros(len(rows), classes, device=ranks.device)
    for batch in batches:
        first = int(np.searchsorted(rows, rows.dtype.type(batch.rows[0])))
        table[first : first + len(batch.rows)] = model.probabilities(batch.images)
    found: NDArray[np.float32] = ranks.sum(table).numpy()
    if not np.isfinite(found).all():
        raise ranks.shared(FacetrainError(NOT_FINITE))
    return found
