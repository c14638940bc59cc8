"""Stopping a build that has lost too much of its input, with the likely cause."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shards import reasons
from shards.build.changes import ABSENT_REASONS
from shards.build.classes import ClassCodes
from shards.build.input_table import InputTable
from shards.errors import InputError
from shards.format import REJECTED
from shards.groups import Ints

LIKELY_CAUSES = {
    "no label": "the source or --format is wrong, or the labels belong to other images; expected {layout}",
    "missing file": "the source is not the folder that holds the listed images, or only some of them are there",
    "no face": "the images are tight face crops or not photos; for crops, use --detector none",
    "no box": "the box files belong to other images",
    "bad box": "the boxes are not x, y, width and height in pixels of these images",
    "not an image": "the source holds archives or other files; name each archive as a source",
    "repeated name": "the same source was given twice",
    "conflicting rows": "the label files disagree about the same images",
    "not listed": "the label files or the split lists belong to other images",
    "no split": "the split column is empty in those rows",
    "excluded": "the sources hold only images that the dataset's own rule leaves out",
    "dropped": "--drop lists them all",
}
# A class must lose so many images before its share counts. A label of many rare classes loses some by chance.
MIN_LOSS_OF_MAIN_CLASS = 3
MIN_LOSS_OF_OTHER_CLASS = 20


class _Loss(NamedTuple):
    """What was rejected of some set of inputs."""

    description: str  # That set, in words.
    rejected: Ints
    total: int


def refuse_great_losses(
    out: Path, inputs: InputTable, classes: ClassCodes, main_label: str, layout: str, max_rejected: float
) -> None:
    """Refuse if nothing is kept, or if more than the share `max_rejected` of all inputs or of a class is rejected."""
    nothing_kept = len(inputs.kept) == 0
    for loss in _losses(inputs, classes, main_label):
        is_acceptable = len(loss.rejected) <= max_rejected * loss.total
        if nothing_kept or not is_acceptable:
            raise _loss_error(out, inputs, loss, layout)


def _losses(inputs: InputTable, classes: ClassCodes, main_label: str) -> Iterator[_Loss]:
    """Yield the loss of the whole build, and then that of each class which has lost enough to count."""
    is_loss = np.array([not reason.startswith(reasons.NO_LOSS) for reason in inputs.reasons])  # For each reason code.
    lost = inputs.rejected[is_loss[inputs.reason_codes[inputs.rejected]]]
    if not len(lost) and not len(inputs.kept):
        lost = inputs.rejected
    yield _Loss("inputs", lost, len(lost) + len(inputs.kept))

    lost = lost[inputs.reason_codes[lost] != inputs.reasons.index(reasons.REPEATED_NAME)]  # Its class keeps the first.
    for name, label in classes.labels.items():
        if label.numeric:  # Its values are no classes.
            continue
        lost_codes = classes.codes(name, lost)
        lost_counts = classes.counts(name, lost)
        totals = lost_counts + classes.counts(name, inputs.kept)
        min_loss = MIN_LOSS_OF_MAIN_CLASS if name == main_label else MIN_LOSS_OF_OTHER_CLASS
        for code in np.flatnonzero(lost_counts >= min_loss):
            yield _Loss(f"inputs whose {name} is {label.classes[code]!r}", lost[lost_codes == code], int(totals[code]))


def _loss_error(out: Path, inputs: InputTable, loss: _Loss, layout: str) -> InputError:
    kinds = inputs.reason_kinds()
    counts = Counter(kinds[code] for code in inputs.reason_codes[loss.rejected].tolist())
    reason, count = counts.most_common(1)[0]
    cause = LIKELY_CAUSES.get(reason, "the download is damaged or incomplete").format(layout=layout)
    first_reason = next(inputs.reasons[code] for code in inputs.reason_codes[loss.rejected] if kinds[code] == reason)
    example = f", such as '{first_reason}'" if first_reason != reason else ""
    remedy = "Put the files back and run this again" if reason in ABSENT_REASONS else f"Delete {out} to start afresh"
    if len(inputs.kept):
        remedy += ", or accept the loss with --max-rejected 1"
    return InputError(
        f"{len(loss.rejected):,} of {loss.total:,} {loss.description} were rejected, "
        f"{count:,} of them for '{reason}'{example}. Most likely {cause}. {out / REJECTED} lists them. {remedy}."
    )
