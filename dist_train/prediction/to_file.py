"""`facetrain predict`: a table of predictions, kept in a journal as it grows so that the same command carries on."""

import json
import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from dist_train.models.store import WEIGHTS
from dist_train.prediction.inputs import CUT_SHORT, PhotoInput, inputs, with_boxes
from dist_train.prediction.predictor import Predictor, load_model
from shards.common import files, locks, owned
from shards.common.progress import Progress, log
from shards.errors import InputError
from shards.tables import fill_csv

COLUMNS = ["source", "status", *"xywh", "predicted"]


def predict_to_file(
    run: Path,
    sources: list[Path],
    out: Path,
    detector: str | None = None,
    boxes: Path | None = None,
    face_ratio: float | None = None,
) -> Counter[str]:
    """Returns how often each status occurred."""
    if boxes and detector:
        raise InputError("Give --boxes or --detector, not both.")
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out must name a .csv file, not {out}.")
    owned.require_free(out)
    model = load_model(run, detector="boxes" if boxes else detector, face_ratio=face_ratio)
    photos = inputs(sources, skip=out)
    if boxes:
        photos = with_boxes(photos, boxes)
    job = files.digest([model.about.checksums[WEIGHTS], model.about.preprocessing.model_dump(), detector, face_ratio])
    out.parent.mkdir(parents=True, exist_ok=True)
    path = out.with_name(f".{out.name}.journal{files.PARTIAL}")
    lock = out.with_name(f".{out.name}.lock{files.PARTIAL}")
    with locks.claim(lock, str(out)), path.open("a+b") as file:
        try:
            journal = _Journal(file, job)
            _predict_rest(model, journal.skip_done(photos), journal)
            statuses = Counter(row[1].partition(":")[0] for row in journal.rows())
            if statuses:
                with owned.writing(out) as temporary:
                    fill_csv(temporary, [*COLUMNS, *(f"p_{name}" for name in model.classes)], journal.rows())
            path.unlink()
        finally:
            lock.unlink()
    if not statuses:
        raise InputError(f"There are no files in {', '.join(map(str, sources))}.")
    if statuses[CUT_SHORT]:
        raise InputError(f"{out} has all that could be read, but an archive is damaged; see the status '{CUT_SHORT}'.")
    return statuses


class _Journal:
    """A line that names the job, then a line for each photo: what tells it from any other, and its row."""

    def __init__(self, file: BinaryIO, job: str) -> None:
        self._file, self._header = file, f"{job}\n".encode()
        file.seek(0)
        if file.readline() != self._header:
            file.truncate(0)
            file.write(self._header)

    def _lines(self) -> Iterator[bytes]:
        self._file.seek(len(self._header))
        return (line for line in self._file if line.endswith(b"\n"))  # A kill may cut the last one short.

    def skip_done(self, photos: Iterator[PhotoInput]) -> Iterator[PhotoInput]:
        """The photos from the first that the journal lacks, or that has changed. Its later lines are dropped."""
        end, count, rest = len(self._header), 0, photos
        for line in self._lines():
            if not (photo := next(photos, None)):
                break
            if not photo.stamp or not line.startswith(_mark(photo)):
                rest = chain([photo], photos)
                break
            end, count = end + len(line), count + 1
        self._file.truncate(end)
        self._file.seek(0, os.SEEK_END)
        if count:
            log.info(f"Resuming after {count:,} photos.")
        return rest

    def add(self, mark: bytes, row: list[object]) -> None:
        self._file.write(mark + json.dumps(row).encode() + b"\n")

    def rows(self) -> Iterator[list[Any]]:
        return (json.loads(line.partition(b" ")[2]) for line in self._lines())


def _mark(photo: PhotoInput) -> bytes:
    return xxhash.xxh3_64_hexdigest(ascii((photo.name, photo.stamp, photo.box)).encode()).encode() + b" "


def _predict_rest(model: Predictor, photos: Iterator[PhotoInput], journal: _Journal) -> None:
    marks = deque[bytes]()

    def marked() -> Iterator[PhotoInput]:
        for photo in photos:
            marks.append(_mark(photo))
            yield photo

    with closing(Progress("Predicted", "photos")) as progress:
        for face, _ in model.stream(marked()):
            chances = [round(face.probabilities[name], 7) if face.probabilities else None for name in model.classes]
            journal.add(marks.popleft(), [face.source, face.status, *(face.box or [""] * 4), face.predicted, *chances])
            progress.advance(1, 0)
