"""`facetrain predict`, and `load_model`."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, overload

from dist_train.config.commands import PredictSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.prediction.inputs import CUT_SHORT, PhotoInput, PhotoSources, as_list, inputs
from dist_train.prediction.journal import Journal
from dist_train.prediction.opening import open_model
from dist_train.prediction.predictor import Predictor
from dist_train.prediction.rows import Prediction
from dist_train.runtime.process import keeping_freed_memory, library_call
from dist_train.tasks.target import Cells, LabelPrediction
from shards.common import files, locks, owned
from shards.common.options import validated
from shards.common.progress import Progress
from shards.errors import InputError
from shards.tables import fill_csv

if TYPE_CHECKING:
    import torch

ROWS_SHOWN = 10


class Predictions(Result, Sequence[Prediction]):
    """A list with a prediction for each photo, or for each face, as `predict` returns it.

    Each has `source`, `status`, `box`, `predicted`, `probabilities`, `range`, `faces` and `labels`.

    Attributes:
        path: The CSV file, or None if there was no `out`.
        classes: The classes of the model's first label.
        statuses: How many rows have each status, such as `ok` and `no face`.
        rows: The file's rows as dicts, from which `pandas.DataFrame` makes a table.
    """

    def __init__(self, journal: Journal, model: Predictor, path: Path | None, *, every_face: bool) -> None:
        """They are read from the journal when they are first asked for, since there may be millions."""
        super().__init__(path)
        self.classes = model.classes
        self.statuses = journal.statuses
        self._layout = model.layout
        self._journal = journal
        self._every_face = every_face
        self._crowded = {faces: photos for faces, photos in journal.photos_by_faces.items() if faces and faces > 1}

    @cached_property
    def _rows(self) -> list[Cells]:
        return list(self._journal.rows())

    @cached_property
    def _predictions(self) -> list[Prediction]:
        return list(map(self._layout.prediction, self._rows))

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the rows themselves, in place of the journal's open file."""
        return self.__dict__ | {"_rows": self._rows, "_journal": None}

    def __len__(self) -> int:
        return self.statuses.total()

    @overload
    def __getitem__(self, index: int) -> Prediction: ...

    @overload
    def __getitem__(self, index: slice) -> list[Prediction]: ...

    def __getitem__(self, index: int | slice) -> Prediction | list[Prediction]:
        return self._predictions[index]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self._layout.header, row, strict=True)) for row in self._rows]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        text = f"{self._path_as_given or 'Predictions'}: {counts}"
        if self._crowded:
            face_count = sum(faces * photos for faces, photos in self._crowded.items())
            text += f". {sum(self._crowded.values()):,} photo(s) show several faces, {face_count:,} in all."
            if not self._every_face:
                text += " Each got a row for its main face. --faces all gives one for every face, tiny ones too."
        return text

    def _notebook_view(self) -> NotebookView:
        targets = self._layout.targets
        shows_classes = len(targets) == 1 and self.classes
        header = ["predicted", *self.classes] if shows_classes else [target.name for target in targets]
        rows = []
        for row in islice(self._journal.rows() if self._journal else self._rows, ROWS_SHOWN):
            face = self._layout.prediction(row)
            cells = list(map(_in_brief, face.labels.values()))
            if shows_classes and face.labels:
                cells = [str(face.predicted), *(f"{chance:.1%}" for chance in face.probabilities.values())]
            rows.append([face.source, face.status, *(cells or [""] * len(header))])
        notes = [f"These are the first {ROWS_SHOWN} of {len(self):,}."] if len(self) > ROWS_SHOWN else []
        table = NotebookTable("", [["source", "status", *header], *rows])
        return NotebookView(heading=str(self), tables=[table], notes=notes)


def _in_brief(label: LabelPrediction) -> str:
    if label.range:
        low, high = label.range
        return f"{label.predicted:g} ({low:g} to {high:g})"
    return f"{label.predicted} ({label.probabilities[str(label.predicted)]:.0%})"


@library_call()
def load_model(
    run: StrPath,
    device: "str | torch.device | None" = None,
    detector: Literal["yunet", "res10", "none"] | None = None,
    face_ratio: float | None = None,
) -> Predictor:
    """Load the model of a run, a model folder or an exported file, for many calls of its `predict`.

    `detector` replaces the default way to find the face, and `none` takes images whole. `face_ratio` says how much of
    the training crops the face spans, for a model that does not know.
    """
    return Predictor(open_model(as_path(run), device), detector, face_ratio)


@takes_settings(settings_of(PredictSettings))
@library_call()
def predict(run: StrPath, sources: PhotoSources, **settings: Any) -> Predictions:
    """Find the face in each photo, and predict its labels with the model of `run`, or with an exported file.

    `sources` are one or more files, folders, archives, files' bytes, PIL images or uint8 RGB arrays. With `out`, the
    predictions are also written to a CSV file, and the same call carries on after an interruption.
    """
    checked = validated(PredictSettings, settings)
    out = Path(checked.out) if checked.out else None
    _check_request(checked, out)
    listed = as_list(sources)
    photos = inputs(listed, skip=out)
    if checked.boxes:
        from dist_train.prediction.boxes import with_boxes  # It brings Arrow, which takes a while to import.

        photos = with_boxes(photos, Path(checked.boxes))

    opened = open_model(as_path(run), int8=checked.int8)
    model = Predictor(opened, "boxes" if checked.boxes else checked.detector, checked.face_ratio)
    every_face = model.wants_every_face(checked.faces)
    job = files.digest([opened.digest, checked.detector, checked.face_ratio, checked.faces])
    with keeping_freed_memory(), _journal_for(out, job) as journal:
        _predict_rest(model, photos, journal, every_face=every_face)
        if out and journal.statuses:
            with owned.writing(out) as temporary:
                fill_csv(temporary, model.layout.header, journal.rows())

    if not journal.statuses:
        raise InputError(f"There are no files in {', '.join(map(str, listed)) or 'the sources'}.")
    if journal.statuses[CUT_SHORT]:
        outcome = f"{out} has all that could be read, but an" if out else "Give `out` to get what can be read, since an"
        raise InputError(f"{outcome} archive is damaged; see the status '{CUT_SHORT}'.")
    return Predictions(journal, model, out, every_face=every_face)


def _check_request(settings: PredictSettings, out: Path | None) -> None:
    if settings.boxes and settings.detector:
        raise InputError("Give --boxes or --detector, not both.")
    if out:
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out must name a .csv file, not {out}.")
        owned.require_free(out)


@contextmanager
def _journal_for(out: Path | None, job: str) -> Iterator[Journal]:
    """A journal beside `out`, which is deleted if all goes well. It can be read for as long as the object lives."""

    def journal_in(file: BinaryIO) -> Journal:
        journal = Journal(file, job)
        weakref.finalize(journal, file.close)
        return journal

    if not out:
        yield journal_in(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    path = out.with_name(f".{out.name}.journal{files.PARTIAL}")
    lock = out.with_name(f".{out.name}.lock{files.PARTIAL}")
    with locks.claim(lock, str(out)):
        file = path.open("a+b")
        try:
            yield journal_in(file)
            path.unlink()
        except BaseException:
            file.close()  # Its last lines must be on disk before another call reads them.
            raise
        finally:
            lock.unlink()


def _predict_rest(model: Predictor, photos: Iterator[PhotoInput], journal: Journal, *, every_face: bool) -> None:
    with closing(Progress("Predicted", "photos")) as progress:
        for rows in model.stream(journal.photos_to_do(photos), every_face=every_face):
            photo = journal.add(rows)
            progress.advance(1, photo.fraction)
