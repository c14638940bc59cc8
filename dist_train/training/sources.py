"""What the loop draws its batches from."""

from collections.abc import Generator, Iterator

from dist_train.data.batches import Batch
from dist_train.data.index import Rows
from dist_train.data.loader import Loader
from dist_train.runtime.ranks import Ranks


class BatchSource:
    """Batches of the loader's images, for training steps and for validation. `CachedFeatures` is the other kind."""

    def __init__(self, loader: Loader, ranks: Ranks) -> None:
        self.loader = loader
        self.ranks = ranks

    def steps(self, start: int, stop: int) -> Generator[Batch, None, None]:
        return self.loader.steps(start, stop)

    def once(self, rows: Rows) -> Iterator[Batch]:
        """This rank's part of a pass through `rows`, as the model predicts from them."""
        prefetcher = self.loader.prefetcher
        return prefetcher.once(rows, self.ranks.rank, self.ranks.count, prefetcher.inference_batch_size)
