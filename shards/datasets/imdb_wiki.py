"""IMDB-WIKI (Rothe, Timofte and Van Gool), from its MATLAB files. People's names are never kept."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.io
import xxhash
from numpy.typing import NDArray

from shards import reasons
from shards.datasets._labels import AGE, GENDER
from shards.datasets._reader import DatasetReader
from shards.errors import InputError, one_line
from shards.labels.annotations import Annotations
from shards.labels.boxes import Boxes
from shards.tables.column import NONE, Column
from shards.tables.table import Table

MIN_FACE_SCORE = 1
MAX_AGE = 100

_FIELDS = ("dob", "photo_taken", "full_path", "gender", "name", "face_location", "face_score", "second_face_score")
_MATLAB_EPOCH = np.datetime64("0000-01-01") - 1  # MATLAB's day 1 is the first of January of the year 0.
_JULY = 7


class ImdbWikiReader(DatasetReader):
    """Keeps the rows that are usually kept: one clear face, a gender, and an age from 0 to 100."""

    labels = {"age": AGE, "gender": GENDER}
    has_boxes = True
    may_be_partial = True
    layout = "17/10000217_1981-05-05_2009.jpg, beside wiki.mat or imdb.mat"

    def read_tables(self) -> list[Annotations]:
        paths = self.files.find("*.mat", among=self.catalog)
        uses_boxes = self.settings.detector == "boxes"
        if uses_boxes and any("_crop" in folder.path for folder in self.catalog.folders):
            raise InputError(
                "IMDB-WIKI's boxes are for its full photos, and these are its crops. Leave out --detector."
            )
        return [_annotations(_read_struct(path, self.files.content(path)), str(path), uses_boxes) for path in paths]


def _read_struct(path: Path, content: bytes) -> Mapping[str, Any]:
    try:
        variables = scipy.io.loadmat(io.BytesIO(content), simplify_cells=True)
    except Exception as error:  # SciPy has many for a damaged file.
        raise InputError(f"{path} is not a whole MATLAB 5 file ({one_line(error)}). Did its download fail?") from None
    for struct in variables.values():
        if isinstance(struct, dict) and set(_FIELDS) <= struct.keys():
            is_one_row = isinstance(struct["full_path"], str)  # SciPy then drops the rows' dimension.
            return {name: np.array([struct[name]]) if is_one_row else struct[name] for name in _FIELDS}
    raise InputError(f"{path} holds no struct with the fields {', '.join(_FIELDS)}.")


def _annotations(struct: Mapping[str, Any], name: str, uses_boxes: bool) -> Annotations:
    paths = Column.of([str(path) for path in struct["full_path"]])
    ages = _ages(struct["dob"], struct["photo_taken"])
    is_plausible = (ages >= 0) & (ages <= MAX_AGE)
    genders = np.nan_to_num(struct["gender"], nan=NONE).astype(np.int8)  # 1 is male.
    exclusions = {
        "its authors found no face": ~np.isfinite(struct["face_score"]),
        "it has a second face": ~np.isnan(struct["second_face_score"]),
        f"its face's score is under {MIN_FACE_SCORE}": struct["face_score"] < MIN_FACE_SCORE,
        "it has no gender": genders == NONE,
        f"its age is not from 0 to {MAX_AGE}": ~is_plausible,
    }
    first_exclusion = np.select(list(exclusions.values()), list(range(len(exclusions))), NONE)
    return Annotations(
        Table(name, {}, {}, np.arange(1, len(paths) + 1), "row"),
        paths={"full_path": paths},
        labels={
            "age": Column.of(pa.array(ages, mask=~is_plausible).cast(pa.string())),
            "gender": Column.of(GENDER.classes).take(genders),
        },
        identities=Column.of([_pseudonym(person) for person in struct["name"]]),
        boxes=_boxes(struct["face_location"]) if uses_boxes else None,
        faults=Column.of([f"{reasons.EXCLUDED}: {cause}" for cause in exclusions]).take(first_exclusion),
    )


def _ages(birth_days: NDArray[Any], photo_years: NDArray[Any]) -> NDArray[np.int64]:
    """Only a photo's year is known, so it is taken to be from the middle of that year."""
    births = _MATLAB_EPOCH + np.nan_to_num(birth_days).astype(np.int64).astype("timedelta64[D]")
    years, months = np.divmod(births.astype("datetime64[M]").astype(np.int64), 12)  # Since 1970, and from 0.
    ages: NDArray[np.int64] = photo_years.astype(np.int64) - (1970 + years) - (months + 1 >= _JULY)
    return ages


def _pseudonym(name: object) -> str | None:
    return f"p{xxhash.xxh3_64_hexdigest(name.casefold().encode())}" if isinstance(name, str) and name else None


def _boxes(corners: Any) -> Boxes:
    """MATLAB counts pixels from 1."""
    left, top, right, bottom = np.stack(corners).astype(float).T
    return np.column_stack([left - 1, top - 1, right - left, bottom - top]).round().astype(np.int32)


READER = ImdbWikiReader
