"""Random numbers as a pure function of their coordinates, the same in every process and NumPy version."""

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

Seeds = int | NDArray[np.uint64]  # One for all counters, or one for each.


def seed_for(*coordinates: int | str) -> int:
    """Return a 64-bit seed that depends only on the `coordinates`, such as a run's seed, a purpose and a step."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, coordinates)).encode())


def hashes(seed: Seeds, counters: ArrayLike) -> NDArray[np.uint64]:
    """Return the outputs of SplitMix64 at the indices `counters`. Distinct counters give distinct hashes."""
    x = (np.asarray(counters).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x += np.asarray(seed, np.uint64)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(seed: Seeds, counters: ArrayLike) -> NDArray[np.float64]:
    """Return a number in [0, 1) for each counter, from the top 53 bits of its hash, which a float holds exactly."""
    return (hashes(seed, counters) >> np.uint64(11)) * 2.0**-53


def permutation(seed: int, count: int) -> NDArray[np.intp]:
    """Return the numbers below `count` in a random order."""
    return np.argsort(hashes(seed, np.arange(count)))
