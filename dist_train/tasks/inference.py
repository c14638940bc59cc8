"""A model's outputs for some rows, computed by all ranks together."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.batches import Batch
from dist_train.data.index import Rows
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.target import NOT_FINITE
from shards.common.progress import Progress
from shards.errors import FacetrainError


@torch.no_grad()
def computed_for(
    rows: Rows,
    batches: Iterable[Batch],
    compute: Callable[[torch.Tensor], torch.Tensor],
    shape: Sequence[int],
    ranks: Ranks,
    progress: Progress | None = None,
) -> NDArray[np.float32]:
    """An entry of this `shape` for each of the ascending `rows`, which is what `compute` gives for its image.

    Each rank fills in its own entries, so nothing is padded or repeated.
    """
    table = torch.zeros(len(rows), *shape, device=ranks.device)
    reached = 0
    for batch in batches:
        start = int(np.searchsorted(rows, rows.dtype.type(batch.rows[0])))
        stop = start + len(batch.rows)
        table[start:stop] = compute(batch.images)
        if progress:
            progress.advance(stop - reached, stop / len(rows))  # The other ranks have done the batches between.
        reached = stop
    summed: NDArray[np.float32] = ranks.sum(table).numpy()
    if not np.isfinite(summed).all():
        raise ranks.reported_once(FacetrainError(NOT_FINITE))
    return summed
