"""A model's probabilities for some rows, computed by all ranks together."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.feed import Feed
from dist_train.data.index import Rows
from dist_train.ranks import Ranks
from shards.errors import Failure


@torch.no_grad()
def probabilities(
    model: Callable[[torch.Tensor], torch.Tensor], classes: int, feed: Feed, rows: Rows, ranks: Ranks
) -> NDArray[np.float32]:
    """A line for each of the ascending `rows`. Each rank fills in its own lines, so nothing is padded or repeated."""
    table = torch.zeros(len(rows), classes, device=ranks.device)
    for batch in feed.once(rows, ranks.rank, ranks.count):
        first = int(np.searchsorted(rows, rows.dtype.type(batch.rows[0])))
        table[first : first + len(batch.rows)] = model(batch.images).float().softmax(dim=1)
    found: NDArray[np.float32] = ranks.sum(table).numpy()
    if not np.isfinite(found).all():
        raise ranks.shared(
            Failure("The model's outputs are not finite, so it cannot be scored. Train with a lower --lr.")
        )
    return found
