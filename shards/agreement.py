"""`facetrain agreement`: the majority vote of several annotators, and Cohen's kappa between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from shards.common import owned
from shards.errors import InputError
from shards.subjects import read_subjects
from shards.tables import Table, cell_value, fill_csv, name_key

Votes = Mapping[str, str]  # item, label
OUTCOMES = ("unanimous", "majority", "tied", "single")


def compare(paths: Sequence[Path], tie_break: Sequence[Path], out: Path | None) -> dict[str, Any]:
    if len(paths) == 1 and paths[0].is_dir():
        folders = [path for path in sorted(paths[0].iterdir()) if path.is_dir() and _label_files(path)]
        paths = folders or _label_files(paths[0])
    if len(paths) < 2 or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Give two or more different annotators: a file or a folder for each.")
    read = {file.resolve() for path in (*paths, *tie_break) for file in _label_files(path)}
    if out and out.resolve() in read:
        raise InputError(f"--out {out} would overwrite one of the inputs.")
    annotators = {str(path): read_votes([path]) for path in paths}
    decider = read_votes(tie_break)
    rows = []
    for item in sorted({item for votes in annotators.values() for item in votes}):
        cast = [votes.get(item, "") for votes in annotators.values()]
        outcome, label = vote([label for label in cast if label])
        rows.append([item, label or decider.get(item, ""), outcome, *cast])
    if out:
        with owned.writing(out) as temporary:
            fill_csv(temporary, ["id", "label", "outcome", *annotators], rows)
    pairs = [
        {"annotators": [one, other], **kappa(annotators[one], annotators[other])}
        for one, other in combinations(annotators, 2)
    ]
    kappas = [pair["kappa"] for pair in pairs if pair["kappa"] is not None]
    outcomes = Counter(row[2] for row in rows)
    return {
        "items": len(rows),
        **{outcome: outcomes[outcome] for outcome in OUTCOMES},
        "ties_broken": sum(bool(row[1]) for row in rows if row[2] == "tied"),
        "labels": dict(sorted(Counter(row[1] for row in rows if row[1]).items())),
        "pairs": pairs,
        "kappa": sum(kappas) / len(kappas) if kappas else None,
    }


def vote(cast: Sequence[str]) -> tuple[str, str]:
    """The outcome, and the label with the most votes unless there is a tie."""
    (label, most), *others = Counter(cast).most_common()
    if others and others[0][1] == most:
        return "tied", ""
    return "majority" if others else "unanimous" if most > 1 else "single", label


def kappa(one: Votes, other: Votes) -> dict[str, Any]:
    """Over the items that both labelled. It is None where chance alone would make them agree."""
    items = one.keys() & other.keys()
    first, second = (Counter(votes[item] for item in items) for votes in (one, other))
    count, same = len(items), sum(one[item] == other[item] for item in items)
    chance = sum(first[label] * second[label] for label in first)
    return {"items": count, "kappa": (count * same - chance) / (count**2 - chance) if chance < count**2 else None}


def _label_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in sorted(path.glob("[!.~]*")) if file.suffix.lower() in (".xml", ".csv", ".tsv")]


def read_votes(paths: Sequence[Path]) -> Votes:
    votes: dict[str, str] = {}
    for path in paths:
        if not (found := _label_files(path)):
            raise InputError(f"{path} holds no XML or CSV file.")
        for file in found:
            for item, label in (read_subjects(file) if file.suffix.lower() == ".xml" else _read_table(file)).items():
                if votes.setdefault(item, label) != label:
                    raise InputError(f"{file} gives {item} another label than an earlier file of the same annotator.")
    return votes


def _read_table(path: Path) -> Votes:
    table = Table(path, ["id|identity|file|path"])
    others = [column for column in table.columns if column not in ("", "id")]
    if "label" not in others and len(others) > 1:
        raise table.error(f"any of {', '.join(others)} could be the label; call one column `label`")
    column, votes = "label" if "label" in others else others[0], dict[str, str]()
    for row in table:
        item, label = (name_key(cell_value(row[name]) or "") for name in ("id", column))
        label = label.replace("_", " ")
        if label and not item:
            raise table.error("the id is empty")
        if label and votes.setdefault(item, label) != label:
            raise table.error(f"{item} is listed again, with another label")
    if not votes:
        raise InputError(f"{path} has nothing in its column {column!r}.")
    return votes


def as_text(report: Mapping[str, Any]) -> str:
    def shown(value: float | None, digits: int) -> str:
        return "undefined" if value is None else f"{value:.{digits}f}"

    counts = ", ".join(f"{report[outcome]:,} {outcome}" for outcome in OUTCOMES[:3])
    lines = [f"{report['items']:,} items: {counts} ({report['ties_broken']:,} settled by --tie-break)"]
    if report["single"]:
        lines.append(f"{report['single']:,} have one vote only.")
    lines.append("Labels: " + ", ".join(f"{label}: {count:,}" for label, count in report["labels"].items()))
    lines += [
        f"Cohen's kappa {shown(pair['kappa'], 3)} on {pair['items']:,} items: {' and '.join(pair['annotators'])}"
        for pair in report["pairs"]
    ]
    return "\n".join([*lines, f"Mean kappa {shown(report['kappa'], 2)}"])
