"""Dealing a global batch out to the ranks."""

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import seed_for


def positions_of_rank(step: int, batch_size: int, rank: int, world_size: int) -> NDArray[np.intp]:
    """Return the ascending positions in the global batch of the samples that a rank gets. Their number never changes.

    The batch is sorted by class and dealt in turn, which gives each rank about the same mix. The deal begins one
    position further on at each step, so that a class with fewer samples than there are ranks goes round them all. After
    each round of `world_size` steps it begins somewhere new, or a rare class that comes at regular steps could keep
    missing a rank.
    """
    round_number, step_in_round = divmod(step, world_size)
    offset = (seed_for("deal", round_number) + step_in_round) % batch_size
    positions = np.arange(rank, batch_size, world_size)
    return np.sort((positions + offset) % batch_size)
