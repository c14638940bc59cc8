"""What a model is explained for: each class of some of its labels, and each band of a number."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from dist_train.models.metadata import ModelMetadata
from dist_train.scores.outcomes import partition
from dist_train.tasks.target import Classes, Number, Target, targets_of

MOST_BY_DEFAULT = 16  # Further labels are explained only if their concepts fit within this many.


def _names(target: Target) -> Sequence[str]:
    if isinstance(target, Number):
        return target.bands.names
    assert isinstance(target, Classes)
    return target.classes


class Concepts:
    """The concepts of some labels, numbered in turn."""

    def __init__(self, metadata: ModelMetadata, labels: Sequence[str] = ()) -> None:
        """With no `labels`, they are those of the first, and of as many more as make a sheet that can be read."""
        self._targets = targets_of(metadata)
        self.heads = list(dict.fromkeys(map(metadata.position_of, labels))) or self._first_few()
        self.names: list[str] = []
        self._first_concepts = {}  # By head.
        self._outputs: list[NDArray[np.intp]] = []  # The logits of each concept.
        first_logits = np.cumsum([0, *(head.width for head in metadata.labels)])
        for head in self.heads:
            target = self._targets[head]
            self._first_concepts[head] = len(self.names)
            prefix = f"{target.name}: " if len(self._targets) > 1 else ""
            self.names += [prefix + name for name in _names(target)]
            of_logits = (
                target.bands.codes(target.values) if isinstance(target, Number) else np.arange(target.output_width)
            )
            self._outputs += [first_logits[head] + logits for logits in partition(of_logits).values()]

    def _first_few(self) -> list[int]:
        totals = np.cumsum([len(_names(target)) for target in self._targets])
        return list(range(max(1, int((totals <= MOST_BY_DEFAULT).sum()))))

    def of(self, head: int, values: NDArray[np.floating]) -> NDArray[np.int16]:
        """The concept of each of a head's numbers, or positions of classes."""
        target = self._targets[head]
        codes = target.bands.codes(values) if isinstance(target, Number) else values.astype(np.int16)
        return codes + np.int16(self._first_concepts[head])

    def logits(self, logits: torch.Tensor) -> torch.Tensor:
        """N × concepts, from a model's logits. That of a band stands for the sum of its values' probabilities."""
        if all(len(outputs) == 1 for outputs in self._outputs):
            return logits[:, np.concatenate(self._outputs).tolist()]
        return torch.stack([logits[:, outputs.tolist()].logsumexp(dim=1) for outputs in self._outputs], dim=1)
