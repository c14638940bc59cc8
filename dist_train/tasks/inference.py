"""A model's probabilities for some rows, computed by all ranks together."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.batches import Batch
from dist_train.data.index import Rows
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Task
from shards.common.progress import Progress
from shards.errors import FacetrainError

NOT_FINITE = "The model's outputs are not finite, so it cannot be used. Train with a lower --lr."


@torch.no_grad()
def probabilities(
    task: Task, batches: Iterable[Batch], rows: Rows, ranks: Ranks, progress: Progress | None = None
) -> NDArray[np.float32]:
    """A line for each of the ascending `rows`. Each rank fills in its own lines, so nothing is padded or repeated."""
    table = torch.zeros(len(rows), task.target.width, device=ranks.device)
    reached = 0
    for batch in batches:
        start = int(np.searchsorted(rows, rows.dtype.type(batch.rows[0])))
        stop = start + len(batch.rows)
        table[start:stop] = task.probabilities(batch.images)
        if progress:
            progress.advance(stop - reached, stop / len(rows))  # The other ranks have done the batches between.
        reached = stop
    summed: NDArray[np.float32] = ranks.sum(table).numpy()
    if not np.isfinite(summed).all():
        raise ranks.reported_once(FacetrainError(NOT_FINITE))
    return summed
