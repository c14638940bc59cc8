"""`facetrain inspect`: a page and tables of what may be wrong with a shard set."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dist_train.config.commands import InspectSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, path_text, takes_settings
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.inspecting import cells, copies, crops, suspects
from dist_train.inspecting.records import names_of
from dist_train.pipelines.doubting import Doubts, doubts
from dist_train.pipelines.result import NotebookView, Result
from dist_train.reporting.pages import write_page
from dist_train.reporting.thumbnails import Thumbnails
from dist_train.runtime.joining import join_ranks
from dist_train.runtime.process import library_call
from dist_train.scores.findings import FEW_IMAGES
from dist_train.scores.formatting import counted
from shards import info
from shards.common import owned
from shards.common.options import validated
from shards.common.owned import OnConflict
from shards.tables import fill_csv

PAGE = "inspect.html"
TABLES = ("copies", "thin_cells", "dependent_labels", "poor_crops", "mistakes", "suspects")
Table = tuple[Sequence[str], Iterable[Sequence[object]]]


@dataclass
class Findings:
    """All that an inspection has found."""

    overlaps: list[str]
    copy_sets: list[copies.CopySet]
    thin_cells: list[cells.ThinCell]
    dependences: list[cells.Dependence]
    poor_crops: dict[str, Rows]
    doubts: Doubts | None

    def sentences(self) -> Iterator[str]:
        """One for each kind of finding."""
        conflicting = sum(bool(one.conflicts) for one in self.copy_sets)
        yield f"Copies: {counted(len(self.copy_sets), 'photo')} with several, {conflicting:,} with conflicting labels."
        yield f"Overlap between splits: {'; '.join(self.overlaps) or 'none'}."
        yield f"Thin cells: {len(self.thin_cells):,} with under {FEW_IMAGES} images in some split."
        strongest = "".join(f", most of all {one.predictor} and {one.predicted}" for one in self.dependences[:1])
        yield f"Labels that predict one another: {counted(len(self.dependences), 'pair')}{strongest}."
        faults = "; ".join(f"{fault}, {len(rows):,}" for fault, rows in self.poor_crops.items())
        yield f"Poor crops: {faults or 'none'}."
        if self.doubts:
            yield f"Labels that the model doubts: {len(self.doubts.suspects):,}. These are only its suggestions."


class Inspection(Result):
    """What may be wrong with a shard set, as `inspect` returns it.

    Attributes:
        path: The folder.
        page: The path of inspect.html, which shows faces.
        tables: The path of each CSV file, by its name, such as `copies` and `suspects`.
    """

    path: Path

    def __init__(self, out: Path, sentences: Sequence[str], names: Iterable[str]) -> None:
        super().__init__(out)
        self.page = self.path / PAGE
        self.tables = {name: self.path / f"{name}.csv" for name in names}
        self._lines = [*sentences, f"See {out / PAGE}, which shows faces, and the tables beside it."]

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def _notebook_view(self) -> NotebookView:
        return NotebookView(text=str(self))


@takes_settings(settings_of(InspectSettings))
@library_call()
def inspect(data: StrPath, **settings: Any) -> Inspection:
    """Look through the shard set `data` for copies, overlap, thin cells, dependent labels and poor crops.

    With `run`, also for that model's worst mistakes, and for the labels that it doubts. The same call carries on.
    """
    checked = validated(InspectSettings, settings)
    out, location = Path(checked.out), path_text(data)
    owned.require_free(out / PAGE, *(out / f"{name}.csv" for name in TABLES))
    with join_ranks() as ranks:
        faces = ranks.main_first(lambda: FaceSet.at(location))
        of_model = doubts(faces, location, checked, ranks) if checked.run else None
        return ranks.on_main(lambda: _write(out, faces, _findings(faces, of_model)))


def _findings(faces: FaceSet, of_model: Doubts | None) -> Findings:
    labels = cells.groupings(faces)
    return Findings(
        overlaps=list(map(info.describe_overlap, faces.manifest.summary.overlap)),
        copy_sets=copies.copy_sets(faces),
        thin_cells=cells.thin_cells(faces, labels),
        dependences=cells.dependences(faces, labels),
        poor_crops=crops.poor_crops(faces),
        doubts=of_model,
    )


def _tables(faces: FaceSet, found: Findings) -> dict[str, Table]:
    splits = list(faces.data.splits)
    tables: dict[str, Table] = {
        "copies": (copies.HEADER, copies.lines(found.copy_sets)),
        "thin_cells": (["cell", *splits], ([name, *map(counts.get, splits)] for name, counts in found.thin_cells)),
        "dependent_labels": (cells.Dependence._fields, found.dependences),
        "poor_crops": (crops.HEADER, crops.lines(faces, found.poor_crops)),
    }
    if found.doubts:
        tables["mistakes"] = suspects.HEADER, suspects.lines(faces, found.doubts.mistakes)
        tables["suspects"] = suspects.HEADER, suspects.lines(faces, found.doubts.suspects)
    return tables


def _write(out: Path, faces: FaceSet, found: Findings) -> Inspection:
    out.mkdir(parents=True, exist_ok=True)
    tables = _tables(faces, found)
    for name in TABLES:
        if name not in tables:  # An earlier inspection's would pass for this one's.
            owned.remove(out / f"{name}.csv")
            continue
        with owned.writing(out / f"{name}.csv") as temporary:
            fill_csv(temporary, *tables[name])
    write_page(
        out / PAGE,
        "inspect",
        OnConflict.REFUSE,
        title=f"What may be wrong with {Path(faces.name).name}",
        found=found,
        splits=list(faces.data.splits),
        thumbnail=Thumbnails(faces),
        name_of=lambda row: names_of(faces, np.array([row]))[0],
    )
    return Inspection(out, list(found.sentences()), tables)
