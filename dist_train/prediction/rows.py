"""A prediction as a row of a table, and as Python's users get it."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from dist_train.prediction.faces import OK, FoundFace
from dist_train.tasks.target import Cells, LabelPrediction, Outputs, Target, split_outputs
from shards.faces.crop import Box

LEADING = ["source", "status", *Box._fields]  # The labels' columns follow these,
COUNT = "faces"  # and this is the last.
STATUS = LEADING.index("status")
NO_BOX = (None, None, None, None)


class Prediction(NamedTuple):
    """What a model says of one face. Of several labels, `predicted`, `probabilities` and `range` are the first's."""

    source: str
    status: str  # "ok", or why there is no prediction, such as "no face".
    box: Box | None = None  # x, y, w and h in the upright photo; None if the image was taken whole.
    predicted: str | float | None = None
    probabilities: dict[str, float] = {}  # By class.
    range: tuple[float, float] | None = None  # For a number: it holds the truth nine times in ten.
    faces: int | None = None  # How many the photo shows; None if no detector has looked.
    labels: dict[str, LabelPrediction] = {}  # Each label's, by its name.


class RowLayout:
    """The columns of one model's predictions."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        headers = [target.header(named=len(targets) > 1) for target in targets]
        self.header = [*LEADING, *chain.from_iterable(headers), COUNT]
        self._widths = list(map(len, headers))

    def rows(self, photos: Sequence[Sequence[FoundFace]], outputs: Outputs) -> Iterator[list[Cells]]:
        """The rows of each photo. `outputs` are those of the faces that are OK."""
        by_target = zip(self.targets, split_outputs(self.targets, outputs), strict=True)
        predicted = zip(*(target.cells(own) for target, own in by_target), strict=True)
        blank = [None] * sum(self._widths)

        def row(face: FoundFace) -> Cells:
            cells = chain.from_iterable(next(predicted)) if face.status == OK else blank
            return [face.source, face.status, *(face.box or NO_BOX), *cells, face.faces_in_photo]

        for faces in photos:
            yield list(map(row, faces))

    def prediction(self, row: Cells) -> Prediction:
        source, status, *box = row[: len(LEADING)]
        if status != OK:
            return Prediction(source, status, faces=row[-1])
        cells = iter(row[len(LEADING) :])
        labels = {
            target.name: target.prediction(list(islice(cells, width)))
            for target, width in zip(self.targets, self._widths, strict=True)
        }
        first = labels[self.targets[0].name]
        return Prediction(source, status, None if box[0] is None else Box(*box), *first, row[-1], labels)
