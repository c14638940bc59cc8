"""Stopping a build that has lost too much of its input, with the likely cause."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shards.build.earlier import ABSENT
from shards.build.plan import Classes, Rows
from shards.errors import InputError
from shards.format import REJECTED
from shards.groups import Ints

CAUSES = {
    "no label": "the source or --format is wrong, or the labels belong to other images; expected {layout}",
    "missing file": "the source is not the folder that holds the listed images, or only some of them are there",
    "no face": "the images are tight face crops or not photos; for crops, use --detector none",
    "no box": "the box files belong to other images",
    "bad box": "the boxes are not x, y, width and height in pixels of these images",
    "not an image": "the source holds archives or other files; name each archive as a source",
    "repeated name": "the same source was given twice",
    "conflicting rows": "the label files disagree about the same images",
    "side image": "each sample holds masks or other views beside its photo",
    "repeated row": "the same label file was given twice",
}
SAID_TWICE = ("repeated name", "repeated row", "side image")  # A class loses nothing by these.
LEAST_OF_MAIN_LABEL, LEAST_OF_OTHERS = 3, 20  # images; a label of many rare classes loses some by chance


def refuse_great_losses(out: Path, rows: Rows, classes: Classes, main_label: str, layout: str, limit: float) -> None:
    """`limit` is the share that may be rejected, of all inputs and of each class."""
    kinds = np.array([(reason or "").partition(":")[0] for reason in rows.texts["reason"]])
    for what, lost, total in _losses(rows, classes, main_label, kinds):
        if len(lost) <= limit * total and len(rows.kept):
            continue
        reason, count = Counter(kinds[rows["reason"][lost]].tolist()).most_common(1)[0]
        cause = CAUSES.get(reason, "the download is damaged or incomplete").format(layout=layout)
        remedy = "Put the files back and run this again" if reason in ABSENT else f"Delete {out} to start afresh"
        accept = ", or accept the loss with --max-rejected 1" if len(rows.kept) else ""
        raise InputError(
            f"{len(lost):,} of {total:,} {what} were rejected, {count:,} of them for '{reason}'. Most likely {cause}. "
            f"{out / REJECTED} lists them. {remedy}{accept}."
        )


def _losses(rows: Rows, classes: Classes, main_label: str, kinds: np.ndarray) -> Iterator[tuple[str, Ints, int]]:
    """Some inputs in words, those of them that were rejected, and how many there were."""
    rejected = np.flatnonzero(rows["reason"])
    yield "inputs", rejected, len(rows["reason"])
    rejected = rejected[~np.isin(kinds, SAID_TWICE)[rows["reason"][rejected]]]
    for name, label in classes.labels.items():
        codes, lost = classes.of(name, rejected), classes.counts(name, rejected)
        totals = lost + classes.counts(name, rows.kept)
        for code in np.flatnonzero(lost >= (LEAST_OF_MAIN_LABEL if name == main_label else LEAST_OF_OTHERS)):
            yield f"inputs whose {name} is {label.classes[code]!r}", rejected[codes == code], int(totals[code])
