"""`facetrain predict`, and `load_model`."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Literal, overload

import torch

from dist_train.config.commands import PredictSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.models.store import StoredModel
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.prediction.boxes import BOX_COLUMNS, with_boxes
from dist_train.prediction.inputs import CUT_SHORT, PhotoInput, PhotoSources, as_list, inputs
from dist_train.prediction.journal import Journal
from dist_train.prediction.predictor import Prediction, Predictor
from dist_train.runtime.hardware import default_device, device_named, tuned_for, usual_torch_modes
from dist_train.runtime.process import library_call
from dist_train.tasks.task import Task
from shards.common import files, locks, owned
from shards.common.options import validated
from shards.common.progress import Progress
from shards.errors import InputError
from shards.tables import fill_csv

ROWS_SHOWN = 10


class Predictions(Result, Sequence[Prediction]):
    """A list with a prediction for each photo, as `predict` returns it.

    Each has `source`, `status`, `box`, `predicted` and `probabilities`.

    Attributes:
        path: The CSV file, or None if there was no `out`.
        classes: The model's classes.
        statuses: How many photos have each status, such as `ok` and `no face`.
        rows: The file's rows as dicts, from which `pandas.DataFrame` makes a table.
    """

    def __init__(self, journal: Journal, classes: list[str], path: Path | None) -> None:
        """They are read from the journal when they are first asked for, since there may be millions."""
        super().__init__(path)
        self.classes = classes
        self.statuses = journal.statuses
        self._journal = journal

    @cached_property
    def _predictions(self) -> list[Prediction]:
        return list(self._journal.predictions())

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the predictions themselves, in place of the journal's open file."""
        return self.__dict__ | {"_predictions": self._predictions, "_journal": None}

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
        header = _header(self.classes)
        return [dict(zip(header, _row(prediction, self.classes), strict=True)) for prediction in self._predictions]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        return f"{self._path_as_given or 'Predictions'}: {counts}"

    def _notebook_view(self) -> NotebookView:
        rows = []
        for face in islice(self._journal.predictions() if self._journal else self._predictions, ROWS_SHOWN):
            probabilities = [f"{face.probabilities[name]:.1%}" if face.predicted else "" for name in self.classes]
            rows.append([face.source, face.status, face.predicted or "", *probabilities])
        notes = [f"These are the first {ROWS_SHOWN} of {len(self):,}."] if len(self) > ROWS_SHOWN else []
        header = ["source", "status", "predicted", *self.classes]
        return NotebookView(heading=str(self), tables=[NotebookTable("", [header, *rows])], notes=notes)


@library_call()
def load_model(
    run: StrPath,
    device: str | torch.device | None = None,
    detector: Literal["yunet", "res10", "none"] | None = None,
    face_ratio: float | None = None,
) -> Predictor:
    """Load the model of a run, or a model folder, for many calls of its `predict`.

    `detector` replaces the default way to find the face, and `none` takes images whole. `face_ratio` says how much of
    the training crops the face spans, for a model that does not know.
    """
    stored = StoredModel.open(as_path(run))
    with usual_torch_modes():
        return Predictor(stored, Task.load(stored, device_named(device)), detector, face_ratio)


@takes_settings(settings_of(PredictSettings))
@library_call()
def predict(run: StrPath, sources: PhotoSources, **settings: Any) -> Predictions:
    """Find the face in each photo, and predict its label with the model of `run`.

    `sources` are one or more files, folders, archives, files' bytes, PIL images or uint8 RGB arrays. With `out`, the
    predictions are also written to a CSV file, and the same call carries on after an interruption.
    """
    checked = validated(PredictSettings, settings)
    out = Path(checked.out) if checked.out else None
    _check_request(checked, out)
    listed = as_list(sources)
    photos = inputs(listed, skip=out)
    if checked.boxes:
        photos = with_boxes(photos, Path(checked.boxes))

    stored = StoredModel.open(as_path(run))
    job = files.digest(
        [stored.checksum, stored.metadata.preprocessing.model_dump(), checked.detector, checked.face_ratio]
    )
    with tuned_for(default_device()) as device:
        detector = "boxes" if checked.boxes else checked.detector
        model = Predictor(stored, Task.load(stored, device), detector, checked.face_ratio)
        with _journal_for(out, job, model.classes) as journal:
            _predict_rest(model, photos, journal)
            if out and journal.statuses:
                _write_table(out, journal, model.classes)

    if not journal.statuses:
        raise InputError(f"There are no files in {', '.join(map(str, listed)) or 'the sources'}.")
    if journal.statuses[CUT_SHORT]:
        outcome = f"{out} has all that could be read, but an" if out else "Give `out` to get what can be read, since an"
        raise InputError(f"{outcome} archive is damaged; see the status '{CUT_SHORT}'.")
    return Predictions(journal, model.classes, out)


def _check_request(settings: PredictSettings, out: Path | None) -> None:
    if settings.boxes and settings.detector:
        raise InputError("Give --boxes or --detector, not both.")
    if out:
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out must name a .csv file, not {out}.")
        owned.require_free(out)


@contextmanager
def _journal_for(out: Path | None, job: str, classes: list[str]) -> Iterator[Journal]:
    """A journal beside `out`, which is deleted if all goes well. It can be read for as long as the object lives."""

    def journal_in(file: BinaryIO) -> Journal:
        journal = Journal(file, job, classes)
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


def _predict_rest(model: Predictor, photos: Iterator[PhotoInput], journal: Journal) -> None:
    with closing(Progress("Predicted", "photos")) as progress:
        for face in model.stream(journal.photos_to_do(photos)):
            photo = journal.add(face.prediction)
            progress.advance(1, photo.fraction)


def _header(classes: list[str]) -> list[str]:
    return ["source", "status", *BOX_COLUMNS, "predicted", *(f"p_{name}" for name in classes)]


def _row(face: Prediction, classes: list[str]) -> list[object]:
    box = face.box or (None, None, None, None)
    return [face.source, face.status, *box, face.predicted, *map(face.probabilities.get, classes)]


def _write_table(out: Path, journal: Journal, classes: list[str]) -> None:
    with owned.writing(out) as temporary:
        fill_csv(temporary, _header(classes), (_row(face, classes) for face in journal.predictions()))
