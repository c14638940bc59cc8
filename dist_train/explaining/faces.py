"""The faces that a model is explained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.prefetch import Prefetcher
from dist_train.data.randomness import hashes
from dist_train.scores.outcomes import partition

BATCH = 32
Positions = NDArray[np.intp]  # Among the rows of a `LabelledFaces`.


class SingleFace(NamedTuple):
    """A face that gets a map of its own."""

    title: str
    image: torch.Tensor  # 3×H×W, as the model takes it.
    class_number: int  # That of the output which is explained.


@dataclass(frozen=True)
class LabelledFaces:
    """The rows of one split that have one of the concepts. They ascend, and recur for each further label."""

    faces: FaceSet
    split: str
    rows: Rows
    truth: NDArray[np.int16]  # The concepts' numbers.
    identities: NDArray[np.int64]
    zoom: float

    def spread_over_people(self, count: int | None) -> dict[int, Positions]:
        """Up to `count` rows of each class: one image of each person before a second of any."""
        return {code: self._in_turns(members)[:count] for code, members in partition(self.truth).items()}

    def _in_turns(self, positions: Positions) -> Positions:
        shuffled = positions[np.argsort(hashes(0, self.rows[positions]))]
        people = self.identities[shuffled]
        by_person = np.argsort(people, kind="stable")
        first_of_person = np.searchsorted(people[by_person], people[by_person])
        turn = np.empty(len(shuffled), int)  # 0 for a person's first image, 1 for the second, and so on.
        turn[by_person] = np.arange(len(shuffled)) - first_of_person
        return shuffled[np.argsort(turn, kind="stable")]

    def batches(self, by_class: dict[int, Positions], image_size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The images at these positions, in the shard set's order, with their class numbers."""
        positions = np.sort(np.concatenate(list(by_class.values())))
        rows = self.rows[positions]
        prefetcher = Prefetcher(
            self.faces.index, self.faces.store, rows, image_size=image_size, batch_size=BATCH, zoom=self.zoom
        )
        truth = torch.from_numpy(self.truth[positions]).long()
        for batch, classes in zip(prefetcher.once(rows), truth.split(BATCH), strict=True):
            yield batch.images, classes
