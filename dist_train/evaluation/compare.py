"""`facetrain compare`: how much better one model is than another, on the same images."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dist_train.evaluation.predictions import KEYS, Predictions, read_predictions
from dist_train.evaluation.results import PREDICTIONS
from dist_train.scores.intervals import Numbers, mean_interval
from dist_train.scores.outcomes import partition
from shards.common.text import format_table
from shards.errors import InputError
from shards.tables import name_key


def _read(path: Path) -> tuple[Predictions, list[dict[str, int]]]:
    """With a way to find each row by name, for each column whose names are all different."""
    candidates = [path] if not path.is_dir() else [path / PREDICTIONS, path / "test" / PREDICTIONS]
    if not (file := next((each for each in candidates if each.is_file()), None)):
        raise InputError(f"{path} is not a predictions file, an evaluation, or a run that has been tested.")
    read = read_predictions(file)
    columns = ({key: row for row, key in enumerate(keys)} for keys in read.keys.values())
    if not (places := [column for column in columns if len(column) == len(read.outcomes.truth)]):
        raise InputError(f"To be paired, the rows of {file} need different names in a column: {', '.join(KEYS)}.")
    return read, places


def compare(first: Path, second: Path) -> dict[str, Any]:
    (one, own_columns), (other, other_columns) = _read(first), _read(second)
    one_places, other_places = max(product(own_columns, other_columns), key=lambda pair: len(pair[0].keys() & pair[1]))
    keys = [key for key in one_places if key in other_places]
    if not keys:
        raise InputError(f"{first} and {second} have no image in common. Evaluate both on the same split.")
    rows, other_rows = (np.array([places[key] for key in keys]) for places in (one_places, other_places))
    a, b = one.outcomes, other.outcomes
    truth = a.truth[rows]
    names, other_names = (np.array(list(map(name_key, each.classes))) for each in (a, b))
    if (differ := names[truth] != other_names[b.truth[other_rows]]).any():
        raise InputError(
            f"{first} and {second} disagree on the true class of {differ.sum():,} images, such as "
            f"{keys[differ.argmax()]}. Are they scores of the same label?"
        )
    right, other_right = a.right[rows], b.right[other_rows]
    identities = min(a.identities[rows], b.identities[other_rows], key=lambda each: len(np.unique(each)))
    members = partition(truth)

    def paired(parts: list[Numbers]) -> dict[str, Any]:
        """The mean over `parts` of the images."""
        some, part = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
        before, after = (float(np.mean([each[rows].mean() for rows in parts])) for each in (right, other_right))
        interval = mean_interval(other_right[some].astype(int) - right[some], identities[some], part)
        return {"first": before, "second": after, "difference": after - before, "interval": interval}

    return {
        "first": str(first),
        "second": str(second),
        "n": len(keys),
        "identities": len(np.unique(identities)),
        "unpaired": [len(one_places) - len(keys), len(other_places) - len(keys)],
        "only_first_right": int((right & ~other_right).sum()),
        "only_second_right": int((other_right & ~right).sum()),
        "accuracy": paired([np.arange(len(keys))]),
        "balanced_accuracy": paired(list(members.values())),
        "per_class": {a.classes[code]: paired([some]) for code, some in members.items()},
    }


def as_text(found: dict[str, Any]) -> str:
    lines = {"accuracy": found["accuracy"], "balanced accuracy": found["balanced_accuracy"]}
    lines |= {f"  {name}": about for name, about in found["per_class"].items()}
    rows = [["", "first", "second", "difference in points (95% interval)"]]
    for name, about in lines.items():
        points = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (about["difference"], *about["interval"])))
        rows.append([name, f"{about['first']:.1%}", f"{about['second']:.1%}", points])
    unpaired = "Left out, as the other lacks them: {:,} images of the first and {:,} of the second."
    return "\n".join(
        [
            "{first} against {second}, on {n:,} images of {identities:,} identities".format(**found),
            format_table(rows),
            "The first alone is right on {only_first_right:,}, the second alone on {only_second_right:,}.".format(
                **found
            ),
            *[unpaired.format(*found["unpaired"])] * any(found["unpaired"]),
            "The intervals cover the choice of test images, not that of a training seed.",
        ]
    )
