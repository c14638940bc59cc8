"""How much better one model is than another, on the same images."""

from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.evaluation.predictions import KEYS, read_predictions
from dist_train.runs.evaluations import PREDICTIONS
from dist_train.scores.intervals import mean_interval
from dist_train.scores.metrics import RowNumbers
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.scores.types import Interval, Record
from shards.common.text import format_table
from shards.errors import InputError
from shards.tables import name_key

RowByName = dict[str, int]


class Difference(Record):
    """One score of two models, and the second's less the first's."""

    first: float
    second: float
    difference: float
    interval: Interval


class PairedScores(Record):
    """Two models' scores on the images that both have."""

    first: str
    second: str
    n: int
    identities: int
    unpaired: list[int]  # The images of each that the other lacks.
    only_first_right: int
    only_second_right: int
    accuracy: Difference
    balanced_accuracy: Difference
    per_class: dict[str, Difference]

    def heading(self) -> str:
        return f"{self.first} against {self.second}, on {self.n:,} images of {self.identities:,} identities"

    def table(self) -> list[list[str]]:
        """A header, and a row for each score."""
        differences = {"accuracy": self.accuracy, "balanced accuracy": self.balanced_accuracy}
        differences |= {f"  {name}": difference for name, difference in self.per_class.items()}
        rows = [["", "first", "second", "difference in points (95% interval)"]]
        for name, scores in differences.items():
            low, high = scores.interval
            points = f"{100 * scores.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
            rows.append([name, f"{scores.first:.1%}", f"{scores.second:.1%}", points])
        return rows

    def notes(self) -> list[str]:
        notes = [
            f"The first alone is right on {self.only_first_right:,}, the second alone on {self.only_second_right:,}."
        ]
        of_first, of_second = self.unpaired
        if of_first or of_second:
            notes.append(
                f"Left out, as the other lacks them: {of_first:,} images of the first and {of_second:,} of the second."
            )
        return [*notes, "The intervals cover the choice of test images, not that of a training seed."]

    def as_text(self) -> str:
        return "\n".join([self.heading(), format_table(self.table()), *self.notes()])


def paired_scores(first_path: Path, second_path: Path) -> PairedScores:
    """Each path is a tested run, an evaluation's folder or a predictions file."""
    first, first_namings = _read(first_path)
    second, second_namings = _read(second_path)
    # Each file may name its rows in several columns. They are paired by the two columns that share most names.
    first_row, second_row = max(product(first_namings, second_namings), key=lambda pair: len(pair[0].keys() & pair[1]))
    names = [name for name in first_row if name in second_row]
    if not names:
        raise InputError(f"{first_path} and {second_path} have no image in common. Evaluate both on the same split.")
    first_rows = np.array([first_row[name] for name in names])
    second_rows = np.array([second_row[name] for name in names])

    differs = _true_classes(first)[first_rows] != _true_classes(second)[second_rows]
    if differs.any():
        raise InputError(
            f"{first_path} and {second_path} disagree on the true class of {differs.sum():,} images, such as "
            f"{names[differs.argmax()]}. Are they scores of the same label?"
        )
    first_right = first.right[first_rows]
    second_right = second.right[second_rows]
    # One of the files may not name the people.
    identities = min(first.identities[first_rows], second.identities[second_rows], key=lambda ids: len(np.unique(ids)))
    rows_by_class = partition(first.truth[first_rows])

    def difference(parts: list[RowNumbers]) -> Difference:
        """Of the mean of the parts' accuracies."""
        rows = np.concatenate(parts)
        part_of_row = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        before = float(np.mean([first_right[part].mean() for part in parts]))
        after = float(np.mean([second_right[part].mean() for part in parts]))
        interval = mean_interval(second_right[rows].astype(int) - first_right[rows], identities[rows], part_of_row)
        return Difference(first=before, second=after, difference=after - before, interval=interval)

    return PairedScores(
        first=str(first_path),
        second=str(second_path),
        n=len(names),
        identities=len(np.unique(identities)),
        unpaired=[len(first_row) - len(names), len(second_row) - len(names)],
        only_first_right=int((first_right & ~second_right).sum()),
        only_second_right=int((second_right & ~first_right).sum()),
        accuracy=difference([np.arange(len(names))]),
        balanced_accuracy=difference(list(rows_by_class.values())),
        per_class={first.classes[code]: difference([rows]) for code, rows in rows_by_class.items()},
    )


def _read(path: Path) -> tuple[Outcomes, list[RowByName]]:
    """The outcomes, and a way to find a row by its name in each column whose names all differ."""
    candidates = [path / PREDICTIONS, path / "test" / PREDICTIONS] if path.is_dir() else [path]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if not file:
        raise InputError(f"{path} is not a predictions file, an evaluation, or a run that has been tested.")
    table = read_predictions(file)
    namings = [{name: row for row, name in enumerate(names)} for names in table.keys.values()]
    unique_namings = [naming for naming in namings if len(naming) == len(table.outcomes.truth)]
    if not unique_namings:
        raise InputError(f"To be paired, the rows of {file} need different names in a column: {', '.join(KEYS)}.")
    return table.outcomes, unique_namings


def _true_classes(outcomes: Outcomes) -> NDArray[np.str_]:
    return np.array([name_key(name) for name in outcomes.classes])[outcomes.truth]
